//! Reads and writes Redis's requests, which are arrays of byte strings.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// Redis's own limit for a string, which also serves for the number of words.
const LARGEST_LENGTH: u64 = 512 << 20;
const LONGEST_HEADER: u64 = 32;

/// A command's name and arguments.
pub(super) type Command = Vec<Vec<u8>>;

/// Fails at the end of the stream too.
pub(super) async fn read(source: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Command> {
    let mut command = Command::new();
    for _ in 0..read_length(source, '*').await? {
        let (length, mut word) = (read_length(source, '$').await?, Vec::new());
        (&mut *source).take(length).read_to_end(&mut word).await?;
        source.read_exact(&mut [0; 2]).await?;
        command.push(word);
    }
    Ok(command)
}

async fn read_length(source: &mut (impl AsyncBufRead + Unpin), kind: char) -> io::Result<u64> {
    let mut line = String::new();
    source.take(LONGEST_HEADER).read_line(&mut line).await?;
    let length = line
        .strip_prefix(kind)
        .and_then(|n| n.trim_end().parse().ok());
    let length = length.filter(|length| (..=LARGEST_LENGTH).contains(length));
    length.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

pub(super) fn encode(command: &Command) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", command.len()).into_bytes();
    for word in command {
        bytes.extend_from_slice(format!("${}\r\n", word.len()).as_bytes());
        bytes.extend_from_slice(word);
        bytes.extend_from_slice(b"\r\n");
    }
    bytes
}

//! Keys from standard input, sent as they come: those that arrive during one wait share the next.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use tokio::sync::mpsc;

use super::Writer;

const MOST_KEY_BYTES: usize = 16 * 1024;
const MOST_BATCHED: usize = 8192;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

struct Line {
    number: u64,
    key: Vec<u8>,
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.key)
    }
}

pub async fn invalidate_lines(writer: &Writer) -> Result<()> {
    let (sender, mut lines) = mpsc::channel(MOST_BATCHED);
    // Not a blocking task of tokio's, which would keep a failed run from exiting.
    let reader = std::thread::spawn(move || read_lines(&mut io::stdin().lock(), &sender));

    let mut batch = Vec::new();
    while lines.recv_many(&mut batch, MOST_BATCHED).await > 0 {
        let sent = writer.insist(|cache| cache.invalidate_many(&batch)).await;
        sent.with_context(|| format!("stopped at line {}", batch[0].number))?;
        batch.clear();
    }
    let too_long = reader.join().expect("reading does not panic")?;
    ensure!(
        too_long == 0,
        "left out {too_long} line(s); all the others were invalidated"
    );
    Ok(())
}

/// Gives the number of lines that were too long.
fn read_lines(input: &mut impl BufRead, lines: &mpsc::Sender<Line>) -> Result<u64> {
    let mut too_long = 0;
    for number in 1.. {
        let mut line = Vec::new();
        let mut bounded = input.by_ref().take(2 * MOST_KEY_BYTES as u64);
        if bounded.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if bounded.limit() == 0 && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        let mut key = line.strip_suffix(b"\n").unwrap_or(&line);
        key = key.strip_suffix(b"\r").unwrap_or(key);
        if number == 1 {
            let is_utf16 = key.starts_with(b"\xFF\xFE") || key.starts_with(b"\xFE\xFF");
            ensure!(!is_utf16, "the input is UTF-16; save it as UTF-8");
            key = key.strip_prefix(BYTE_ORDER_MARK).unwrap_or(key);
        }

        if key.len() > MOST_KEY_BYTES {
            eprintln!("seawall: line {number} has over {MOST_KEY_BYTES} bytes, which no key has");
            too_long += 1;
        } else if !key.is_empty() {
            let key = key.to_vec();
            lines.blocking_send(Line { number, key })?;
        }
    }
    Ok(too_long)
}

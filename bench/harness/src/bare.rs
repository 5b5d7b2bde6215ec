//! The physical limits: what the machine does with no library in the way.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::{programs, quantile};

const SPAN: Duration = Duration::from_millis(100);
const PONG: &[u8] = b"+PONG\r\n";

/// The median seconds of sending `commands` to Redis at once and receiving the replies, unparsed.
pub fn exchange<Word: AsRef<str>>(port: u16, commands: &[Vec<Word>]) -> f64 {
    let mut request = String::new();
    for words in commands {
        request += &format!("*{}\r\n", words.len());
        for word in words.iter().map(Word::as_ref) {
            request += &format!("${}\r\n{word}\r\n", word.len());
        }
    }
    // Its reply marks the end of the others.
    request += "PING\r\n";

    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_nodelay(true).unwrap();
    let (mut chunk, mut tail) = (vec![0; 1 << 18], Vec::new());
    median_seconds(|| {
        socket.write_all(request.as_bytes()).unwrap();
        tail.clear();
        while !tail.ends_with(PONG) {
            let length = socket.read(&mut chunk).unwrap();
            assert_ne!(length, 0, "Redis hung up");
            tail.extend(&chunk[length.saturating_sub(PONG.len())..length]);
        }
    })
}

/// The seconds of one round trip to Redis.
pub fn round_trip(port: u16) -> f64 {
    exchange::<&str>(port, &[])
}

/// The seconds of overwriting a few bytes of a file and syncing them, as a database's log does.
pub fn synced_write() -> f64 {
    let file = tempfile::tempfile().unwrap();
    median_seconds(|| {
        file.write_all_at(&[1; 200], 0).unwrap();
        file.sync_data().unwrap();
    })
}

/// The seconds of running `/bin/true`.
pub fn process() -> f64 {
    programs::seconds(&mut Command::new("/bin/true"))
}

fn median_seconds(mut work: impl FnMut()) -> f64 {
    let (first, mut seconds) = (Instant::now(), Vec::new());
    while seconds.len() < 3 || first.elapsed() < SPAN {
        let began = Instant::now();
        work();
        seconds.push(began.elapsed().as_secs_f64());
    }
    quantile(&seconds, 0.5)
}

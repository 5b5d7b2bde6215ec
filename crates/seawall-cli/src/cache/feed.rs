//! Keys from standard input, sent as they come: those that arrive during one wait share the next.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;

use super::keys::{self, MOST_KEY_BYTES};
use super::table::{BadLine, Table};
use super::writer::Writer;

const MOST_BATCHED: usize = 8192;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

struct Line {
    number: u64,
    bytes: Vec<u8>,
}

pub async fn invalidate_lines(writer: &mut Writer) -> Result<()> {
    let (sender, mut lines) = mpsc::channel(MOST_BATCHED);
    // Not a blocking task of tokio's, which would keep a failed run from exiting.
    let reader = std::thread::spawn(move || read_lines(&mut io::stdin().lock(), &sender));

    let (mut batch, mut table, mut bad_lines) = (Vec::new(), Table::default(), 0);
    while lines.recv_many(&mut batch, MOST_BATCHED).await > 0 {
        let (first, shape) = (batch[0].number, writer.shape().await);
        let mut keys = Vec::with_capacity(batch.len());
        for Line { number, bytes } in batch.drain(..) {
            let reason = match str::from_utf8(&bytes) {
                _ if bytes.len() > MOST_KEY_BYTES => keys::too_long(),
                Ok(line) => {
                    let texts = table.read(shape, number, line);
                    keys.extend(texts.into_iter().map(String::into_bytes));
                    continue;
                }
                Err(_) => {
                    // A key may be made of any bytes, and its shape doesn't tell it from a string.
                    keys.push(bytes);
                    "is not UTF-8; save the input as UTF-8".to_owned()
                }
            };
            table.bad_lines.push(BadLine { number, reason });
        }
        bad_lines += report(&mut table);
        let sent = writer.invalidate(&keys).await;
        sent.with_context(|| format!("stopped at line {first}"))?;
    }
    table.finish();
    bad_lines += report(&mut table);
    let read = reader.join().expect("reading does not panic");
    read.context("cannot read standard input")?;
    ensure!(
        bad_lines == 0,
        "{bad_lines} line(s) could not be read as keys; all the others were invalidated"
    );
    Ok(())
}

/// Prints the bad lines that have been found since the last call, and counts them.
fn report(table: &mut Table) -> usize {
    let bad_lines = std::mem::take(&mut table.bad_lines);
    for BadLine { number, reason } in &bad_lines {
        eprintln!("seawall: line {number} {reason}");
    }
    bad_lines.len()
}

/// Of a line that is far too long for a key, only the start is kept.
fn read_lines(input: &mut impl BufRead, lines: &mpsc::Sender<Line>) -> Result<()> {
    for number in 1.. {
        let mut line = Vec::new();
        let mut bounded = input.by_ref().take(2 * MOST_KEY_BYTES as u64);
        if bounded.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if bounded.limit() == 0 && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        let mut bytes = line.strip_suffix(b"\n").unwrap_or(&line);
        bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        if number == 1 {
            bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        }
        if !bytes.is_empty() {
            let bytes = bytes.to_vec();
            lines.blocking_send(Line { number, bytes })?;
        }
    }
    Ok(())
}

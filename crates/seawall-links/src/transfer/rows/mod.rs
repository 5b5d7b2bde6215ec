//! Reads a CSV or JSON file a row at a time, so that its size doesn't matter.

mod input;
mod json;
mod table;

use std::io::{BufReader, Read};

use anyhow::ensure;
use encoding_rs_io::DecodeReaderBytesBuilder;

use self::input::{Input, Progress};
use super::cells::Cells;
use crate::error::Result;

/// How far down the header may be.
const HEAD_BYTES: u64 = 64 * 1024;

/// Takes each row with the line that it begins on.
pub trait Sink: FnMut(u64, Result<Cells<'_>>) -> anyhow::Result<()> {}
impl<F: FnMut(u64, Result<Cells<'_>>) -> anyhow::Result<()>> Sink for F {}

pub fn read(file: impl Read, sink: impl Sink) -> anyhow::Result<()> {
    let mut decoding = DecodeReaderBytesBuilder::new();
    let mut text = decoding.utf8_passthru(true).strip_bom(true).build(file);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    ensure!(
        !head.contains(&0),
        "it is not text: save a spreadsheet as \"CSV UTF-8\", and unpack an archive"
    );
    let progress = Progress::default();
    let input = Input {
        bytes: BufReader::with_capacity(64 * 1024, head.as_slice().chain(text)),
        progress: &progress,
    };
    match head.trim_ascii_start() {
        [b'{' | b'[', ..] => json::read(input, sink),
        _ => table::read(&head, input, sink),
    }
}

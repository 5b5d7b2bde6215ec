//! Reads a CSV or JSON file a row at a time, so that its size doesn't matter.

mod json;
mod lines;
mod record;
mod table;

use std::io::{BufReader, Read};

use anyhow::ensure;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::cells::Cells;
use crate::error::Error;

/// How far down the header may be.
const HEAD_BYTES: u64 = 64 * 1024;
const LARGEST_ROW: usize = 1 << 20;

pub enum Row<'a> {
    Cells(Cells<'a>),
    /// A row that could not be split into cells.
    Unreadable(Error),
    /// Text above the header that is no link, such as a title.
    Preamble,
}

/// Takes each row, with the line on which it begins.
pub trait Sink: FnMut(u64, Row<'_>) -> anyhow::Result<()> {}
impl<F: FnMut(u64, Row<'_>) -> anyhow::Result<()>> Sink for F {}

pub fn read(file: impl Read, sink: impl Sink) -> anyhow::Result<()> {
    let mut decoding = DecodeReaderBytesBuilder::new();
    let mut text = decoding.utf8_passthru(true).strip_bom(true).build(file);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    ensure!(
        !head.contains(&0),
        "it is not text: save a spreadsheet as \"CSV UTF-8\", and unpack an archive"
    );
    let whole = BufReader::with_capacity(64 * 1024, head.as_slice().chain(text));
    match json::begins(&head) {
        true => json::read(whole, sink),
        false => table::read(&head, whole, sink),
    }
}

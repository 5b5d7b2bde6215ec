//! CSV, with any of the usual separators, and perhaps a title above its header.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::Context;
use csv::{ByteRecord, ReaderBuilder};

use super::{Cells, Input, Progress, Sink};
use crate::error::{Result, invalid, require};
use crate::transfer::columns::{Columns, NEEDED};
use crate::transfer::spreadsheet::unguard;

const SEPARATORS: [u8; 4] = *b",;\t|";

fn csv_reader<R: Read>(separator: u8, input: R) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true);
    builder.from_reader(input)
}

pub fn read(
    head: &[u8],
    input: Input<'_, impl BufRead>,
    mut sink: impl Sink,
) -> anyhow::Result<()> {
    let (separator, above, columns) = SEPARATORS
        .into_iter()
        .filter_map(|separator| find_header(head, separator))
        .min_by_key(|(_, above, _)| *above)
        .with_context(|| format!("it has no header line with {NEEDED}"))?;
    columns.check()?;

    let progress = input.progress;
    let (mut reader, mut record) = (csv_reader(separator, input), ByteRecord::new());
    for number in 0.. {
        if !reader.read_byte_record(&mut record)? {
            break;
        }
        let line = progress.next_row();
        if number <= above || record.as_slice().trim_ascii().is_empty() {
            continue;
        }
        match texts(&record, columns.width(), progress) {
            // Files that were joined have a header each.
            Ok(texts) if columns.is_repeated_in(&texts) => {}
            Ok(texts) => sink(
                line,
                Ok(Cells {
                    columns: &columns,
                    texts: &texts,
                }),
            )?,
            Err(fault) => sink(line, Err(fault))?,
        }
    }
    Ok(())
}

/// Returns the separator, the number of rows above the header, and its columns.
fn find_header(head: &[u8], separator: u8) -> Option<(u8, usize, Columns)> {
    let rows = csv_reader(separator, head).into_byte_records();
    rows.map_while(Result::ok)
        .enumerate()
        .find_map(|(above, row)| {
            let headers = row.iter().map(|cell| String::from_utf8_lossy(cell).into());
            Some((separator, above, Columns::find(headers.collect())?))
        })
}

fn texts<'a>(
    record: &'a ByteRecord,
    width: usize,
    progress: &Progress,
) -> Result<Vec<Cow<'a, str>>> {
    let texts: Result<Vec<&str>, _> = record.iter().map(str::from_utf8).collect();
    let texts = texts.map_err(|_| invalid!("it is not UTF-8: save the file as \"CSV UTF-8\""))?;
    // A cell that has swallowed rows has their separators, and their targets.
    let has_rows = |cell: &str| {
        cell.split_once(['\r', '\n']).is_some_and(|(_, rest)| {
            rest.contains("://") && rest.matches(SEPARATORS.map(char::from)).count() >= width - 1
        })
    };
    require!(
        !texts.iter().any(|cell| has_rows(cell)),
        "a quote is left open, so it swallowed the rows above line {}",
        progress.line()
    );
    require!(
        texts.len() >= width || !progress.is_at_end(),
        "the file ends in the middle of this row"
    );
    require!(
        texts.iter().skip(width).all(|cell| cell.trim().is_empty()),
        "it has {} cells, and the header {width}: put quotes around text that has the separator",
        texts.len()
    );
    Ok(texts.into_iter().map(|cell| unguard(cell.trim())).collect())
}

//! CSV, with any of the usual separators, and perhaps a title above its header.

use std::borrow::Cow;
use std::io::BufRead;

use anyhow::bail;

use super::lines::{Line, Lines};
use super::record::{self, Cell, Quotes, Record, Syntax};
use super::{Cells, Row, Sink, json};
use crate::error::{Result, invalid, require};
use crate::link::Target;
use crate::transfer::columns::{Column, Columns, NEEDED};
use crate::transfer::spreadsheet::unguard;

const SEPARATORS: [u8; 4] = *b",;\t|";

/// How the rows below a header are to be read.
struct Table {
    header_line: u64,
    header_ends_in_lone_cr: bool,
    syntax: Syntax,
    columns: Columns,
    /// Whether the file seems to come straight from a database, which writes `NULL` for no value.
    has_nulls: bool,
}

pub fn read(head: &[u8], whole: impl BufRead, mut sink: impl Sink) -> anyhow::Result<()> {
    let mut table = find_header(head)?;
    let mut lines = Lines::new(whole);
    for _ in 1..table.header_line {
        let Some(line) = lines.next()? else { break };
        let record = Record::of_line(&line, table.syntax);
        if table.has_target(&record.cells) {
            let fault = invalid!("it is above the header: move the header to the top");
            sink(line.number, Row::Unreadable(fault))?;
        } else if !record.is_blank() {
            sink(line.number, Row::Preamble)?;
        }
    }
    // mysql escapes an LF in a cell, but writes a CR as it is.
    if table.syntax == Syntax::MysqlBatch && !table.header_ends_in_lone_cr {
        lines.keep_lone_cr();
    }
    while let Some(record) = Record::read(&mut lines, table.syntax)? {
        // Files that were joined have a header each, and their columns may differ.
        if let Some(columns) = table.header_in(&record) {
            columns.check()?;
            table.columns = columns;
        } else if !record.is_blank() {
            match table.texts(&record) {
                Ok(texts) => sink(
                    record.first_line,
                    Row::Cells(Cells::new(&table.columns, &texts)),
                ),
                Err(fault) => sink(record.first_line, Row::Unreadable(fault)),
            }?;
        }
    }
    Ok(())
}

fn find_header(head: &[u8]) -> anyhow::Result<Table> {
    let mut lines = Lines::new(head);
    while let Some(line) = lines.next()? {
        // This comes first, because the column names in an INSERT would pass for a header.
        if let Some(format) = other_format(&line.text) {
            bail!("line {} shows that it is {format}", line.number);
        }
        for separator in SEPARATORS {
            let record = Record::of_line(&line, Syntax::Csv(separator));
            if let Some(columns) = Columns::find(record.lossy_texts()) {
                return Ok(Table::new(&line, &record, separator, columns));
            }
        }
    }
    bail!("it has no header line with {NEEDED}")
}

/// The format that a line belongs to, and what to do about it, if the line cannot be CSV.
fn other_format(line: &[u8]) -> Option<&'static str> {
    let start = String::from_utf8_lossy(line.trim_ascii_start()).to_lowercase();
    let is_any = |starts: &[&str]| starts.iter().any(|other| start.starts_with(other));
    if is_any(&[
        "insert into ",
        "replace into ",
        "create table ",
        "drop table ",
    ]) || (start.starts_with("copy ") && start.contains(" from stdin"))
    {
        Some("a SQL dump: load it into a database, and export its table of links as CSV")
    } else if is_any(&["<!doctype html", "<html", "<?xml"]) {
        Some("HTML or XML: export the links as CSV")
    } else if json::begins(line) {
        Some("JSON with other text above it: delete the lines above that one")
    } else {
        None
    }
}

impl Table {
    fn new(line: &Line, header: &Record, separator: u8, columns: Columns) -> Self {
        let has = |name: &[u8]| header.cells.iter().any(|cell| cell.text == name);
        let is_yourls = has(b"keyword") && has(b"url");
        let has_quotes = header.cells.iter().any(|cell| cell.is_quoted);
        Self {
            header_line: line.number,
            header_ends_in_lone_cr: line.ends_in_lone_cr,
            syntax: match separator {
                b'\t' if is_yourls && !has_quotes => Syntax::MysqlBatch,
                _ => Syntax::Csv(separator),
            },
            columns,
            has_nulls: is_yourls || separator == b'\t',
        }
    }

    fn header_in(&self, record: &Record) -> Option<Columns> {
        // Nearly every row has a URL, and no header has one, which saves most rows a closer look.
        let has_url = |cell: &Cell| cell.text.windows(3).any(|bytes| bytes == b"://");
        let may_be_header = !record.cells.iter().any(has_url) && !self.has_target(&record.cells);
        may_be_header.then(|| Columns::find(record.lossy_texts()))?
    }

    fn has_target(&self, cells: &[Cell]) -> bool {
        let cell = (self.columns.place(Column::Target)).and_then(|place| cells.get(place));
        cell.is_some_and(|cell| Target::parse(&String::from_utf8_lossy(&cell.text)).is_ok())
    }

    fn texts<'a>(&self, record: &'a Record) -> Result<Vec<Cow<'a, str>>> {
        let (cells, width) = (&record.cells, self.columns.width());
        require!(
            !cells.iter().any(|cell| self.has_swallowed_rows(cell)),
            "a quote is left open, so it has swallowed the rows down to line {}",
            record.last_line
        );
        require!(
            record.has_line_end || (cells.len() >= width && record.quotes != Quotes::Unclosed),
            "the file ends in the middle of this row"
        );
        // Such a quote is part of the text, provided that the row then has just the right cells.
        require!(
            record.quotes == Quotes::Proper || cells.len() == self.columns.headers.len(),
            "a cell begins with a quote, and doesn't end with one: \
             put quotes around the whole cell, and double those inside it"
        );
        require!(
            (cells.iter().skip(width)).all(|cell| cell.text.trim_ascii().is_empty()),
            "it has {} cells, and the header {width}: put quotes around text that has the separator",
            cells.len()
        );
        let text = |(place, cell): (usize, &'a Cell)| self.text(place, cell);
        cells.iter().enumerate().map(text).collect()
    }

    fn text<'a>(&self, place: usize, cell: &'a Cell) -> Result<Cow<'a, str>> {
        let not_utf8 = |_| invalid!("it is not UTF-8: save the file as \"CSV UTF-8\"");
        let text = str::from_utf8(&cell.text).map_err(not_utf8)?.trim();
        let may_be_null =
            self.has_nulls && !cell.is_quoted && self.columns.place(Column::Slug) != Some(place);
        Ok(match text {
            "NULL" | "\\N" if may_be_null => "".into(),
            _ if self.syntax == Syntax::MysqlBatch => text.into(),
            _ => unguard(text),
        })
    }

    /// Two stray quotes in different rows make one well-formed cell of all that is between them.
    /// Such a cell has a row's worth of separators and a URL, or a line with a target in its place.
    fn has_swallowed_rows(&self, cell: &Cell) -> bool {
        let Syntax::Csv(separator) = self.syntax else {
            return false;
        };
        if !cell.text.contains(&b'\n') {
            return false;
        }
        let separators = cell.text.iter().filter(|byte| **byte == separator).count();
        let text = String::from_utf8_lossy(&cell.text);
        let mut parts = text.split([char::from(separator), '\n']);
        let has_url = text.contains("://") || parts.any(|part| Target::parse(part).is_ok());
        let mut later_lines = cell.text.split(|byte| *byte == b'\n').skip(1);
        (has_url && separators + 1 >= self.columns.width())
            || later_lines.any(|line| {
                let (cells, _) = record::split(line, separator);
                cells.len() > 1 && self.has_target(&cells)
            })
    }
}

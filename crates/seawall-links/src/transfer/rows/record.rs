//! Splits lines into cells, without ever dropping a character of them.
//!
//! The `csv` crate cannot do this job. It never reports a misplaced quote: it drops the quote, or
//! reads the following rows into the cell.

use std::io::BufRead;

use super::LARGEST_ROW;
use super::lines::{Line, Lines};

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// RFC 4180, with this separator.
    Csv(u8),
    /// What `mysql --batch` writes: tabs between cells, backslash escapes, and no quoting.
    MysqlBatch,
}

pub struct Record {
    pub first_line: u64,
    pub last_line: u64,
    pub has_line_end: bool,
    pub cells: Vec<Cell>,
    pub quotes: Quotes,
}

pub struct Cell {
    pub text: Vec<u8>,
    pub is_quoted: bool,
}

/// A cell that begins with a quote, and is not properly quoted, keeps that quote as text.
#[derive(Clone, Copy, PartialEq)]
pub enum Quotes {
    Proper,
    /// A cell begins with a quote that nothing closes.
    Unclosed,
    /// A cell goes on after its closing quote.
    Misplaced,
}

impl Record {
    pub fn read(lines: &mut Lines<impl BufRead>, syntax: Syntax) -> anyhow::Result<Option<Self>> {
        let Some(line) = lines.next()? else {
            return Ok(None);
        };
        let record = Self::of_line(&line, syntax);
        Ok(Some(match syntax {
            Syntax::Csv(separator) if record.quotes == Quotes::Unclosed => {
                Self::of_several_lines(line, lines, separator)?.unwrap_or(record)
            }
            _ => record,
        }))
    }

    pub fn of_line(line: &Line, syntax: Syntax) -> Self {
        let (cells, quotes) = match syntax {
            Syntax::Csv(separator) => split(&line.text, separator),
            Syntax::MysqlBatch => {
                let cells = line.text.split(|byte| *byte == b'\t').map(mysql_cell);
                (cells.collect(), Quotes::Proper)
            }
        };
        Self {
            first_line: line.number,
            last_line: line.number,
            has_line_end: line.has_line_end,
            cells,
            quotes,
        }
    }

    /// Joins the following lines to `first`, if that closes its quote properly. If not, it leaves
    /// them unread.
    fn of_several_lines(
        first: Line,
        lines: &mut Lines<impl BufRead>,
        separator: u8,
    ) -> anyhow::Result<Option<Self>> {
        let (mut text, mut joined) = (first.text, 0);
        while text.len() <= LARGEST_ROW
            && let Some(line) = lines.peek(joined)?
        {
            joined += 1;
            text.push(b'\n');
            text.extend_from_slice(&line.text);
            // Only a line with a quote that is not doubled can close the cell.
            if unquote(&line.text).is_none() {
                continue;
            }
            let (cells, quotes) = split(&text, separator);
            let record = Self {
                first_line: first.number,
                last_line: line.number,
                has_line_end: line.has_line_end,
                cells,
                quotes,
            };
            match quotes {
                Quotes::Unclosed => {}
                Quotes::Misplaced => break,
                Quotes::Proper => {
                    lines.skip(joined);
                    return Ok(Some(record));
                }
            }
        }
        Ok(None)
    }

    pub fn is_blank(&self) -> bool {
        (self.cells.iter()).all(|cell| cell.text.trim_ascii().is_empty())
    }

    pub fn lossy_texts(&self) -> Vec<String> {
        let text = |cell: &Cell| String::from_utf8_lossy(&cell.text).into_owned();
        self.cells.iter().map(text).collect()
    }
}

/// Returns the cells, and the first thing that is wrong with their quotes.
pub fn split(mut text: &[u8], separator: u8) -> (Vec<Cell>, Quotes) {
    let (mut cells, mut quotes) = (Vec::new(), Quotes::Proper);
    loop {
        let (cell, rest) = match quoted_cell(text, separator) {
            Ok(quoted) => quoted,
            Err(fault) => {
                if quotes == Quotes::Proper {
                    quotes = fault;
                }
                let end = text.iter().position(|byte| *byte == separator);
                let (cell, rest) = text.split_at(end.unwrap_or(text.len()));
                (Cell::plain(cell.into()), rest)
            }
        };
        cells.push(cell);
        match rest.split_first() {
            Some((_separator, rest)) => text = rest,
            None => return (cells, quotes),
        }
    }
}

/// The first cell and what follows it, if it is properly quoted. A cell that doesn't begin with a
/// quote gives [`Quotes::Proper`].
fn quoted_cell(text: &[u8], separator: u8) -> Result<(Cell, &[u8]), Quotes> {
    let inside = skip_spaces(text).strip_prefix(b"\"");
    let (text, rest) = unquote(inside.ok_or(Quotes::Proper)?).ok_or(Quotes::Unclosed)?;
    let rest = skip_spaces(rest);
    let is_quoted = rest.first().is_none_or(|next| *next == separator);
    (is_quoted.then_some((Cell { text, is_quoted }, rest))).ok_or(Quotes::Misplaced)
}

/// The text up to the first quote that is not doubled, and what follows that quote.
fn unquote(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut text = Vec::new();
    loop {
        let quote = rest.iter().position(|byte| *byte == b'"')?;
        text.extend_from_slice(&rest[..quote]);
        match rest[quote + 1..].strip_prefix(b"\"") {
            Some(after_pair) => rest = after_pair,
            None => return Some((text, &rest[quote + 1..])),
        }
        text.push(b'"');
    }
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte == b' ').count()..]
}

fn mysql_cell(raw: &[u8]) -> Cell {
    // Doubled quotes inside quotes come from a spreadsheet that has saved the file again.
    if let Ok((cell, _)) = quoted_cell(raw, b'\t')
        && cell.text.contains(&b'"')
    {
        return cell;
    }
    let (mut text, mut rest) = (Vec::with_capacity(raw.len()), raw);
    loop {
        let (byte, after) = match rest {
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', b't', after @ ..] => (b'\t', after),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [byte, after @ ..] => (*byte, after),
            [] => return Cell::plain(text),
        };
        text.push(byte);
        rest = after;
    }
}

impl Cell {
    fn plain(text: Vec<u8>) -> Self {
        Self {
            text,
            is_quoted: false,
        }
    }
}

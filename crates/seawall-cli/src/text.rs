//! Tables and figures for a terminal.

use std::io::{self, Write};
use std::process::ExitCode;

use unicode_width::UnicodeWidthStr;

/// Names and keys come from other programs, so control characters are escaped.
pub fn printable(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    });
    escaped.collect()
}

/// The first characters of a text, with a mark if there were more.
pub fn shorten(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A count in about four characters: `950`, `12.3k`, `4.0M`.
pub fn brief(count: f64) -> String {
    match count {
        ..999.5 => format!("{count:.0}"),
        ..999_950.0 => format!("{:.1}k", count / 1e3),
        ..999_950_000.0 => format!("{:.1}M", count / 1e6),
        _ => format!("{:.1}G", count / 1e9),
    }
}

pub fn widths<R: AsRef<[String]>>(heading: &[&str], rows: &[R]) -> Vec<usize> {
    let width = |(column, title): (usize, &&str)| {
        let cells = rows.iter().map(|row| row.as_ref()[column].width());
        cells.fold(title.width(), usize::max)
    };
    heading.iter().enumerate().map(width).collect()
}

pub fn table<R: AsRef<[String]>>(heading: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let rows: Vec<R> = rows.into_iter().collect();
    let widths = widths(heading, &rows);
    let line = |cells: &mut dyn Iterator<Item = &str>| {
        let pad =
            |(cell, width): (&str, &usize)| cell.to_owned() + &" ".repeat(width + 2 - cell.width());
        let line: String = cells.zip(&widths).map(pad).collect();
        line.trim_end().to_owned()
    };
    let mut lines = vec![line(&mut heading.iter().copied())];
    lines.extend(
        rows.iter()
            .map(|row| line(&mut row.as_ref().iter().map(String::as_str))),
    );
    lines.join("\n")
}

/// Prints a report. A closed pipe, as `head` leaves one, is not an error.
pub fn print(report: &str) -> anyhow::Result<ExitCode> {
    // JSON may hold these controls raw, and some terminals obey them.
    let mut safe = String::with_capacity(report.len());
    for c in report.chars() {
        match c {
            '\x7f'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(c)),
            _ => safe.push(c),
        }
    }
    match writeln!(io::stdout(), "{safe}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

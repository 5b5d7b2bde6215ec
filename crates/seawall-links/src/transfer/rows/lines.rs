//! The numbered lines of a file, whichever of CR, LF and CRLF ends them.

use std::collections::VecDeque;
use std::io::BufRead;

use anyhow::ensure;

use super::LARGEST_ROW;

pub struct Line {
    pub number: u64,
    pub text: Vec<u8>,
    /// False if the file ends in this line.
    pub has_line_end: bool,
    /// Whether its end is a CR without an LF.
    pub ends_in_lone_cr: bool,
}

pub struct Lines<R> {
    input: R,
    lines_read: u64,
    lone_cr_is_text: bool,
    /// The lines that have been peeked at.
    ahead: VecDeque<Line>,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            lines_read: 0,
            lone_cr_is_text: false,
            ahead: VecDeque::new(),
        }
    }

    /// From here on, only LF and CRLF end a line.
    pub fn keep_lone_cr(&mut self) {
        self.lone_cr_is_text = true;
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Line>> {
        self.peek(0)?;
        Ok(self.ahead.pop_front())
    }

    /// The line that comes after `skipped` others, which stays unread like them.
    pub fn peek(&mut self, skipped: usize) -> anyhow::Result<Option<&Line>> {
        while self.ahead.len() <= skipped
            && let Some(line) = self.read_line()?
        {
            self.ahead.push_back(line);
        }
        Ok(self.ahead.get(skipped))
    }

    /// Consumes lines that have been peeked at.
    pub fn skip(&mut self, count: usize) {
        self.ahead.drain(..count);
    }

    fn read_line(&mut self) -> anyhow::Result<Option<Line>> {
        self.lines_read += 1;
        let (number, mut text) = (self.lines_read, Vec::new());
        let is_end = |byte: &u8| *byte == b'\n' || (*byte == b'\r' && !self.lone_cr_is_text);
        let line_end = loop {
            let buffer = self.input.fill_buf()?;
            let end = buffer.iter().position(is_end);
            let (length, line_end) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
            text.extend_from_slice(&buffer[..length]);
            self.input.consume(length + usize::from(end.is_some()));
            ensure!(text.len() <= LARGEST_ROW, "line {number} is over 1 MiB");
            if line_end.is_some() || length == 0 {
                break line_end;
            }
        };
        let ends_in_lone_cr = line_end == Some(b'\r') && !self.input.fill_buf()?.starts_with(b"\n");
        match line_end {
            Some(b'\r') if !ends_in_lone_cr => self.input.consume(1),
            Some(b'\n') if text.ends_with(b"\r") => _ = text.pop(),
            _ => {}
        }
        let has_line_end = line_end.is_some();
        Ok((has_line_end || !text.is_empty()).then_some(Line {
            number,
            text,
            has_line_end,
            ends_in_lone_cr,
        }))
    }
}

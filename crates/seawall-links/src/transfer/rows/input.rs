use std::cell::Cell;
use std::io::{self, BufRead, Read};

const LARGEST_ROW: usize = 1 << 20;

/// Hands out at most a line at a time, so that the place in the file is always known.
pub struct Input<'a, R> {
    pub bytes: R,
    pub progress: &'a Progress,
}

#[derive(Default)]
pub struct Progress {
    line_ends: Cell<u64>,
    last_byte: Cell<u8>,
    /// The line of the row's first byte, once that has been read.
    row_line: Cell<Option<u64>>,
    row_bytes: Cell<usize>,
}

impl Progress {
    pub fn line(&self) -> u64 {
        self.line_ends.get() + 1
    }

    /// Whether the row that has just ended ran into the end of the file, with no line end.
    pub fn is_at_end(&self) -> bool {
        self.last_byte.get() == 0
    }

    /// Returns the line on which the row that has just ended began.
    pub fn next_row(&self) -> u64 {
        self.row_bytes.set(0);
        self.row_line.take().unwrap_or(self.line())
    }
}

impl<R: BufRead> Read for Input<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let progress = self.progress;
        let bytes = self.bytes.fill_buf()?;
        let bytes = &bytes[..bytes.len().min(buffer.len())];
        let end = bytes.iter().position(|byte| b"\r\n".contains(byte));
        let bytes = &bytes[..end.map_or(bytes.len(), |end| end + 1)];
        let (length, before) = (bytes.len(), progress.last_byte.get());
        buffer[..length].copy_from_slice(bytes);

        let row_line = progress.row_line.get().unwrap_or(progress.line());
        if end != Some(0) {
            progress.row_line.set(Some(row_line));
        }
        if end.is_some() && (before, bytes) != (b'\r', b"\n") {
            progress.line_ends.update(|ends| ends + 1);
        }
        progress.last_byte.set(*bytes.last().unwrap_or(&0));
        progress.row_bytes.update(|bytes| bytes + length);
        if progress.row_bytes.get() > LARGEST_ROW {
            let fault = format!("the row on line {row_line} is over 1 MiB: is a quote left open?");
            return Err(io::Error::other(fault));
        }
        self.bytes.consume(length);
        Ok(length)
    }
}

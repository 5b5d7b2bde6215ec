//! Reads lines as the rows of a table, which may have a header, rules and a count of its rows.
//!
//! Each line is also tried as a key, so a string that looks like one of those is never lost.

use seawall::KeyShape;

use super::columns::{self, trim};
use super::keys;

const JOINTS: [char; 11] = ['+', '|', '┌', '┬', '┐', '├', '┼', '┤', '└', '┴', '┘'];

#[derive(Default)]
pub struct Table {
    /// Whether the place of the header has been passed.
    has_begun: bool,
    follows_rule: bool,
    /// How many columns the last rule had.
    width: usize,
    /// For each field of the key, its column, if the header names them all.
    order: Vec<usize>,
    /// A first line that is no key. It was a header if a rule and then more of the table follow.
    doubtful: Option<BadLine>,
    /// The lines that are neither keys nor parts of a table, until the caller takes them.
    pub bad_lines: Vec<BadLine>,
}

pub struct BadLine {
    pub number: u64,
    pub reason: String,
}

impl Table {
    /// The keys to invalidate for a line.
    pub fn read(&mut self, shape: &KeyShape, number: u64, line: &str) -> Vec<String> {
        if *shape == KeyShape::Unknown || trim(line).is_empty() {
            return keys::of_text(shape, line);
        }
        if let Some(width) = rule_width(line) {
            // Two rules in a row are the end of one table and the start of the next.
            self.has_begun &= !self.follows_rule;
            (self.width, self.follows_rule) = (width, true);
            return keys::of_text(shape, line);
        }
        let was_header = std::mem::take(&mut self.follows_rule);
        let doubtful = self.doubtful.take();
        self.bad_lines.extend(doubtful.filter(|_| !was_header));
        if is_row_count(line) {
            (self.has_begun, self.width, self.order) = (false, 0, Vec::new());
            return keys::of_text(shape, line);
        }

        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let mut rows = columns::rows(line);
        let is_header = is_first && self.read_header(shape, &rows);
        rows.retain(|row| self.width <= 1 || row.len() == self.width);
        for row in rows.iter_mut().filter(|row| row.len() == self.order.len()) {
            *row = self.order.iter().map(|&at| row[at].clone()).collect();
        }
        let keys = keys::of_rows(shape, &rows);
        if !keys.is_empty() || is_header {
            return keys;
        }
        let reason = keys::mismatch(shape, line);
        match is_first {
            true => self.doubtful = Some(BadLine { number, reason }),
            false => self.bad_lines.push(BadLine { number, reason }),
        }
        // The shape shows only the keys that have been used, so the line may be a key after all.
        vec![line.to_owned()]
    }

    pub fn finish(&mut self) {
        self.bad_lines.extend(self.doubtful.take());
    }

    /// Whether the names alone show that this is a header: they are the key's fields, or one is
    /// that of an id. Any other word could be a mistyped key.
    fn read_header(&mut self, shape: &KeyShape, rows: &[columns::Row]) -> bool {
        let name = |column: &String| trim(column).trim_matches('"').to_lowercase();
        let is_name = |name: &String| {
            name.starts_with(char::is_alphabetic)
                && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        let is_id = |name: &String| name == "id" || name.ends_with("_id");
        let mut has_id = false;
        self.order.clear();
        for row in rows {
            let names: Vec<_> = row.iter().map(name).collect();
            has_id |= names.iter().all(is_name) && names.iter().any(is_id);
            if let KeyShape::Struct(fields) = shape
                && fields.len() == names.len()
                && let Some(order) = (fields.iter())
                    .map(|(field, _)| names.iter().position(|n| *n == field.to_lowercase()))
                    .collect()
            {
                self.order = order;
                return true;
            }
        }
        has_id
    }
}

/// The number of columns, if this is a line such as `----+------`.
fn rule_width(line: &str) -> Option<usize> {
    let inside = trim(line).trim_matches(JOINTS);
    let is_rule = (inside.contains("--") || inside.contains('─'))
        && (inside.chars()).all(|c| "-─ ".contains(c) || JOINTS.contains(&c));
    is_rule.then(|| inside.split(JOINTS).count())
}

/// Whether this is psql's `(2 rows)`, or mysql's `2 rows in set (0.00 sec)`.
fn is_row_count(line: &str) -> bool {
    let is_count = |word: &str| word.parse::<u64>().is_ok();
    let words: Vec<_> = line.split_whitespace().take(5).collect();
    match words[..] {
        [count, "row)" | "rows)"] => count.strip_prefix('(').is_some_and(is_count),
        [count, "row" | "rows", "in", "set", ..] => is_count(count),
        ["Empty", "set", ..] => true,
        _ => false,
    }
}

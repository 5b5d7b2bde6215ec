//! The keys that an argument or a line can mean.
//!
//! Where it can mean several, all are given. Invalidating one too many costs a load, while missing
//! the one that was meant leaves an old value.

use seawall::KeyShape;

use super::columns::{self, Row};
use crate::text::{printable, shorten};

pub const MOST_KEY_BYTES: usize = 16 * 1024;
const SHOWN_CHARS: usize = 80;

pub fn of_text(shape: &KeyShape, text: &str) -> Vec<String> {
    match shape {
        KeyShape::Unknown => shape.parse_text(text),
        _ => of_rows(shape, &columns::rows(text)),
    }
}

pub fn of_rows(shape: &KeyShape, rows: &[Row]) -> Vec<String> {
    let mut keys = Vec::new();
    for row in rows {
        let values: Vec<_> = row.iter().map(|column| columns::values(column)).collect();
        keys.extend(shape.parse_columns(&values));
        if let [whole] = &values[..] {
            let texts = whole.iter().flatten();
            keys.extend(texts.flat_map(|text| shape.parse_text(text)));
        }
    }
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Says why `text` gave no key. It follows the words that say where the text is.
pub fn mismatch(shape: &KeyShape, text: &str) -> String {
    if text.len() > MOST_KEY_BYTES {
        return too_long();
    }
    format!(
        "is not a key of this cache, whose keys are `{}`: {}",
        printable(&shape.to_string()),
        printable(&shorten(text, SHOWN_CHARS))
    )
}

pub fn too_long() -> String {
    format!("has over {MOST_KEY_BYTES} bytes, which no key has")
}

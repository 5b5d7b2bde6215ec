//! Keys are text, since most of the peers take nothing else.

use std::ops::Range;

const DIGITS: usize = 8;
/// The length of [`key_of`].
pub const USUAL_BYTES: usize = 12;

pub fn key_of(id: u64) -> String {
    format!("sku-{id:0DIGITS$}")
}

pub fn id_of(key: &str) -> u64 {
    let digits = &key[key.len() - DIGITS..];
    digits.parse().expect("a key made by key_of")
}

/// The keys of some ids. Long ones begin alike, as URLs do.
#[derive(Clone)]
pub struct Keys {
    pub ids: Range<u64>,
    prefix: String,
}

impl Keys {
    pub fn new(ids: Range<u64>, bytes: usize) -> Self {
        let path = "/shop/flood-defence".chars().cycle();
        let prefix = path.take(bytes - USUAL_BYTES).collect();
        Self { ids, prefix }
    }

    pub fn of(&self, id: u64) -> String {
        let mut key = key_of(id);
        key.insert_str(0, &self.prefix);
        key
    }

    pub fn iter(&self) -> impl Iterator<Item = String> {
        self.ids.clone().map(|id| self.of(id))
    }
}

impl From<Range<u64>> for Keys {
    fn from(ids: Range<u64>) -> Self {
        Self::new(ids, USUAL_BYTES)
    }
}

//! What some transactions changed, as far as the rules care.

use std::collections::{BTreeMap, HashSet};

/// About 100,000 short keys. Past it, one `clear` is cheaper for everybody than the keys would be.
const MOST_BYTES_A_RULE: usize = 8 * 1024 * 1024;
/// What a value takes in memory beside its text.
const VALUE_OVERHEAD: usize = 76;

/// The values of a rule's columns in one row. `None` is NULL.
pub(crate) type Values = Box<[Option<Box<str>>]>;

#[derive(Debug)]
pub(crate) enum Change {
    Rows {
        rows: HashSet<Values>,
        bytes: usize,
    },
    /// Any row may have changed.
    All,
}

/// A [`Change`] for each rule that has one, by the rule's index.
#[derive(Debug, Default)]
pub(crate) struct Changes(BTreeMap<usize, Change>);

impl Changes {
    pub fn all(rules: impl IntoIterator<Item = usize>) -> Self {
        Self(rules.into_iter().map(|rule| (rule, Change::All)).collect())
    }

    /// Everything, for each rule whose description differs between the two lists.
    pub fn altered<T: PartialEq>(before: &[T], now: &[T]) -> Self {
        Self::all((0..now.len()).filter(|&rule| before[rule] != now[rule]))
    }

    /// Everything, for each rule that has no position to resume from.
    pub fn not_resumed(positions: &[Option<u64>]) -> Self {
        Self::all((0..positions.len()).filter(|&rule| positions[rule].is_none()))
    }

    /// `None` stands for a row whose values the log doesn't give.
    pub fn add_row(&mut self, rule: usize, values: Option<Values>) {
        let Some(values) = values else {
            return self.add_all(rule);
        };
        let change = self.0.entry(rule).or_insert_with(|| Change::Rows {
            rows: HashSet::new(),
            bytes: 0,
        });
        let Change::Rows { rows, bytes } = change else {
            return;
        };
        let weigh =
            |value: &Option<Box<str>>| VALUE_OVERHEAD + value.as_deref().map_or(0, str::len);
        let weight: usize = values.iter().map(weigh).sum();
        if rows.insert(values) {
            *bytes += weight;
        }
        if *bytes > MOST_BYTES_A_RULE {
            *change = Change::All;
        }
    }

    pub fn add_all(&mut self, rule: usize) {
        self.0.insert(rule, Change::All);
    }

    /// Whether more rows of this rule would add nothing, so that they need not be decoded.
    pub fn has_all(&self, rule: usize) -> bool {
        matches!(self.0.get(&rule), Some(Change::All))
    }

    pub fn merge(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
            return;
        }
        for (rule, change) in other.0 {
            match change {
                Change::All => self.add_all(rule),
                Change::Rows { rows, .. } => {
                    for values in rows {
                        self.add_row(rule, Some(values));
                    }
                }
            }
        }
    }

    /// Frees the rows' memory, at the price of clearing their caches.
    pub fn forget_rows(&mut self) {
        self.0.values_mut().for_each(|change| *change = Change::All);
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(usize) -> bool) {
        self.0.retain(|&rule, _| is_kept(rule));
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Change)> {
        self.0.iter().map(|(&rule, change)| (rule, change))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Roughly the memory that they take.
    pub fn bytes(&self) -> usize {
        const CHANGE_OVERHEAD: usize = 1024;
        let weigh = |change: &Change| match change {
            Change::Rows { bytes, .. } => CHANGE_OVERHEAD + bytes,
            Change::All => CHANGE_OVERHEAD,
        };
        self.0.values().map(weigh).sum()
    }
}

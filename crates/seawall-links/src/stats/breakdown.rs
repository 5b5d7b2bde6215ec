//! Visits by name, such as by referrer, in bounded space.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const DIRECT: &str = "(direct)";
pub const UNKNOWN: &str = "(unknown)";
/// Stands for all visits that have no name in a breakdown. It is never stored.
pub const OTHER: &str = "(other)";
const MOST_NAMES: usize = 1000;

/// The counts are exact up to [`MOST_NAMES`] names. Past that this is a Misra-Gries summary: a name
/// with over a thousandth of the visits is always kept, whenever it first came, and its count is
/// short by at most a thousandth of the visits. This is a stored format.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Breakdown(BTreeMap<Box<str>, Count>);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Count {
    /// The visits since the name was last added.
    visits: u64,
    /// Rises with the visits, and falls each time names are dropped. The lowest are dropped.
    priority: u64,
}

impl Breakdown {
    pub fn add(&mut self, name: &str, visits: u64) {
        let count = match self.0.get_mut(name) {
            Some(count) => count,
            None if name == OTHER => return,
            None => self.0.entry(name.into()).or_default(),
        };
        count.visits += visits;
        count.priority += visits;
    }

    pub fn add_all(&mut self, other: &Self) {
        (other.iter()).for_each(|(name, visits)| self.add(name, visits));
    }

    pub fn subtract_all(&mut self, other: &Self) {
        for (name, visits) in other.iter() {
            match self.0.get_mut(name) {
                Some(count) if count.visits > visits => {
                    count.visits -= visits;
                    count.priority = count.priority.min(count.visits);
                }
                _ => _ = self.0.remove(name),
            }
        }
    }

    /// Drops names until at most [`MOST_NAMES`] are left, beside [`DIRECT`], and returns them.
    pub fn trim(&mut self) -> Self {
        if self.0.len() <= MOST_NAMES {
            return Self::default();
        }
        let direct = self.0.remove_entry(DIRECT);
        let mut kept = Vec::from_iter(std::mem::take(&mut self.0));
        kept.sort_by_key(|(_, count)| Reverse((count.priority, count.visits)));
        let dropped = kept.split_off(MOST_NAMES);
        // Without this step, early names would keep their places against a late one that arrives
        // a few visits at a time.
        let highest_dropped = dropped.first().map_or(0, |(_, count)| count.priority);
        (kept.iter_mut()).for_each(|(_, count)| count.priority -= highest_dropped);
        self.0 = kept.into_iter().chain(direct).collect();
        Self(dropped.into_iter().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, count)| (&**name, count.visits))
    }
}

#[test]
fn a_late_name_that_comes_one_visit_at_a_time_is_kept() {
    let mut breakdown = Breakdown::default();
    breakdown.add(DIRECT, 1);
    (0..MOST_NAMES).for_each(|host| breakdown.add(&format!("early-{host}"), 3));
    for round in 0..100 {
        breakdown.add("late", 1);
        breakdown.add(&format!("once-{round}"), 1);
        breakdown.trim();
    }
    let counts: BTreeMap<&str, u64> = breakdown.iter().collect();
    assert_eq!((counts.len(), counts[DIRECT]), (MOST_NAMES + 1, 1));
    assert!((97..=100).contains(&counts["late"]), "{}", counts["late"]);
}

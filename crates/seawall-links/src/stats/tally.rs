use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::recorder::{Line, Referrers};
use super::visitors::Visitors;

const FORMAT: u8 = 1;
const MOST_NAMES: usize = 100;
pub(super) const OTHER: &str = "(other)";

/// One day's visits to one subject. It is stored as [`FORMAT`], then the fields in order as
/// MessagePack.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub visits: u64,
    pub bots: u64,
    pub visitors: Visitors,
    /// Visits by referrer, browser, system and device class.
    pub breakdowns: [Vec<(String, u64)>; 4],
}

impl Tally {
    pub fn add(&mut self, line: &Line, visits: u64, referrers: &Referrers, salt: u64) {
        if line.client.is_bot {
            self.bots += visits;
            return;
        }
        self.visits += visits;
        if line.visitor != 0 {
            let salted = xxh3_64_with_seed(&line.visitor.to_le_bytes(), salt);
            self.visitors.add(salted as u32);
        }
        let [browser, system, device] = line.client.names();
        let names = [referrers.name(line.referrer), browser, system, device];
        for (breakdown, name) in self.breakdowns.iter_mut().zip(names) {
            count(breakdown, name, visits);
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128);
        bytes.push(FORMAT);
        rmp_serde::encode::write(&mut bytes, self).expect("a tally always encodes");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> sqlx::Result<Self> {
        let decoded = match bytes.split_first() {
            Some((&FORMAT, fields)) => rmp_serde::from_slice(fields).map_err(Into::into),
            _ => Err("the statistics are in a format that this program doesn't know".into()),
        };
        decoded.map_err(sqlx::Error::Decode)
    }
}

fn count(breakdown: &mut Vec<(String, u64)>, name: &str, visits: u64) {
    match breakdown.iter().position(|(known, _)| known == name) {
        Some(index) => breakdown[index].1 += visits,
        None if breakdown.len() >= MOST_NAMES && name != OTHER => count(breakdown, OTHER, visits),
        None => breakdown.push((name.into(), visits)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_pinned() {
        let stored = b"\x01\x94\x02\x01\x81\xa1e\x91\x07\x94\x91\x92\xa1a\x02\x90\x90\x90";
        let tally = Tally {
            visits: 2,
            bots: 1,
            visitors: Visitors::Exact(vec![7]),
            breakdowns: [vec![("a".into(), 2)], vec![], vec![], vec![]],
        };
        assert_eq!(tally.encode(), stored);
        assert_eq!(Tally::decode(stored).unwrap(), tally);
        assert!(Tally::decode(b"\x02").is_err());
    }

    #[test]
    fn names_past_the_limit_are_counted_together() {
        let mut breakdown = Vec::new();
        (0..150).for_each(|host| count(&mut breakdown, &host.to_string(), 1));
        assert_eq!(breakdown.len(), MOST_NAMES + 1);
        assert_eq!(breakdown[MOST_NAMES], (OTHER.into(), 50));
    }
}

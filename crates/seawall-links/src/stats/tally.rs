//! The figures of one link or group on one day.

use serde::{Deserialize, Serialize};

use super::breakdown::Breakdown;
use super::client::Client;
use super::visitors::Visitors;

const FORMAT: u8 = 2;

/// It is stored as the byte [`FORMAT`], and then the fields in order as MessagePack.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub visits: u64,
    pub bots: u64,
    /// A link's unique visitors, or the sum of those of a group's links. Unlike a union, a sum can
    /// be corrected when a link leaves the group.
    pub visitors: u64,
    /// Empty for a group.
    pub visitor_hashes: Visitors,
    /// Visits by referrer, browser, system and device class.
    pub breakdowns: [Breakdown; 4],
}

/// What 0.1.0 stored.
#[derive(Deserialize)]
struct Format1 {
    visits: u64,
    bots: u64,
    visitor_hashes: Visitors,
    breakdowns: [Vec<(String, u64)>; 4],
}

impl Tally {
    /// Counts visits. The caller counts the visitors.
    pub fn count(&mut self, client: Client, referrer: &str, visits: u64) {
        if client.is_bot {
            self.bots += visits;
            return;
        }
        self.visits += visits;
        let [browser, system, device] = client.names();
        let names = [referrer, browser, system, device];
        for (breakdown, name) in self.breakdowns.iter_mut().zip(names) {
            breakdown.add(name, visits);
        }
    }

    /// Brings `visitors` up to date with the hashes, and returns how many more there are.
    pub fn recount_visitors(&mut self) -> u64 {
        // An estimate may be above the visits, or below the exact count that came before it.
        let counted = self.visitor_hashes.count().min(self.visits);
        let more = counted.saturating_sub(self.visitors);
        self.visitors += more;
        more
    }

    /// Adds a link's figures to this group's.
    pub fn add(&mut self, link: &Self) {
        self.visits += link.visits;
        self.bots += link.bots;
        self.visitors += link.visitors;
        for (own, added) in self.breakdowns.iter_mut().zip(&link.breakdowns) {
            own.add_all(added);
        }
    }

    /// Takes a link's figures out of this group's.
    pub fn subtract(&mut self, link: &Self) {
        self.visits = self.visits.saturating_sub(link.visits);
        self.bots = self.bots.saturating_sub(link.bots);
        self.visitors = self.visitors.saturating_sub(link.visitors);
        for (own, removed) in self.breakdowns.iter_mut().zip(&link.breakdowns) {
            own.subtract_all(removed);
        }
    }

    /// Drops the rarest referrers if there are too many, and returns them. The other breakdowns
    /// have only a few possible names.
    pub fn trim_referrers(&mut self) -> Breakdown {
        self.referrers().trim()
    }

    /// Whether some of the visits have no name among the referrers.
    pub fn lacks_referrers(&self) -> bool {
        let named = self.breakdowns[0].iter().map(|(_, visits)| visits);
        named.sum::<u64>() < self.visits
    }

    pub fn referrers(&mut self) -> &mut Breakdown {
        &mut self.breakdowns[0]
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128);
        bytes.push(FORMAT);
        rmp_serde::encode::write(&mut bytes, self).expect("a tally always encodes");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> sqlx::Result<Self> {
        let decoded = match bytes.split_first() {
            Some((&FORMAT, fields)) => rmp_serde::from_slice(fields),
            Some((1, fields)) => rmp_serde::from_slice::<Format1>(fields).map(Self::from),
            _ => {
                let unknown = "the statistics are in a format that this program doesn't know";
                return Err(sqlx::Error::Decode(unknown.into()));
            }
        };
        decoded.map_err(|error| sqlx::Error::Decode(error.into()))
    }
}

impl From<Format1> for Tally {
    fn from(old: Format1) -> Self {
        let breakdown = |counts: Vec<(String, u64)>| {
            let mut breakdown = Breakdown::default();
            (counts.iter()).for_each(|(name, visits)| breakdown.add(name, *visits));
            breakdown
        };
        let mut tally = Self {
            visits: old.visits,
            bots: old.bots,
            visitors: 0,
            visitor_hashes: old.visitor_hashes,
            breakdowns: old.breakdowns.map(breakdown),
        };
        tally.recount_visitors();
        tally
    }
}

#[test]
fn the_stored_formats_are_pinned() {
    let format_1 = b"\x01\x94\x02\x01\x81\xa1e\x91\x07\x94\x91\x92\xa1a\x02\x90\x90\x90";
    let format_2 = b"\x02\x95\x02\x01\x01\x81\xa1e\x91\x07\x94\x81\xa1a\x92\x02\x02\x80\x80\x80";
    let mut tally = Tally {
        visits: 2,
        bots: 1,
        visitors: 1,
        visitor_hashes: Visitors::Exact(vec![7]),
        ..Tally::default()
    };
    tally.referrers().add("a", 2);
    assert_eq!(tally.encode(), format_2);
    assert_eq!(Tally::decode(format_2).unwrap(), tally);
    assert_eq!(Tally::decode(format_1).unwrap(), tally);
    assert!(Tally::decode(b"\x03").is_err());
}

//! Collects visits in memory until the writer takes them.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::breakdown::{DIRECT, OTHER, UNKNOWN};
use super::client::Client;
use crate::time::Day;

// The limits on a batch count its entries. Visits that are alike in every way share one entry.
/// At this size the writer is woken before its time.
const EARLY_WRITE_ENTRIES: usize = 200_000;
/// Past this size, a new entry says only which link was visited, and whether by a bot.
const MOST_DETAILED_ENTRIES: usize = 300_000;
/// Past this size, a visit that needs a new entry is dropped.
const MOST_ENTRIES: usize = 450_000;
const EARLY_WRITE_REFERRERS: usize = 10_000;
const MOST_REFERRERS: usize = 60_000;

/// What a request says about who sent it.
pub struct Visitor<'a> {
    pub address: IpAddr,
    pub user_agent: &'a [u8],
    pub referrer: &'a [u8],
    /// Whether a browser asks in advance, for a link that nobody has clicked.
    pub is_prefetch: bool,
}

/// Takes note of visits, and never waits for the database.
#[derive(Default)]
pub struct Recorder {
    batch: Mutex<Batch>,
    pub(super) filling_up: Notify,
    pub written: AtomicU64,
    pub without_detail: AtomicU64,
    pub dropped: AtomicU64,
}

#[derive(Default)]
pub(super) struct Batch {
    /// How many times each visit occurred.
    pub visits: HashMap<Visit, u64>,
    pub referrers: Referrers,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Visit {
    pub day: Day,
    pub link: i64,
    /// A hash of address and user agent, or 0. It is salted before it leaves the process.
    pub visitor: u64,
    pub client: Client,
    /// A number from the batch's [`Referrers`].
    pub referrer: u16,
}

impl Recorder {
    pub fn record(&self, link: i64, day: Day, visitor: &Visitor<'_>) {
        let agent_hash = xxh3_64(visitor.user_agent);
        let mut client = client_of(agent_hash, visitor.user_agent);
        client.is_bot |= visitor.is_prefetch;
        let bare = Visit {
            day,
            link,
            visitor: 0,
            client: client.without_detail(),
            referrer: Referrers::UNKNOWN,
        };
        let address = match visitor.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let host = host_of(visitor.referrer);

        let mut batch = self.batch.lock();
        let mut visit = match client.is_bot {
            true => bare,
            false => Visit {
                visitor: xxh3_64_with_seed(&address.octets(), agent_hash),
                client,
                referrer: batch.referrers.number(host),
                ..bare
            },
        };
        let visits = &mut batch.visits;
        if visits.len() >= MOST_DETAILED_ENTRIES && !visits.contains_key(&visit) {
            if visits.len() >= MOST_ENTRIES && !visits.contains_key(&bare) {
                self.dropped.fetch_add(1, Relaxed);
                return;
            }
            let is_reduced = visit != bare;
            self.without_detail.fetch_add(is_reduced.into(), Relaxed);
            visit = bare;
        }
        *visits.entry(visit).or_default() += 1;
        if visits.len() == EARLY_WRITE_ENTRIES
            || batch.referrers.names.len() == EARLY_WRITE_REFERRERS
        {
            self.filling_up.notify_one();
        }
    }

    pub(super) fn take(&self) -> Batch {
        std::mem::take(&mut self.batch.lock())
    }
}

/// A few user agents make up most visits, so each thread remembers what its recent ones mean.
fn client_of(hash: u64, user_agent: &[u8]) -> Client {
    const SLOTS: usize = 1024;
    thread_local! {
        static RECENT: RefCell<[Option<(u64, Client)>; SLOTS]> = const { RefCell::new([None; SLOTS]) };
    }
    RECENT.with_borrow_mut(|recent| match &mut recent[hash as usize % SLOTS] {
        Some((known, client)) if *known == hash => *client,
        slot => slot.insert((hash, Client::of(user_agent))).1,
    })
}

/// Returns an empty host if there is no referrer, and `None` if it names no host.
fn host_of(referrer: &[u8]) -> Option<&str> {
    if referrer.is_empty() {
        return Some("");
    }
    let (_, rest) = str::from_utf8(referrer).ok()?.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?.split(':').next()?;
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    ((1..=253).contains(&host.len()) && host.bytes().all(plain)).then_some(host)
}

/// Numbers the referrer hosts of one batch, so that each is held only once.
#[derive(Default)]
pub(super) struct Referrers {
    numbers: HashMap<Box<str>, u16>,
    names: Vec<String>,
}

impl Referrers {
    const DIRECT: u16 = u16::MAX;
    const UNKNOWN: u16 = u16::MAX - 1;
    const OTHER: u16 = u16::MAX - 2;

    fn number(&mut self, host: Option<&str>) -> u16 {
        let host = match host {
            None => return Self::UNKNOWN,
            Some("") => return Self::DIRECT,
            Some(host) => host,
        };
        match self.numbers.get(host) {
            Some(number) => *number,
            None if self.names.len() == MOST_REFERRERS => Self::OTHER,
            None => {
                let number = self.names.len() as u16;
                self.names.push(host.to_ascii_lowercase());
                self.numbers.insert(host.into(), number);
                number
            }
        }
    }

    pub fn name(&self, number: u16) -> &str {
        match number {
            Self::DIRECT => DIRECT,
            Self::UNKNOWN => UNKNOWN,
            Self::OTHER => OTHER,
            _ => &self.names[usize::from(number)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_batch_gives_up_detail_first_and_counts_what_it_drops() {
        let recorder = Recorder::default();
        let visit = |link, address: u32| {
            let visitor = Visitor {
                address: IpAddr::V4(address.into()),
                user_agent: b"Mozilla/5.0 Firefox/128.0",
                referrer: b"",
                is_prefetch: false,
            };
            recorder.record(link, Day(1), &visitor);
        };
        (0..MOST_DETAILED_ENTRIES as u32 + 10).for_each(|address| visit(1, address));
        assert_eq!(recorder.without_detail.load(Relaxed), 10);
        assert_eq!(recorder.dropped.load(Relaxed), 0);

        let room = (MOST_ENTRIES - MOST_DETAILED_ENTRIES - 1) as i64;
        (0..room + 5).for_each(|link| visit(link + 2, 0));
        assert_eq!(recorder.dropped.load(Relaxed), 5);
        let visits = recorder.take().visits;
        assert_eq!(visits.len(), MOST_ENTRIES);
        assert_eq!(visits.values().sum::<u64>(), MOST_ENTRIES as u64 + 9);
    }

    #[test]
    fn only_the_host_of_a_referrer_is_kept() {
        let url = b"https://user:secret@news.example:8443/private?token=1";
        assert_eq!(host_of(url), Some("news.example"));
        assert_eq!(host_of(b"https://<script>/"), None);
    }
}

//! Which reads a full local tier answers: its eviction beside moka's, without Redis.

use std::collections::{BTreeSet, HashMap};

use harness::{SEAWALL, Sheet, Target, Unit, Zipf};

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::entries::bytes_an_entry;
use crate::keys::key_of;
use crate::product::Size;

const CAPACITY: u64 = 2_000_000;
/// A trace's length, in times the entries that Seawall holds.
const LENGTH: u64 = 120;

pub async fn round(sheet: &mut Sheet) {
    let sample = Seawall::connect(&setup(CAPACITY)).await;
    fill(&sample, 0..CAPACITY / 100).await;
    let entries = sample.entries();
    let ours = bytes_an_entry::<Seawall>(Size::SMALL).await;
    let in_equal_memory = entries as f64 * ours / bytes_an_entry::<MokaAlone>(Size::SMALL).await;
    let moka_capacity = |entries: u64| entries * Size::SMALL.sample_json().len() as u64;

    for (label, trace) in traces(entries) {
        let row = sheet.row(label, Unit::HitRatio, Target::Near(MokaAlone::NAME, 2.0));
        row.record(SEAWALL, replay::<Seawall>(CAPACITY, &trace).await);
        for (name, entries) in [
            (MokaAlone::NAME, in_equal_memory as u64),
            ("moka with as many entries", entries),
        ] {
            row.record(
                name,
                replay::<MokaAlone>(moka_capacity(entries), &trace).await,
            );
        }
        row.record_limit(
            "knowing the future",
            best_possible(entries as usize, &trace),
        );
    }
}

/// For a tier that holds `entries`.
fn traces(entries: u64) -> [(&'static str, Vec<u64>); 8] {
    let reads = || 0..LENGTH * entries;
    let zipf = |times, exponent| reads().zip(Zipf::new(times * entries, exponent, 1));
    let plain_zipf = |times, exponent| zipf(times, exponent).map(|(_, id)| id).collect();
    let in_a_loop = |keys| reads().map(|read| read % keys).collect();
    // Three times the tier, of keys that never come again, in every ten.
    let scans = zipf(10, 1.0).map(|(read, id)| match read / entries % 10 {
        ..7 => id,
        _ => 10 * entries + read,
    });
    let shifting = zipf(10, 1.0).map(|(read, id)| id + read / (10 * entries) * 10 * entries);
    [
        ("Zipf over 10 times the tier", plain_zipf(10, 1.0)),
        ("Zipf over 100 times the tier", plain_zipf(100, 1.0)),
        (
            "Flatter Zipf (0.7) over 10 times the tier",
            plain_zipf(10, 0.7),
        ),
        ("Zipf, with new favourites 12 times", shifting.collect()),
        ("Zipf, with scans of 3 times the tier", scans.collect()),
        ("A loop over 1.2 times the tier", in_a_loop(entries * 6 / 5)),
        ("A loop over 2 times the tier", in_a_loop(2 * entries)),
        ("A loop over 5 times the tier", in_a_loop(5 * entries)),
    ]
}

fn setup(capacity: u64) -> Setup {
    let database = Database::with_rows(Size::SMALL, u64::MAX);
    Setup {
        capacity,
        ..Setup::new(NO_REDIS, database)
    }
}

async fn replay<C: Contender>(capacity: u64, trace: &[u64]) -> f64 {
    let setup = setup(capacity);
    let (cache, ids) = (C::connect(&setup).await, trace.to_vec());
    // On a worker, where a load's task runs with no change of thread.
    let reads = tokio::spawn(async move {
        for id in ids {
            cache.get(&key_of(id)).await.unwrap();
        }
    });
    reads.await.unwrap();
    1.0 - setup.database.take_queries() as f64 / trace.len() as f64
}

/// Bélády's rule: evict the entry whose next read is furthest away.
fn best_possible(entries: usize, trace: &[u64]) -> f64 {
    let (mut next_reads, mut later) = (vec![None; trace.len()], HashMap::new());
    for (read, id) in trace.iter().enumerate().rev() {
        next_reads[read] = later.insert(id, read);
    }
    // Each entry is known by the read that it waits for.
    let (mut held, mut hits) = (BTreeSet::new(), 0);
    for (read, next_read) in next_reads.into_iter().enumerate() {
        hits += usize::from(held.remove(&read));
        held.extend(next_read);
        if held.len() > entries {
            held.pop_last();
        }
    }
    hits as f64 / trace.len() as f64
}

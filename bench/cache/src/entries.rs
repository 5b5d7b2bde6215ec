//! Local tiers with very many entries, without Redis. Each has a new process.

use harness::usage::resident_bytes;
use harness::{Row, Sheet, Target, Unit};
use testkit::{Child, Role};

use crate::contenders::*;
use crate::crowd::read_each;
use crate::database::Database;
use crate::entrant::Entrant;
use crate::fleet;
use crate::keys::key_of;
use crate::memory::warm_up;
use crate::product::Size;
use crate::stopwatch::{BARE_MAP, bare_map};

pub const ROLE: &str = "entries";

pub async fn round(sheet: &mut Sheet) {
    for entries in [1_000_000, 10_000_000] {
        for_each!([Seawall, MokaAlone], measure(sheet, entries));
        let seconds = bare_map((0..entries).map(key_of), &any_of(entries), 1);
        hit(sheet, entries).record_limit(BARE_MAP, seconds);
    }
}

pub async fn play(role: Role) {
    for_named!(role.arg(0), [Seawall, MokaAlone], hold(role));
}

/// The resident memory that each of 100,000 entries takes, with its key and value.
pub async fn bytes_an_entry<C: Contender>(size: Size) -> f64 {
    let [.., bytes] = figures::<C>(size, 100_000).await;
    bytes
}

async fn measure<C: Contender>(sheet: &mut Sheet, entries: u64) {
    let [seconds, rate, slowest, bytes] = figures::<C>(Size::TINY, entries).await;
    hit(sheet, entries).record(C::NAME, seconds);
    let as_moka = Target::Times(1.0);
    for (label, unit, target, value) in [
        ("… loads while filling", Unit::PerSecond, as_moka, rate),
        ("… the slowest of them", Unit::Seconds, as_moka, slowest),
        (
            "… memory an entry, with its key and value",
            Unit::Bytes,
            Target::None,
            bytes,
        ),
    ] {
        sheet.row(label, unit, target).record(C::NAME, value);
    }
}

fn hit(sheet: &mut Sheet, entries: u64) -> &mut Row {
    let label = format!("Local hit, any of {}M entries", entries / 1_000_000);
    sheet.row(&label, Unit::Seconds, Target::None)
}

async fn figures<C: Contender>(size: Size, entries: u64) -> [f64; 4] {
    let args = [C::NAME, &size.0.to_string(), &entries.to_string()];
    fleet::numbers(&mut Child::spawn_program(ROLE, &args)).await
}

async fn hold<C: Contender>(role: Role) {
    let (size, entries) = (
        Size(role.arg(1).parse().unwrap()),
        role.arg(2).parse().unwrap(),
    );
    let mut setup = Setup::new(NO_REDIS, Database::with_rows(size, entries));
    setup.capacity = 1000 * entries;
    warm_up::<C>().await;
    let before = resident_bytes();
    let mut cache = C::connect(&setup).await;
    let (seconds, slowest) = read_each(&cache, 0..entries, 1).await;
    let bytes = (resident_bytes() - before) / entries as f64;

    let hit = cache.hit(&any_of(entries), 1).await;
    assert_eq!(
        setup.database.take_queries(),
        entries,
        "{} lost entries",
        C::NAME
    );
    fleet::say(&role, [hit, entries as f64 / seconds, slowest, bytes]);
    // Freeing them all would take seconds.
    std::process::exit(0);
}

fn any_of(entries: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    Vec::from_iter((0..1 << 20).map(|_| key_of(random.u64(..entries))))
}

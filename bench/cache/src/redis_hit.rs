//! Reads that miss the local tier: first of keys that Redis lacks too, then of those it has.

use harness::{Link, Row, SEAWALL, Sheet, Target, Unit, bare};
use testkit::Redis;

use crate::contenders::*;
use crate::database::Database;
use crate::entrant::Entrant;
use crate::foreign::{Redisson, Rueidisaside};
use crate::keys::{Keys, USUAL_BYTES};
use crate::product::Size;

/// Each is a new client. Filling Redis takes longer than they do.
const READERS: usize = 3;
/// Larger batches gain a bare client nothing.
const MOST_IN_A_BARE_BATCH: usize = 1000;

#[derive(Clone, Copy)]
struct Scene {
    size: Size,
    keys: u64,
    key_bytes: usize,
    tasks: usize,
    link_millis: Option<u64>,
    target: Target,
    shows_misses: bool,
}

const USUAL: Scene = Scene {
    size: Size::SMALL,
    keys: 20_000,
    key_bytes: USUAL_BYTES,
    tasks: 64,
    link_millis: None,
    target: Target::Times(1.2),
    shows_misses: true,
};

pub async fn usual(sheet: &mut Sheet) {
    for (size, keys, times) in [(Size::SMALL, 40_000, 2.0), (Size::LARGE, 3000, 1.2)] {
        let target = Target::Times(times);
        let scene = Scene {
            size,
            keys,
            target,
            ..USUAL
        };
        scene
            .play(sheet, &format!("values of {}", size.label()))
            .await;
    }
}

pub async fn values(sheet: &mut Sheet) {
    for (size, keys, tasks) in [
        (Size::TINY, 20_000, 64),
        (Size(2000), 10_000, 64),
        (Size(500_000), 128, 8),
        (Size::HUGE, 16, 8),
    ] {
        let scene = Scene {
            size,
            keys,
            tasks,
            ..USUAL
        };
        scene
            .play(sheet, &format!("values of {}", size.label()))
            .await;
    }
}

pub async fn long_keys(sheet: &mut Sheet) {
    for (key_bytes, keys) in [(200, 20_000), (2000, 10_000)] {
        let scene = Scene {
            key_bytes,
            keys,
            ..USUAL
        };
        let bytes = Unit::Bytes.write(key_bytes as f64);
        scene.play(sheet, &format!("keys of {bytes}")).await;
    }
}

pub async fn callers(sheet: &mut Sheet) {
    for (tasks, keys) in [(1, 2000), (10_000, 50_000), (100_000, 100_000)] {
        // Past its queue's limit Seawall refuses loads, as it should. The cold start has such rows.
        let shows_misses = tasks == 1;
        let scene = Scene {
            tasks,
            keys,
            shows_misses,
            ..USUAL
        };
        scene.play(sheet, "values of 200 B").await;
    }
}

pub async fn over_a_link(sheet: &mut Sheet) {
    for (millis, tasks, keys) in [(1, 1, 100), (1, 64, 6400), (10, 64, 1280)] {
        let link_millis = Some(millis);
        let scene = Scene {
            link_millis,
            tasks,
            keys,
            ..USUAL
        };
        scene.play(sheet, &format!("a link of {millis} ms")).await;
    }
}

impl Scene {
    async fn play(&self, sheet: &mut Sheet, what: &str) {
        let tasks = Unit::Count.write(self.tasks as f64);
        let label = &format!("{what}, {tasks} at once");
        for_each!(
            [
                Seawall,
                Moka,
                AmalgamWithoutLock,
                MultiTier,
                Redisson,
                Rueidisaside
            ],
            measure(sheet, self, label)
        );

        let redis = Redis::start();
        let link = Link::new(&redis, self.link_millis);
        let batch = self.tasks.min(MOST_IN_A_BARE_BATCH);
        let keys = Vec::from_iter(Keys::new(0..batch as u64, self.key_bytes).iter());
        let value = self.size.sample_json();
        let (mut get, mut set) = (vec!["MGET"], vec!["MSET"]);
        for key in &keys {
            get.push(key);
            set.extend([key.as_str(), &value]);
        }
        let miss = bare::round_trip(link.port) + bare::exchange(link.port, &[set]);
        let hit = bare::exchange(link.port, &[get]);
        self.hits(sheet, label)
            .record_limit("undecoded `MGET`s", batch as f64 / hit);
        if let Some(row) = self.misses(sheet, label) {
            row.record_limit("a round trip and an `MSET`", batch as f64 / miss);
        }
    }

    fn hits<'a>(&self, sheet: &'a mut Sheet, label: &str) -> &'a mut Row {
        sheet.row(
            &format!("Redis hits, {label}"),
            Unit::PerSecond,
            self.target,
        )
    }

    fn misses<'a>(&self, sheet: &'a mut Sheet, label: &str) -> Option<&'a mut Row> {
        self.shows_misses.then(|| {
            sheet.row(
                &format!("Misses, {label}"),
                Unit::PerSecond,
                Target::Times(1.0),
            )
        })
    }
}

async fn measure<E: Entrant>(sheet: &mut Sheet, scene: &Scene, label: &str) {
    let redis = Redis::start();
    let link = Link::new(&redis, scene.link_millis);
    let setup = Setup::new(&link.url, Database::instant(scene.size));
    let keys = Keys::new(0..scene.keys, scene.key_bytes);

    let (misses, _) = rate::<E>(&setup, &keys, scene.tasks.min(USUAL.tasks)).await;
    for _ in 0..READERS {
        let (hits, loads) = rate::<E>(&setup, &keys, scene.tasks).await;
        if loads == 0 {
            scene.hits(sheet, label).record(E::NAME, hits);
        } else {
            assert_ne!(E::NAME, SEAWALL, "{loads} loads in: {label}");
            eprintln!(
                "{} gave up on Redis {loads} times, and is left out: {label}",
                E::NAME
            );
        }
    }
    if let Some(row) = scene.misses(sheet, label) {
        row.record(E::NAME, misses);
    }
}

/// The reads a second of a new client that reads each key once, and its loads.
pub async fn rate<E: Entrant>(setup: &Setup, keys: &Keys, tasks: usize) -> (f64, u64) {
    let mut cache = E::enter(setup).await;
    let (seconds, loads) = cache.read(setup, keys, tasks).await;
    cache.leave().await;
    (keys.ids.clone().count() as f64 / seconds, loads)
}

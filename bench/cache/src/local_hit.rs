//! Reads that the local tier answers, with Redis connected.

use std::hint::black_box;

use harness::{Row, SEAWALL, Sheet, Target, Unit, Zipf};
use testkit::Redis;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::entrant::Entrant;
use crate::foreign::{Caffeine, Redisson, Rueidisaside};
use crate::keys::{Keys, key_of};
use crate::product::Size;
use crate::stopwatch::{BARE_MAP, bare_map};

const ZIPF_KEYS: u64 = 100_000;
const ZIPF_READS: usize = 1 << 20;

struct Scene {
    label: String,
    size: Size,
    held: Keys,
    reads: Vec<String>,
    threads: &'static [usize],
    target: Target,
}

pub async fn one_key(sheet: &mut Sheet) {
    let scene = Scene::of_one_key("one key".into(), (0..1).into(), Size::SMALL);
    let (threads, target) = (&[1, 2], Target::Times(1.0));
    Scene {
        threads,
        target,
        ..scene
    }
    .play(sheet)
    .await;
    for_each!(
        [Seawall, Moka, Amalgam, MultiTier],
        count_allocations(sheet)
    );
}

pub async fn zipf(sheet: &mut Sheet) {
    let reads = Zipf::new(ZIPF_KEYS, 1.0, 1).take(ZIPF_READS);
    let scene = Scene {
        label: "Zipf over 100,000 keys".into(),
        size: Size::SMALL,
        held: (0..ZIPF_KEYS).into(),
        reads: reads.map(key_of).collect(),
        threads: &[1, 2],
        target: Target::Times(1.0),
    };
    scene.play(sheet).await;
}

pub async fn values(sheet: &mut Sheet) {
    for size in [Size::TINY, Size::LARGE, Size::HUGE] {
        let scene = Scene::of_one_key(format!("a value of {}", size.label()), (0..1).into(), size);
        scene.play(sheet).await;
    }
}

pub async fn long_keys(sheet: &mut Sheet) {
    for bytes in [200, 2000] {
        let label = format!("a key of {}", Unit::Bytes.write(bytes as f64));
        let scene = Scene::of_one_key(label, Keys::new(0..1, bytes), Size::SMALL);
        scene.play(sheet).await;
    }
}

/// What it costs a hit that reads are sampled for the hot keys.
pub async fn sampling(sheet: &mut Sheet) {
    for (threads, label) in [(1, "Local hit, with hot keys sampled"), (2, "… 2 threads")] {
        let hit = async |samples_keys| {
            let redis = Redis::start();
            let mut setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));
            setup.samples_keys = samples_keys;
            let mut cache = Seawall::connect(&setup).await;
            fill(&cache, 0..1).await;
            cache.hit(&[key_of(0)], threads).await
        };
        let row = sheet.row(label, Unit::Seconds, Target::OfLimit(1.0 / 1.1));
        row.record(SEAWALL, hit(true).await);
        row.record_limit("with `private_keys`", hit(false).await);
    }
}

impl Scene {
    fn of_one_key(label: String, held: Keys, size: Size) -> Self {
        Self {
            label,
            size,
            reads: held.iter().collect(),
            held,
            threads: &[1],
            target: Target::None,
        }
    }

    async fn play(&self, sheet: &mut Sheet) {
        for_each!(
            [
                Seawall,
                Moka,
                AmalgamWithoutLock,
                MultiTier,
                Caffeine,
                Redisson,
                Rueidisaside
            ],
            measure(sheet, self)
        );
        for &threads in self.threads {
            let seconds = bare_map(self.held.iter(), &self.reads, threads);
            self.row(sheet, threads).record_limit(BARE_MAP, seconds);
        }
        if self.threads.len() > 1 {
            for_each!([SeawallView], measure_view(sheet, self));
        }
    }

    /// The row for `view`, where Caffeine has the figure of its ordinary hit.
    fn view_row<'a>(&self, sheet: &'a mut Sheet, threads: usize) -> &'a mut Row {
        let label = format!("Local hit by `view`, {}", self.label);
        let label = if threads == 1 {
            label
        } else {
            format!("{label}, {threads} threads")
        };
        sheet.row(&label, Unit::Seconds, Target::Times(2.0))
    }

    fn row<'a>(&self, sheet: &'a mut Sheet, threads: usize) -> &'a mut Row {
        let label = match threads {
            1 => format!("Local hit, {}", self.label),
            _ => format!("Local hit, {}, {threads} threads", self.label),
        };
        let target = if threads == 1 {
            self.target
        } else {
            Target::None
        };
        sheet.row(&label, Unit::Seconds, target)
    }
}

async fn measure<E: Entrant>(sheet: &mut Sheet, scene: &Scene) {
    let redis = Redis::start();
    let setup = Setup::new(&redis.url(), Database::instant(scene.size));
    let mut cache = E::enter(&setup).await;
    // Twice, since rueidisaside holds a value from its second read.
    for _ in 0..2 {
        cache.read(&setup, &scene.held, 64).await;
    }
    let gets = || {
        ["GET", "MGET", "HGET"]
            .map(|command| redis.calls(command))
            .iter()
            .sum::<u64>()
    };
    let before = gets();
    for &threads in scene.threads {
        let seconds = cache.hit(&scene.reads, threads).await;
        scene.row(sheet, threads).record(E::NAME, seconds);
        if E::NAME == Caffeine::NAME && scene.threads.len() > 1 {
            scene.view_row(sheet, threads).record(E::NAME, seconds);
        }
    }
    let strays = gets() - before;
    assert!(strays < 1000, "{} asked Redis {strays} times", E::NAME);
    cache.leave().await;
}

async fn measure_view<C: Contender>(sheet: &mut Sheet, scene: &Scene) {
    let redis = Redis::start();
    let mut cache = C::connect(&Setup::new(&redis.url(), Database::instant(scene.size))).await;
    fill(&cache, scene.held.clone()).await;
    for &threads in scene.threads {
        let seconds = cache.hit(&scene.reads, threads).await;
        scene.view_row(sheet, threads).record(C::NAME, seconds);
    }
}

async fn count_allocations<C: Contender>(sheet: &mut Sheet) {
    let redis = Redis::start();
    let cache = C::connect(&Setup::new(&redis.url(), Database::instant(Size::SMALL))).await;
    let key = key_of(0);
    let hits = |count: usize| {
        Handle::current().block_on(async {
            for _ in 0..count {
                assert!(matches!(cache.get(black_box(&key)).await, Ok(Some(_))));
            }
        });
    };
    let counted = block_in_place(|| {
        // A thread's first call sets up its thread-locals.
        hits(1000);
        // `block_on` allocates once itself.
        let allocations = |count| allocation_counter::measure(|| hits(count)).count_total;
        allocations(1000) - allocations(0)
    });
    let row = sheet.row("… allocations a hit", Unit::Count, Target::AtMost(0.0));
    row.record(C::NAME, counted as f64 / 1000.0);
}

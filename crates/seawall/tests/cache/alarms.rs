//! Each alarm rings under the attacks of `seawall drill`, and none in ordinary traffic.
//!
//! Most of these run on a paused clock, so that each round of traffic is one second to the monitor.

use std::ops::Range;

use futures_util::future::join_all;
use seawall::{Alarm, AlarmKind, Attack, Gate, Locks, Seawall};
use testkit::{eventually, in_time};
use tokio::time::sleep;

use crate::fleet::*;
use crate::gates::{until_shut, whitelist};

const UNKNOWN: Range<u64> = 1 << 40..1 << 48;

struct Scene {
    fleet: Fleet,
    wall: Seawall,
    cache: Rows,
    random: fastrand::Rng,
}

impl Scene {
    async fn new(set: impl FnOnce(Settings) -> Settings) -> Self {
        let fleet = Fleet::memory();
        fleet.db.fill(0..100_000);
        let wall = fleet.wall().await;
        let cache = fleet.build_batched(set(wall.cache("rows")));
        // Half a round out of step with the monitor.
        sleep(ms(500)).await;
        let random = fastrand::Rng::with_seed(11);
        Self {
            fleet,
            wall,
            cache,
            random,
        }
    }

    /// Seconds of 1,000 reads, by ten callers.
    async fn traffic(&mut self, seconds: usize, pick: impl Fn(&mut fastrand::Rng) -> u64) {
        for _ in 0..seconds {
            let second = sleep(ms(1000));
            for _ in 0..100 {
                let ids: Vec<u64> = (0..10).map(|_| pick(&mut self.random)).collect();
                self.cache.get_many(ids).await;
            }
            second.await;
        }
    }

    fn alarms(&self) -> Vec<(AlarmKind, Attack)> {
        let alarms = self.wall.snapshot().alarms.into_iter();
        alarms.map(|a| (a.kind, a.looks_like.unwrap())).collect()
    }

    fn sample_keys(&self) -> Vec<u64> {
        let alarms = self.wall.snapshot().alarms.into_iter();
        let keys = alarms.flat_map(|alarm| alarm.sample_keys);
        keys.map(|key| key.parse().unwrap()).collect()
    }

    async fn penetration(&mut self) {
        self.traffic(3, |random| random.u64(..100)).await;
        let nine_in_ten = |random: &mut fastrand::Rng| match random.u8(..10) {
            0 => random.u64(..100),
            _ => random.u64(UNKNOWN),
        };
        self.traffic(3, nine_in_ten).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_and_steady_traffic_are_silent() {
    let skewed = |random: &mut fastrand::Rng| 100_000_f64.powf(random.f64()) as u64;
    let mostly_unknown = |random: &mut fastrand::Rng| random.u64(99_900..101_000);
    let never_again = |random: &mut fastrand::Rng| random.u64(..);
    for pick in [skewed, mostly_unknown, never_again] {
        let mut scene = Scene::new(|c| c.local_capacity(1 << 20)).await;
        scene.traffic(15, pick).await;
        sleep(ms(120_000)).await;
        scene.traffic(2, pick).await;
        assert_eq!(scene.alarms(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn penetration_rings_once_with_its_keys() {
    let mut scene = Scene::new(|c| c).await;
    let mut stream = scene.wall.alarms();
    scene.penetration().await;

    let kinds = [AlarmKind::UnknownKeyFlood, AlarmKind::HitRateFall];
    assert_eq!(
        scene.alarms(),
        kinds.map(|kind| (kind, Attack::Penetration))
    );
    let keys = scene.sample_keys();
    assert!(keys.len() == 10 && keys.iter().all(|key| UNKNOWN.contains(key)));

    let first = stream.recv().await.unwrap().to_string();
    assert!(
        first.starts_with("rows: reads of unknown keys rose from 0% to "),
        "{first}"
    );
    assert!(
        first.contains("looks like penetration; for example [\""),
        "{first}"
    );
    stream.recv().await.unwrap();
    scene.wall.shutdown().await.unwrap();
    assert!(stream.recv().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_the_gate_stops_still_rings() {
    let small = Gate::predicate(|id| *id < UNKNOWN.start);
    let mut scene = Scene::new(|c| c.gate(small)).await;
    scene.penetration().await;
    assert_eq!(
        scene.alarms(),
        [(AlarmKind::UnknownKeyFlood, Attack::Penetration)]
    );
}

#[tokio::test(start_paused = true)]
async fn private_keys_are_in_no_alarm_and_no_snapshot() {
    let mut scene = Scene::new(Settings::private_keys).await;
    scene.penetration().await;
    assert_eq!((scene.alarms().len(), scene.sample_keys()), (2, vec![]));
    let cache = &scene.wall.snapshot().caches[0];
    assert!(cache.most_read.is_empty() && cache.most_missed.is_empty());
}

#[tokio::test(start_paused = true)]
async fn callers_piling_up_on_one_key_look_like_breakdown() {
    let mut scene = Scene::new(|c| c).await;
    scene.traffic(3, |_| 7).await;
    scene.fleet.db.state().latency = ms(200);
    scene.cache.invalidate(&7).await.unwrap();
    join_all((0..1000).map(|_| get(&scene.cache, 7))).await;
    sleep(ms(1000)).await;

    assert_eq!(
        scene.alarms(),
        [(AlarmKind::HitRateFall, Attack::Breakdown)]
    );
    assert_eq!(scene.sample_keys(), [7]);
}

#[tokio::test(start_paused = true)]
async fn keys_that_expire_together_look_like_an_avalanche() {
    let mut scene = Scene::new(|c| c.ttl(ms(3000)).jitter(0.0)).await;
    scene.cache.warm(0..3000).await;
    scene.traffic(2, |random| random.u64(..3000)).await;
    // Entries age by the real clock.
    std::thread::sleep(ms(3000));
    scene.traffic(1, |random| random.u64(..3000)).await;

    let kinds = [AlarmKind::MassExpiry, AlarmKind::HitRateFall];
    assert_eq!(scene.alarms(), kinds.map(|kind| (kind, Attack::Avalanche)));
    assert_eq!(scene.sample_keys().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_rings() {
    let scene = Scene::new(|c| c).await;
    scene.fleet.db.state().is_down = true;
    for id in 0..20 {
        assert!(try_get(&scene.cache, id).await.is_err());
    }
    sleep(ms(1000)).await;
    assert_eq!(
        scene.alarms(),
        [(AlarmKind::BreakerOpen, Attack::Avalanche)]
    );
    assert_eq!(scene.sample_keys().len(), 5);
    sleep(ms(61_000)).await;
    assert_eq!(scene.alarms().len(), 2);
}

async fn next_alarm(wall: &Seawall, cause: impl Future) -> Alarm {
    let mut alarms = wall.alarms();
    cause.await;
    in_time("an alarm", alarms.recv()).await.unwrap()
}

#[tokio::test]
async fn a_bypassed_gate_rings() {
    let fleet = Fleet::memory();
    let wall = fleet.wall().await;
    let cache = fleet.build(wall.cache("rows").gate(whitelist(&fleet)));
    until_shut(&cache).await;
    fleet.db.fill([1]);

    let check = eventually("the check", async || get(&cache, 1).await.is_some());
    let alarm = next_alarm(&wall, check).await;
    assert_eq!(alarm.kind, AlarmKind::GateBypassed);
    assert_eq!(alarm.sample_keys, ["1"]);
}

#[tokio::test]
async fn a_lost_lock_rings() {
    let wall = Fleet::memory().wall().await;
    let locks = Locks::builder().lease(ms(1000));
    let locks = locks.connect("memory://").await.unwrap();
    wall.watch_locks("jobs", &locks).unwrap();
    let _guard = locks.mutex("nightly").lock().await.unwrap();

    let alarm = next_alarm(&wall, locks.force_unlock("nightly")).await;
    assert_eq!((alarm.kind, &*alarm.subject), (AlarmKind::LockLost, "jobs"));
    assert_eq!(alarm.sample_keys, ["nightly"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_rings() {
    let mut fleet = Fleet::start();
    let wall = fleet.wall().await;
    let cache = fleet.build(wall.cache("rows"));
    hold(&cache, 1).await;

    let alarm = next_alarm(&wall, async { fleet.redis_mut().stop() }).await;
    assert_eq!(alarm.kind, AlarmKind::RedisAway);
    assert!(cache.invalidate(&1).await.is_err());
    let snapshot = wall.snapshot();
    assert_eq!(snapshot.footing, seawall::Footing::CutOff);
    assert_eq!(snapshot.writer.deferred, 1);
}

//! Four processes with 250 callers each want one cold key at the same moment.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use harness::{Sheet, Target, Unit};
use testkit::{Redis, Role};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::contenders::*;
use crate::database::{Database, key_of};
use crate::fleet;

pub const ROLE: &str = "stampede";
const KEYS: usize = 5;
/// Time for every process to hear of a stampede and line up its callers.
const NOTICE: Duration = Duration::from_millis(30);

pub async fn round(sheet: &mut Sheet) {
    for_each!(
        [Seawall, Moka, Amalgam, AmalgamWithoutLock, MultiTier],
        measure(sheet)
    );
}

pub async fn play(role: Role) {
    for_named!(
        role.arg(0),
        [Seawall, Moka, Amalgam, AmalgamWithoutLock, MultiTier],
        call(role)
    );
}

async fn measure<C: Contender>(sheet: &mut Sheet) {
    let redis = Redis::start();
    let mut fleet = fleet::start::<C>(ROLE, &redis.url(), 4).await;
    for _ in 0..KEYS {
        let start = (wall_clock() + NOTICE).as_secs_f64();
        let loads = fleet::ask(&mut fleet, &start.to_string()).await;
        let waits = fleet::listen(&mut fleet).await;

        let label = "4 processes × 250 callers, one cold key: loads";
        let row = sheet.row(label, Unit::Count, Target::AtMost(1.0));
        row.record(C::NAME, loads.iter().sum());
        let target = Target::TimesOf(Moka::NAME, 1.0 / 1.2);
        let row = sheet.row("  last caller returns after", Unit::Seconds, target);
        row.record(C::NAME, waits.into_iter().fold(0.0, f64::max));
    }
}

async fn call<C: Contender>(mut role: Role) {
    let database = Database::slow();
    let cache = C::connect(&Setup::new(role.arg(1), database)).await;
    role.say("ready");
    for id in 0.. {
        let start = Duration::from_secs_f64(role.hear().await.parse().unwrap());
        let alarm = Instant::now() + start.saturating_sub(wall_clock());
        let mut callers = JoinSet::new();
        for _ in 0..250 {
            let (cache, key) = (cache.clone(), key_of(id));
            callers.spawn(async move {
                sleep_until(alarm).await;
                cache.get(&key).await.unwrap();
                wall_clock() - start
            });
        }
        let last = callers.join_all().await.into_iter().max().unwrap();
        role.say(database.take_queries().to_string());
        role.say(last.as_secs_f64().to_string());
    }
}

/// The one clock that the processes share.
fn wall_clock() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

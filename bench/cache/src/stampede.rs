//! Four processes with many callers each want one cold key at the same moment.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use harness::{Row, Sheet, Target, Unit};
use testkit::{Redis, Role};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::contenders::*;
use crate::database::Database;
use crate::fleet;
use crate::keys::key_of;

pub const ROLE: &str = "stampede";
const KEYS: usize = 5;
/// Time for every process to hear of a stampede, and to line up each caller.
const NOTICE: Duration = Duration::from_millis(30);
const NOTICE_A_CALLER: Duration = Duration::from_micros(20);

pub async fn round(sheet: &mut Sheet) {
    for callers in [250, 2500, 25_000] {
        for_each!(
            [Seawall, Moka, AmalgamWithoutLock, MultiTier],
            measure(sheet, callers)
        );
        if callers == 250 {
            // It needs a second even for so few.
            for_each!([Amalgam], measure(sheet, callers));
        }
        let seconds = Database::slow().time_a_query().await;
        last_return(sheet).record_limit("one query", seconds);
    }
}

pub async fn play(role: Role) {
    for_named!(
        role.arg(0),
        [Seawall, Moka, Amalgam, AmalgamWithoutLock, MultiTier],
        call(role)
    );
}

fn last_return(sheet: &mut Sheet) -> &mut Row {
    let target = Target::TimesOf(Moka::NAME, 1.0 / 1.2);
    sheet.row("… the last caller returns after", Unit::Seconds, target)
}

async fn measure<C: Contender>(sheet: &mut Sheet, callers: u32) {
    let redis = Redis::start();
    let mut fleet = fleet::start::<C>(ROLE, &redis.url(), 4).await;
    for _ in 0..KEYS {
        let start = (wall_clock() + NOTICE + NOTICE_A_CALLER * callers).as_secs_f64();
        let loads = fleet::ask(&mut fleet, &format!("{start} {callers}")).await;
        let waits = fleet::listen(&mut fleet).await;

        let label = &format!(
            "One cold key, {}k callers in 4 processes: loads",
            4 * callers / 1000
        );
        let row = sheet.row(label, Unit::Count, Target::AtMost(1.0));
        row.record(C::NAME, loads.iter().sum());
        last_return(sheet).record(C::NAME, waits.into_iter().fold(0.0, f64::max));
    }
}

async fn call<C: Contender>(mut role: Role) {
    let database = Database::slow();
    let cache = C::connect(&Setup::new(role.arg(1), database)).await;
    role.say("ready");
    for id in 0..=u64::MAX {
        let order = role.hear().await;
        let (start, count) = order.split_once(' ').unwrap();
        let start = Duration::from_secs_f64(start.parse().unwrap());
        let alarm = Instant::now() + start.saturating_sub(wall_clock());
        let mut callers = JoinSet::new();
        for _ in 0..count.parse().unwrap() {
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

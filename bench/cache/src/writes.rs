//! Traffic with many writes: four members in this process read and invalidate 10,000 keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use harness::{Row, Sheet, Target, Unit, Zipf, bare};
use testkit::Redis;
use tokio::task::JoinSet;

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::keys::key_of;
use crate::product::Size;

const KEYS: u64 = 10_000;
const SPAN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Mix {
    /// One call in this many is a write.
    one_in: usize,
    tasks: usize,
}

pub async fn round(sheet: &mut Sheet) {
    let keys: Arc<[String]> = Zipf::new(KEYS, 1.0, 1).take(1 << 18).map(key_of).collect();
    for (one_in, tasks) in [(10, 64), (2, 64), (2, 640)] {
        let mix = Mix { one_in, tasks };
        for_each!([Seawall, AmalgamWithoutLock], measure(sheet, mix, &keys));

        let deletions = Vec::from_iter(keys[..tasks].iter().map(|key| vec!["DEL", key]));
        let seconds = bare::exchange(Redis::start().port(), &deletions);
        mix.row(sheet)
            .record_limit("the `DEL`s alone", (tasks * one_in) as f64 / seconds);
    }
}

impl Mix {
    fn row(self, sheet: &mut Sheet) -> &mut Row {
        let label = format!(
            "Calls, {}% of them writes, {} at once",
            100 / self.one_in,
            self.tasks
        );
        sheet.row(&label, Unit::PerSecond, Target::None)
    }
}

async fn measure<C: Invalidating>(sheet: &mut Sheet, mix: Mix, keys: &Arc<[String]>) {
    let redis = Redis::start();
    let setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));
    let mut members = Vec::new();
    for _ in 0..4 {
        let member = C::connect(&setup).await;
        fill(&member, 0..KEYS).await;
        members.push(member);
    }
    // On a new Redis, Seawall's first write waits for processes that it may not know of.
    members[0].invalidate(&keys[0]).await;

    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for member in members.iter().cycle().take(mix.tasks) {
        let (member, keys) = (member.clone(), keys.clone());
        tasks.spawn(async move {
            let mut calls = 0;
            while began.elapsed() < SPAN {
                let key = &keys[fastrand::usize(..keys.len())];
                match fastrand::usize(..mix.one_in) {
                    0 => member.invalidate(key).await,
                    _ => drop(member.get(key).await.unwrap()),
                }
                calls += 1;
            }
            calls
        });
    }
    let calls: u32 = tasks.join_all().await.into_iter().sum();
    mix.row(sheet)
        .record(C::NAME, f64::from(calls) / began.elapsed().as_secs_f64());
}

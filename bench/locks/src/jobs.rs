//! `once_per` and `lead` on each backend, one call at a time, with 100 names and with 1,000.

use std::time::{Duration, Instant};

use harness::{Sheet, Size, Target, Unit};
use seawall::Locks;
use testkit::{MariaDb, Postgres, Redis, ZooKeeper, without_restart_wait};

const NAMES: u32 = 100;
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

pub async fn round(sheet: &mut Sheet) {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let (zookeeper, postgres) = (ZooKeeper::start_durable(), Postgres::start_durable());
    let mariadb = MariaDb::start();
    mariadb.query("SET GLOBAL innodb_flush_log_at_trx_commit = 1");
    let file = format!("sqlite://{}/locks.db", directory.path().display());
    for (backend, url) in [
        ("Redis", without_restart_wait(&redis.url())),
        ("ZooKeeper", zookeeper.url()),
        ("PostgreSQL", postgres.url()),
        ("MariaDB", mariadb.url()),
        ("SQLite", file),
    ] {
        let locks = Locks::connect(&url).await.unwrap();
        for size in [Size::Usual, Size::Tenfold] {
            measure(sheet, backend, &locks, size).await;
        }
    }
}

async fn measure(sheet: &mut Sheet, backend: &str, locks: &Locks, size: Size) {
    let lock = async |name| {
        let guard = locks.mutex(name).lock().await.unwrap();
        guard.unlock().await.unwrap();
    };
    let run = async |name| {
        let guard = locks.once_per(name, YEAR).await.unwrap();
        guard.unwrap().unlock().await.unwrap();
    };
    let skip = async |name| assert!(locks.once_per(name, YEAR).await.unwrap().is_none());
    let lead = async |name| locks.lead(name, async |_| ()).await.unwrap();

    let (limit, title) = (
        seconds_a_call(size, lock).await,
        format!("{backend}: `once_per` that runs, and its unlock"),
    );
    for (label, seconds) in [
        (&*title, seconds_a_call(size, run).await),
        ("… that is skipped", seconds_a_call(size, skip).await),
        ("… `lead`, of no work", seconds_a_call(size, lead).await),
    ] {
        let row = sheet.row(label, Unit::Seconds, Target::None);
        row.record_at(size, seconds);
        if size == Size::Usual {
            row.record_limit("lock and unlock", limit);
        }
    }
}

async fn seconds_a_call(size: Size, call: impl AsyncFn(String)) -> f64 {
    let (names, began) = (NAMES * size as u32, Instant::now());
    for number in 0..names {
        call(format!("job-{number}-of-{names}")).await;
    }
    (began.elapsed() / names).as_secs_f64()
}

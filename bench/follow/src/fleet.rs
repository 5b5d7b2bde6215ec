//! A database, a Redis, a follower, and four processes that read through the cache.

use std::ops::Range;

use harness::{SEAWALL, programs};
use sqlx::PgPool;
use testkit::{Child, Postgres, Redis};

pub const DEBEZIUM: &str = "Debezium";
/// The readers watch the rows up to this one, and the next. The other rows begin at 1,000.
pub const PROBES: i64 = 500;
pub const ROWS: i64 = 300_000;

pub struct Fleet {
    pub follower: Child,
    pub follower_pid: u32,
    readers: Vec<Child>,
    pub db: PgPool,
    _servers: (Postgres, Redis),
}

impl Fleet {
    pub async fn start(contender: &str) -> Self {
        let (mut postgres, redis) = (Postgres::start(), Redis::start());
        postgres.query("ALTER SYSTEM SET wal_level = logical");
        postgres.restart();
        postgres.query(&format!(
            "CREATE TABLE products (id bigint PRIMARY KEY, version bigint NOT NULL);
             INSERT INTO products SELECT generate_series(0, {}), 0",
            1000 + ROWS
        ));
        let urls = [&*redis.url(), &postgres.url()];
        let mut follower = match contender {
            SEAWALL => Child::spawn_program("follower", &urls),
            _ => programs::java("DebeziumFollower", &[urls[0], &postgres.port().to_string()]),
        };
        let follower_pid = follower.next_line().await.unwrap().parse().unwrap();
        let mut readers = Vec::from([contender; 4].map(|role| Child::spawn_program(role, &urls)));
        for reader in &mut readers {
            reader.expect("ready").await;
        }
        Self {
            follower,
            follower_pid,
            readers,
            db: PgPool::connect(urls[1]).await.unwrap(),
            _servers: (postgres, redis),
        }
    }

    pub async fn update(&self, ids: Range<i64>) {
        let query =
            sqlx::query("UPDATE products SET version = version + 1 WHERE id >= $1 AND id < $2");
        query
            .bind(ids.start)
            .bind(ids.end)
            .execute(&self.db)
            .await
            .unwrap();
    }

    pub fn watch(&mut self, ids: Range<i64>) {
        for reader in &mut self.readers {
            reader.say(format!("{} {}", ids.start, ids.end));
        }
    }

    /// For each watched row, the time from which none of the readers got its old value.
    pub async fn seen_by_all(&mut self) -> Vec<f64> {
        let mut latest = Vec::new();
        for reader in &mut self.readers {
            let line = reader.next_line().await.unwrap();
            let times: Vec<f64> = line.split(' ').map(|time| time.parse().unwrap()).collect();
            latest.resize(times.len(), 0.0_f64);
            latest
                .iter_mut()
                .zip(times)
                .for_each(|(latest, time)| *latest = latest.max(time));
        }
        latest
    }
}

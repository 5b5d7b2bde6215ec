//! Finds out whether the processes of one database share one Redis.
//!
//! Their URLs prove nothing: one server can have many names, and `localhost` names many servers.
//! So each process writes a heartbeat to the database, and compares the processes that it finds
//! there with those that its Redis knows. A process that keeps reaching a Redis, and is unknown to
//! ours, has another one. Of the two, the one that reached its Redis later stops.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::bail;
use seawall::Seawall;
use tokio::time::{sleep, timeout};

use crate::database::{Database, Sql, Tables};
use crate::error::{Error, Result};
use crate::routes::RouteCache;

const INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL_AT_START: Duration = Duration::from_millis(25);
/// After this long without an answer, the process starts serving and goes on checking.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// A Redis that has lost its data knows every process again well within this time, and within
/// this many of that process's heartbeats.
const GRACE_PERIOD: Duration = Duration::from_secs(3);
const GRACE_HEARTBEATS: i64 = 3;
/// A process without a heartbeat for this long has ended, and its row is deleted.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RedisCheck {
    database: Database,
    wall: Seawall,
    routes: RouteCache,
    name: String,
    peers: HashMap<String, Peer>,
}

/// Another process of this database.
struct Peer {
    heartbeats: i64,
    /// When `heartbeats` was last seen to change.
    last_heartbeat: Instant,
    /// The time and its `heartbeats` when it went missing from our Redis.
    missing_since: Option<(Instant, i64)>,
    /// Whether our Redis has ever known it. If not, the cache has missed its changes.
    was_in_redis: bool,
}

struct Row {
    name: String,
    number: i64,
    heartbeats: i64,
    is_connected: bool,
}

enum Finding {
    NoConflict,
    Undecided,
    /// The name of an earlier process that has another Redis.
    Conflict(String),
}

impl RedisCheck {
    /// Fails if an earlier process has another Redis. It passes while Redis is away, as
    /// [`watch`](Self::watch) finds a conflict once Redis is back.
    pub async fn start(
        database: &Database,
        wall: &Seawall,
        routes: &RouteCache,
    ) -> anyhow::Result<Self> {
        let mut check = Self {
            database: database.clone(),
            wall: wall.clone(),
            routes: routes.clone(),
            name: wall.snapshot().process,
            peers: HashMap::new(),
        };
        let began = Instant::now();
        while began.elapsed() < START_TIMEOUT {
            match check.compare().await {
                // An error of the cache means that Redis has just gone away.
                Ok(Finding::NoConflict) | Err(Error::Cache(_)) => break,
                Err(error) => return Err(error.into()),
                Ok(Finding::Undecided) => sleep(INTERVAL_AT_START).await,
                Ok(Finding::Conflict(peer)) => {
                    // This process has changed nothing, so the others need not know of it.
                    check.delete_row(&check.name).await?;
                    bail!(conflict(&peer));
                }
            }
        }
        Ok(check)
    }

    /// Returns only on a conflict.
    pub async fn watch(&mut self) -> anyhow::Error {
        loop {
            sleep(INTERVAL).await;
            if let Ok(Finding::Conflict(peer)) = self.compare().await {
                return conflict(&peer);
            }
        }
    }

    /// Tells the next process to start that it need not wait for this one's heartbeats.
    pub async fn stop(self) {
        let _ = timeout(INTERVAL, self.write_heartbeat(false)).await;
    }

    async fn compare(&mut self) -> Result<Finding> {
        let Some(in_redis) = self.processes_in_redis().await else {
            self.write_heartbeat(false).await?;
            return Ok(Finding::NoConflict);
        };
        let is_connected = in_redis.contains(&self.name);
        let has_row = self.write_heartbeat(is_connected).await?;
        if !is_connected {
            return Ok(Finding::Undecided);
        }
        if !has_row {
            self.register(&in_redis).await?;
        }

        let rows = self.read_rows().await?;
        let own_row = rows.iter().find(|row| row.name == self.name);
        let own_number = own_row.map_or(i64::MAX, |row| row.number);
        (self.peers).retain(|name, _| rows.iter().any(|row| row.name == *name));
        let mut finding = Finding::NoConflict;
        for row in rows.into_iter().filter(|row| row.number != own_number) {
            let peer = self.peers.entry(row.name.clone()).or_insert_with(Peer::new);
            peer.observe(&row, in_redis.contains(&row.name));
            let is_earlier = row.number < own_number;
            if is_earlier && peer.has_another_redis() {
                return Ok(Finding::Conflict(row.name));
            }
            if is_earlier && peer.may_have_another_redis() {
                finding = Finding::Undecided;
            }
            if peer.last_heartbeat.elapsed() > HEARTBEAT_TIMEOUT {
                if !(is_earlier || peer.was_in_redis) {
                    self.routes.clear().await?;
                }
                self.delete_row(&row.name).await?;
            }
        }
        Ok(finding)
    }

    /// This includes the processes that ended in the last few minutes. `None` if Redis is away.
    async fn processes_in_redis(&mut self) -> Option<HashSet<String>> {
        let Ok(fleet) = self.wall.fleet().await else {
            (self.peers.values_mut()).for_each(|peer| peer.missing_since = None);
            return None;
        };
        let reports = fleet.processes.into_iter().chain(fleet.departed);
        let members = fleet.members.into_iter().map(|member| member.process);
        Some(
            reports
                .map(|report| report.process)
                .chain(members)
                .collect(),
        )
    }

    /// Gives this process the next number. If an earlier process is unknown to our Redis, then so
    /// may be its changes, and the cache is cleared first.
    async fn register(&self, in_redis: &HashSet<String>) -> Result<()> {
        let rows = self.read_rows().await?;
        if rows.iter().any(|row| !in_redis.contains(&row.name)) {
            self.routes.clear().await?;
        }
        let mut transaction = self.database.begin_writing(&[Tables::Links]).await?;
        let last = Sql::new("SELECT MAX(number) FROM link_processes");
        let (last,): (Option<i64>,) = last.one(&mut transaction).await?;
        Sql::new("INSERT INTO link_processes (name, number, heartbeats, is_connected) ")
            .push("VALUES (?,?,1,1)")
            .bind(&self.name)
            .bind(last.unwrap_or_default() + 1)
            .run(&mut transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Returns false if this process has no row.
    async fn write_heartbeat(&self, is_connected: bool) -> sqlx::Result<bool> {
        let write = Sql::new("UPDATE link_processes SET heartbeats = heartbeats + 1, ")
            .push("is_connected = ? WHERE name = ?")
            .bind(i64::from(is_connected))
            .bind(&self.name);
        Ok(write.run(&mut self.database.connection().await?).await? > 0)
    }

    async fn read_rows(&self) -> sqlx::Result<Vec<Row>> {
        let read = Sql::new("SELECT name, number, heartbeats, is_connected FROM link_processes");
        let rows: Vec<(_, _, _, i64)> = read.all(&mut self.database.connection().await?).await?;
        let row = |(name, number, heartbeats, is_connected)| Row {
            name,
            number,
            heartbeats,
            is_connected: is_connected != 0,
        };
        Ok(rows.into_iter().map(row).collect())
    }

    async fn delete_row(&self, name: &str) -> sqlx::Result<()> {
        let delete = Sql::new("DELETE FROM link_processes WHERE name = ?").bind(name);
        let connection = &mut self.database.connection().await?;
        delete.run(connection).await.map(drop)
    }
}

impl Peer {
    fn new() -> Self {
        Self {
            heartbeats: 0,
            last_heartbeat: Instant::now(),
            missing_since: None,
            was_in_redis: false,
        }
    }

    fn observe(&mut self, row: &Row, is_in_redis: bool) {
        let now = Instant::now();
        if row.heartbeats != self.heartbeats {
            (self.heartbeats, self.last_heartbeat) = (row.heartbeats, now);
        }
        self.was_in_redis |= is_in_redis;
        self.missing_since = match row.is_connected && !is_in_redis {
            true => self.missing_since.or(Some((now, row.heartbeats))),
            false => None,
        };
    }

    fn has_another_redis(&self) -> bool {
        self.missing_since.is_some_and(|(time, heartbeats)| {
            time.elapsed() >= GRACE_PERIOD && self.heartbeats >= heartbeats + GRACE_HEARTBEATS
        })
    }

    /// It is missing from our Redis, and nothing shows yet that it has ended.
    fn may_have_another_redis(&self) -> bool {
        self.missing_since.is_some() && self.last_heartbeat.elapsed() < GRACE_PERIOD
    }
}

fn conflict(peer: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "the process {peer} serves this database with a different Redis, so neither would hear of \
         the other's changes: give every process the same --redis URL"
    )
}

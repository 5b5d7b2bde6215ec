//! Reads the state of a fleet and its locks.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use seawall::{CacheSnapshot, Fleet, LockInfo, Locks, Seawall};
use serde_json::{Value, json};

use crate::lock::lock_json;
use crate::panel::{self, Panel};
use crate::server::Server;

/// Listing many locks keeps the server busy. The pause after a listing is this many times as long
/// as the listing took.
const LISTING_PAUSE_FACTOR: u32 = 20;
/// During that pause a screenful of locks is read again, so that no holder outlasts its lease there.
const RECHECKED_LOCKS: usize = 50;

type Listing = Result<Vec<LockInfo>, String>;

pub struct FleetPoller {
    wall: Seawall,
    locks: Result<Locks, String>,
    listing: Listing,
    next_listing: Instant,
}

pub struct FleetSnapshot {
    pub fleet: Fleet,
    pub caches: Vec<CacheSnapshot>,
    locks: Listing,
}

impl FleetPoller {
    pub async fn connect(server: &Server, locks_url: Option<&str>) -> Result<Self> {
        let wall = server.connect().await?;
        // This client takes no lock, so the eviction policy cannot harm it.
        let settings = Locks::builder()
            .namespace(server.namespace())
            .allow_eviction(true);
        let locks = match locks_url {
            Some(url) => Ok(settings.connect(url).await?),
            None => settings.connect(server.url()?).await,
        };
        Ok(Self {
            wall,
            locks: locks.map_err(|error| error.to_string()),
            listing: Ok(Vec::new()),
            next_listing: Instant::now(),
        })
    }

    pub async fn poll(&mut self) -> Result<FleetSnapshot> {
        let fleet = self.wall.fleet().await?;
        let began = Instant::now();
        if began >= self.next_listing {
            self.listing = match &self.locks {
                Ok(locks) => locks.list().await.map_err(|error| error.to_string()),
                Err(cause) => Err(cause.clone()),
            };
            self.next_listing = began + began.elapsed() * LISTING_PAUSE_FACTOR;
        } else if let (Ok(locks), Ok(listed)) = (&self.locks, &mut self.listing) {
            let shown = listed.iter().take(RECHECKED_LOCKS);
            match try_join_all(shown.map(|lock| locks.inspect(&lock.name))).await {
                Ok(current) => {
                    listed.splice(..current.len(), current);
                    listed.retain(|lock| !lock.is_free());
                }
                Err(error) => self.listing = Err(error.to_string()),
            }
        }
        Ok(FleetSnapshot {
            caches: fleet.caches(),
            fleet,
            locks: self.listing.clone(),
        })
    }
}

impl FleetSnapshot {
    /// Old figures are still of use when they cannot be refreshed, but leases run out meanwhile.
    pub fn forget_locks(&mut self) {
        self.locks = Err("unknown".into());
    }

    pub fn panels(&self) -> [Panel; 8] {
        [
            panel::caches(&self.caches),
            panel::most_read(&self.caches),
            panel::most_missed(&self.caches),
            panel::processes(&self.fleet),
            panel::origins(&self.fleet),
            panel::locks(&self.locks),
            panel::alarms(&self.fleet),
            panel::followers(&self.fleet),
        ]
    }

    pub fn to_json(&self) -> Value {
        let locks = self.locks.as_ref().ok();
        json!({
            "caches": self.caches,
            "processes": self.fleet.processes,
            "departed": self.fleet.departed,
            "members": self.fleet.members,
            "followers": self.fleet.followers,
            "locks": locks.map(|locks| Value::from_iter(locks.iter().map(lock_json))),
        })
    }
}

//! Finds out whether a cache exists, and which shape its keys have.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use seawall::{KeyShape, Seawall};
use tokio::time::{Instant, sleep};

use crate::server::Server;
use crate::text::printable;

/// A process that has just started, or whose Redis was just emptied, reports within this time.
const REPORT_WAIT: Duration = Duration::from_secs(2);
const MOST_LISTED: usize = 20;

/// The shape of a cache's keys, if the registry has the cache.
pub async fn registered_shape(wall: &Seawall, cache: &str) -> Result<Option<KeyShape>> {
    let mut known = wall.known_caches().await?.into_iter();
    let found = known.find(|known| known.name == cache);
    Ok(found.map(|known| known.key))
}

/// The shape of a cache's keys. If there is no such cache, the error names those that there are.
pub async fn shape(server: &Server, wall: &Seawall, cache: &str) -> Result<KeyShape> {
    if let Some(shape) = registered_shape(wall, cache).await? {
        return Ok(shape);
    }
    let deadline = Instant::now() + REPORT_WAIT;
    let others = loop {
        let is_last_try = Instant::now() >= deadline;
        let mut caches = caches(wall).await?;
        match caches.remove(cache) {
            Some(shape) => return Ok(shape),
            None if is_last_try => break caches,
            None => sleep(REPORT_WAIT / 10).await,
        }
    };

    let namespace = server.namespace();
    let mut message = format!("the namespace `{namespace}` has no cache `{cache}`");
    if !others.is_empty() {
        message += &format!("; it has {}", listed(others.into_keys().collect()));
    }
    let mut namespaces = server.namespaces_in_use().await.unwrap_or_default();
    namespaces.retain(|other| other != namespace);
    if !namespaces.is_empty() {
        let namespaces = listed(namespaces);
        message += &format!("; other namespaces in use, for --namespace: {namespaces}");
    }
    bail!(message)
}

/// Reports count too, because processes of 0.1.0 don't register, and a flush empties the registry.
async fn caches(wall: &Seawall) -> Result<BTreeMap<String, KeyShape>> {
    let (fleet, registered) = tokio::try_join!(wall.fleet(), wall.known_caches())?;
    let processes = fleet.processes.into_iter().chain(fleet.departed);
    let reported = processes.flat_map(|process| process.caches);
    let mut caches: BTreeMap<_, _> = reported.map(|c| (c.name, KeyShape::Unknown)).collect();
    caches.extend(registered.into_iter().map(|cache| (cache.name, cache.key)));
    Ok(caches)
}

fn listed(mut names: Vec<String>) -> String {
    if names.len() > MOST_LISTED {
        let more = names.split_off(MOST_LISTED).len();
        names.push(format!("and {more} more"));
    }
    printable(&names.join(", "))
}

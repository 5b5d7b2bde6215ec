//! The cache that redirects read.
//!
//! Its key is the slug alone, and its value has that slug's link on every domain. So one look-up,
//! with the text of the request, also settles the fall-back to the default domain.

use std::collections::HashMap;
use std::time::Duration;

use seawall::{BuildError, Cache, Gate, KeySink, Origin, Seawall};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use sqlx::AnyPool;

use crate::database::{CONNECTIONS_A_POOL, ROWS_A_STATEMENT, Sql};
use crate::time::Moment;

pub const CACHE_NAME: &str = "routes";
const VERSION: u32 = 1;
const TTL: Duration = Duration::from_secs(24 * 3600);
const ABSENT_TTL: Duration = Duration::from_secs(30 * 60);
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);
const SMALLEST_GATE: u64 = 100_000;
const SLUGS_A_SCAN_STEP: i64 = 10_000;

pub type RouteCache = Cache<String, Routes>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Routes(SmallVec<[Route; 1]>);

/// What a redirect needs to know of a link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Route {
    pub id: i64,
    /// `None` while the link is disabled.
    pub target: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    domain: Box<str>,
    pub group: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Moment>,
}

impl Routes {
    /// The link on `host`, or else the one on the default domain.
    pub fn on(&self, host: &str) -> Option<&Route> {
        let on = |host: &str| (self.0.iter()).find(|route| route.domain.eq_ignore_ascii_case(host));
        on(host).or_else(|| on(""))
    }

    fn time_left(&self) -> Option<Duration> {
        let routes = self.0.iter();
        let first_expiry = routes.filter_map(|route| route.expires_at?.time_left());
        first_expiry.min().filter(|left| *left < TTL)
    }
}

/// `links` is about how many there are, and `capacity` the size of the local tier in bytes.
pub fn cache(
    wall: &Seawall,
    pool: AnyPool,
    links: u64,
    capacity: usize,
) -> Result<RouteCache, BuildError> {
    let scanned = pool.clone();
    let gate = Gate::bloom(SMALLEST_GATE.max(2 * links), move |sink| {
        scan(scanned.clone(), sink)
    });
    // One connection is left for the gate's scan.
    let origin = Origin::new("links").max_concurrent(CONNECTIONS_A_POOL as usize - 1);
    wall.cache(CACHE_NAME)
        .version(VERSION)
        .ttl(TTL)
        .ttl_for(|_, routes: &Routes| routes.time_left())
        .absent_ttl(ABSENT_TTL)
        .load_timeout(LOAD_TIMEOUT)
        .local_capacity(capacity)
        .origin(origin)
        .gate(gate)
        .build_batched(move |slugs| load(pool.clone(), slugs))
}

async fn load(pool: AnyPool, slugs: Vec<String>) -> sqlx::Result<HashMap<String, Routes>> {
    const SELECT: &str =
        "SELECT slug, id, target, enabled, domain, group_id, expires_at FROM links WHERE slug";
    type Row = (String, i64, String, i64, String, i64, Option<i64>);

    let mut connection = pool.acquire().await?;
    let mut found: HashMap<String, Routes> = HashMap::new();
    for slugs in slugs.chunks(ROWS_A_STATEMENT) {
        let rows: Vec<Row> = Sql::new(SELECT).among(slugs).all(&mut connection).await?;
        for (slug, id, target, enabled, domain, group, expires_at) in rows {
            found.entry(slug).or_default().0.push(Route {
                id,
                target: (enabled != 0).then(|| target.into()),
                domain: domain.into(),
                group,
                expires_at: expires_at.map(Moment),
            });
        }
    }
    Ok(found)
}

/// In steps, so that no read stays open for long.
async fn scan(pool: AnyPool, sink: KeySink<String>) -> sqlx::Result<()> {
    let mut after = String::new();
    loop {
        let step = Sql::new("SELECT slug FROM links WHERE slug > ? ORDER BY slug LIMIT ?");
        let step = step.bind(after).bind(SLUGS_A_SCAN_STEP);
        let mut slugs: Vec<(String,)> = step.all(&mut *pool.acquire().await?).await?;
        slugs.iter().for_each(|(slug,)| sink.add(slug));
        match slugs.pop() {
            Some((last,)) => after = last,
            None => return Ok(()),
        }
    }
}

//! The cache that redirects read.
//!
//! Its key is the slug alone, and its value has that slug's link on every domain. So one look-up
//! also finds the default domain's link, which answers where a domain has none of its own.

use std::collections::HashMap;
use std::time::Duration;

use seawall::{BuildError, Cache, Gate, KeySink, Origin, Seawall};
use serde::{Deserialize, Serialize};

use crate::database::{CONNECTIONS_PER_POOL, Pool, ROWS_PER_STATEMENT, Sql};
use crate::time::Moment;

pub const CACHE_NAME: &str = "routes";
const VERSION: u32 = 2;
const TTL: Duration = Duration::from_secs(24 * 3600);
const ABSENT_TTL: Duration = Duration::from_secs(30 * 60);
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);
const SMALLEST_GATE: u64 = 100_000;
const SLUGS_PER_SCAN_STEP: i64 = 10_000;

pub type RouteCache = Cache<String, Routes>;

/// The links that have one slug. The less memory they take, the fewer redirects have to ask Redis,
/// so the common case has a compact form of its own.
#[derive(Debug, Serialize, Deserialize)]
pub enum Routes {
    /// The id and target of a slug's only link, which is on the default domain, enabled and without
    /// an expiry.
    #[serde(rename = "p")]
    Plain(i64, Box<str>),
    #[serde(rename = "g")]
    General(Box<[StoredRoute]>),
}

/// A link's id, its domain, its target unless it is disabled, and its expiry.
type StoredRoute = (i64, Box<str>, Option<Box<str>>, Option<Moment>);

/// What a redirect needs to know of a link.
pub struct Route<'a> {
    pub id: i64,
    /// `None` while the link is disabled.
    pub target: Option<&'a str>,
    /// Each redirect checks this, so an entry need not leave the cache when its link expires.
    pub expires_at: Option<Moment>,
}

impl Routes {
    fn new(routes: Vec<StoredRoute>) -> Self {
        match &routes[..] {
            [(id, domain, Some(target), None)] if domain.is_empty() => {
                Self::Plain(*id, target.clone())
            }
            _ => Self::General(routes.into()),
        }
    }

    /// The link on `host`, or else the one on the default domain.
    pub fn on(&self, host: &str) -> Option<Route<'_>> {
        let (id, target, expires_at) = match self {
            Self::Plain(id, target) => (*id, Some(&**target), None),
            Self::General(routes) => {
                let on = |host| (routes.iter()).find(|(_, own, ..)| own.eq_ignore_ascii_case(host));
                let (id, _, target, expires_at) = on(host).or_else(|| on(""))?;
                (*id, target.as_deref(), *expires_at)
            }
        };
        Some(Route {
            id,
            target,
            expires_at,
        })
    }
}

/// `links` is about how many links there are, and `capacity` the size of the local tier in bytes.
pub fn cache(
    wall: &Seawall,
    pool: Pool,
    links: u64,
    capacity: usize,
) -> Result<RouteCache, BuildError> {
    let scanned = pool.clone();
    let gate = Gate::bloom(SMALLEST_GATE.max(2 * links), move |sink| {
        scan(scanned.clone(), sink)
    });
    // One connection is left for the gate's scan.
    let origin = Origin::new("links").max_concurrent(CONNECTIONS_PER_POOL as usize - 1);
    wall.cache(CACHE_NAME)
        .version(VERSION)
        .ttl(TTL)
        // While the database is down, a visitor is better served by the last known target than
        // by an error.
        .stale_if_error(TTL)
        .absent_ttl(ABSENT_TTL)
        .load_timeout(LOAD_TIMEOUT)
        .local_capacity(capacity)
        .origin(origin)
        .gate(gate)
        .build_batched_with(pool, load)
}

async fn load(pool: Pool, slugs: Vec<String>) -> sqlx::Result<HashMap<String, Routes>> {
    const SELECT: &str =
        "SELECT slug, id, target, enabled, domain, expires_at FROM links WHERE slug";
    type Row = (String, i64, String, i64, String, Option<i64>);

    let mut connection = pool.acquire().await?;
    let mut found: HashMap<String, Vec<StoredRoute>> = HashMap::new();
    for slugs in slugs.chunks(ROWS_PER_STATEMENT) {
        let rows: Vec<Row> = Sql::new(SELECT).among(slugs).all(&mut connection).await?;
        for (slug, id, target, enabled, domain, expires_at) in rows {
            let target = (enabled != 0).then(|| target.into());
            let route = (id, domain.into(), target, expires_at.map(Moment));
            found.entry(slug).or_default().push(route);
        }
    }
    let entry = |(slug, routes)| (slug, Routes::new(routes));
    Ok(found.into_iter().map(entry).collect())
}

/// Gives every slug to the gate. It reads in steps, so that no query stays open for long.
async fn scan(pool: Pool, sink: KeySink<String>) -> sqlx::Result<()> {
    let mut after = String::new();
    loop {
        let step = Sql::new("SELECT slug FROM links WHERE slug > ? ORDER BY slug LIMIT ?");
        let step = step.bind(after).bind(SLUGS_PER_SCAN_STEP);
        let mut slugs: Vec<(String,)> = step.all(&mut pool.acquire().await?).await?;
        slugs.iter().for_each(|(slug,)| sink.add(slug));
        match slugs.pop() {
            Some((last,)) => after = last,
            None => return Ok(()),
        }
    }
}

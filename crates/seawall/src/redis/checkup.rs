//! Collects the facts about a server that `seawall doctor` reports.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, Value};

use super::node::Node;
use super::server::Purpose;
use super::{Connection, Failure, Link, Server, identity};
use crate::ConnectError;

const TIMEOUT: Duration = Duration::from_secs(5);
const ROUND_TRIPS: usize = 21;

/// Each command that connecting has not tried already, with `K` for a key or channel of ours.
/// Redis checks rights first, so an error about the key's type or slot shows that it is allowed.
const PROBES: &str = "TIME; SET K 0 PX 5000; GET K; MGET K; GETRANGE K 0 0; APPEND K 0; EXISTS K; \
    TOUCH K; PTTL K; HGET K f; HMGET K f; HGETALL K; HSET K f 0; HDEL K f; HINCRBY K f 0; HLEN K; \
    HSCAN K 0; RPUSH K 0; LPOP K; LLEN K; LRANGE K 0 0; ZADD K 0 m; ZREM K m; \
    ZCARD K; ZSCORE K m; ZRANGE K 0 0; ZRANGEBYSCORE K 0 0; ZREMRANGEBYSCORE K 0 0; ZPOPMIN K; \
    RENAME K K; PERSIST K; PEXPIRE K 5000; DEL K; UNLINK K; SCAN 0 COUNT 1; \
    EVAL return 0; EVALSHA 0 0; PUBLISH K 0; WAIT 0 1";

/// One primary. Made by [`SeawallBuilder::check_up`](crate::SeawallBuilder::check_up).
///
/// *Needs the cargo feature `redis`.*
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PrimaryCheckup {
    /// Its host and port.
    pub address: String,
    /// The fields of its `INFO`.
    pub info: BTreeMap<String, String>,
    /// Whether the URL lets Seawall follow a failover: it names Sentinels or a cluster.
    pub follows_failover: bool,
    /// Whether its `INFO` lacks the fields that show a restart or a failover.
    pub hides_identity: bool,
    /// Whether it keeps several shards behind one address.
    pub hides_shards: bool,
    /// How many replicas could take its place, as Sentinel, the cluster or the server itself says.
    pub promotable_replicas: usize,
    /// The median of 21 round trips.
    pub round_trip: Duration,
    /// How far its clock is ahead of this machine's, unless it refuses `TIME`.
    pub clock_ahead_seconds: Option<f64>,
    /// The commands that Seawall needs and that it lacks, or forbids on the namespace's keys.
    pub refused_commands: Vec<String>,
    /// Its error, if it takes no writes just now for a reason other than rights.
    pub write_error: Option<String>,
}

pub(crate) async fn check_up(
    server: &Server,
    namespace: &str,
) -> Result<Vec<PrimaryCheckup>, ConnectError> {
    let server = &server.for_purpose(Purpose::Checkup, namespace);
    let link = Link::open(server, TIMEOUT, Vec::new(), |_| ());
    let connection = link.established().await?;
    let key = server.key("checkup");
    let checkups = connection
        .nodes
        .iter()
        .map(|n| examine(&connection, n, &key));
    let checkups = try_join_all(checkups).await;
    checkups.map_err(|failure| ConnectError::Unreachable {
        server: server.address().to_string(),
        source: failure.into(),
    })
}

async fn examine(
    connection: &Connection,
    node: &Node,
    key: &str,
) -> Result<PrimaryCheckup, Failure> {
    let mut trips = Vec::new();
    for _ in 0..ROUND_TRIPS {
        let (began, sent) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed());
        let time = answered(node.query::<(f64, f64)>(&redis::cmd("TIME")).await)?;
        let took = began.elapsed();
        let middle = (sent.unwrap_or_default() + took / 2).as_secs_f64();
        let ahead = time.map(|(seconds, micros)| seconds + micros / 1e6 - middle);
        trips.push((took, ahead.ok()));
    }
    trips.sort_by_key(|&(took, _)| took);

    let text = |value: &Value| String::from_redis_value_ref(value).unwrap_or_default();
    let hides_shards = connection.hides_shards();
    Ok(PrimaryCheckup {
        address: node.addr.to_string(),
        info: (node
            .info
            .iter()
            .map(|(field, value)| (field.clone(), text(value))))
        .collect(),
        follows_failover: !connection.server.is_plain(),
        hides_identity: hides_shards || !identity::is_reported(&node.info),
        hides_shards,
        promotable_replicas: node.replicas.load(Relaxed),
        round_trip: trips[ROUND_TRIPS / 2].0,
        clock_ahead_seconds: trips[0].1,
        write_error: write_error(node, key).await?,
        refused_commands: refused_commands(node, key).await?,
    })
}

async fn write_error(node: &Node, key: &str) -> Result<Option<String>, Failure> {
    let write = node
        .query::<()>(redis::cmd("SET").arg((key, 0, "PX", 5000)))
        .await;
    let is_about_writes =
        |failure: &Failure| !matches!(failure.code(), Some("MOVED" | "ASK" | "NOPERM"));
    Ok(answered(write)?
        .err()
        .filter(is_about_writes)
        .map(|failure| failure.to_string()))
}

async fn refused_commands(node: &Node, key: &str) -> Result<Vec<String>, Failure> {
    let is_refusal = |failure: Failure| {
        failure.code() == Some("NOPERM") || failure.to_string().contains("unknown command")
    };
    let mut refused = Vec::new();
    for probe in PROBES.split("; ") {
        let words: Vec<_> = (probe.split(' ').map(|w| if w == "K" { key } else { w })).collect();
        if answered(node.query::<Value>(Cmd::new().arg(&words)).await)?.is_err_and(is_refusal) {
            refused.push(words[0].to_owned());
        }
    }
    let subscribed = tokio::time::timeout(TIMEOUT, node.subscribe(key)).await;
    if answered(subscribed.unwrap_or(Err(Failure::TimedOut(TIMEOUT))))?.is_err() {
        refused.push("SUBSCRIBE".to_owned());
    }
    Ok(refused)
}

/// Separates the server's own errors (the inner result) from those of the connection (the outer).
fn answered<T>(outcome: Result<T, Failure>) -> Result<Result<T, Failure>, Failure> {
    match outcome {
        Ok(_) | Err(Failure::Refused(_)) => Ok(outcome),
        Err(failure) => Err(failure),
    }
}

//! Failover behind a plain URL, where no Sentinel can be asked which server is the primary.
//!
//! A service promotes a replica and then points the URL's name at it, while the old primary may go on
//! answering. So the name stands in for the Sentinels: whenever a replica is missing or slow, a
//! second socket is opened to see whether the name still leads to this connection's server.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::InfoDict;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::dialer::Connector;
use super::identity::{promotion_id, server_id};
use super::link::LEAST_CONNECT_TIMEOUT;
use super::node::Node;
use super::replication::{Replication, is_primary};
use super::{Connection, Failure};
use crate::clock::Moment;

/// How long a replica that has left may still turn out to have been promoted.
const REPLICA_MEMORY: Duration = Duration::from_secs(60);
/// Limits how many second sockets a busy connection opens.
const LOOKUP_PAUSE: Duration = Duration::from_millis(25);

/// What a connection by a plain URL remembers between its checks.
pub(super) struct PlainUrl {
    connector: Connector,
    /// When the server's replicas were last counted.
    counted: parking_lot::Mutex<Moment>,
    /// When the server last had all the replicas that it is expected to have.
    complete: parking_lot::Mutex<Moment>,
    /// When the last lookup began that found this server. Locked while one is under way.
    found_here: Mutex<Moment>,
}

impl PlainUrl {
    pub(super) fn new(connector: Connector) -> Self {
        Self {
            connector,
            counted: Moment::now().into(),
            complete: Moment::now().into(),
            found_here: Mutex::new(Moment::PAST),
        }
    }

    pub(super) fn counted(&self) -> Moment {
        *self.counted.lock()
    }

    /// Counts the replicas, and returns whether the server is still the URL's primary.
    pub(super) async fn is_current(&self, connection: &Connection) -> Result<bool, Failure> {
        let node = &connection.nodes[0];
        // Another client may have found out that the server's id is a constant.
        let relies_on_id =
            connection.generation.is_none() && connection.server.purpose.stores_data();
        let (is_id_distrusted, replication) = tokio::try_join!(
            async { Ok(relies_on_id && connection.has_stored_generation().await?) },
            Replication::of(node),
        )?;
        *self.counted.lock() = Moment::now();
        if is_id_distrusted
            || !is_primary(&replication.info)
            || promotion_id(&replication.info) != promotion_id(&node.info)
        {
            return Ok(false);
        }
        self.expect_replicas(connection, replication.online());
        Ok(
            replication.recent() >= node.replicas.load(Relaxed)
                || self.leads_here(connection).await,
        )
    }

    /// Sets how many replicas must acknowledge a write, given that `online` are attached now.
    pub(super) fn expect_replicas(&self, connection: &Connection, online: usize) {
        let (expected, mut complete) = (&connection.nodes[0].replicas, self.complete.lock());
        connection.nodes[0].online_replicas.store(online, Relaxed);
        if online >= expected.load(Relaxed) || complete.elapsed() > REPLICA_MEMORY {
            expected.store(online, Relaxed);
            *complete = Moment::now();
        }
        if online > 0 {
            connection.server.note_hidden_replicas();
        }
    }

    /// Whether the URL led to the connection's server at some moment during this call.
    pub(super) async fn leads_here(&self, connection: &Connection) -> bool {
        let asked = Moment::now();
        let mut found_here = self.found_here.lock().await;
        if *found_here > asked {
            return true;
        }
        sleep((*found_here + LOOKUP_PAUSE).remaining()).await;
        let began = Moment::now();
        let limit = connection.timeout.max(LEAST_CONNECT_TIMEOUT);
        if connection.end_cause().is_none()
            && let Ok(Ok(true)) = timeout(limit, self.look_up(connection)).await
        {
            *found_here = began;
            return true;
        }
        let cause = "a replica is missing, and the URL no longer leads to this server";
        connection.nodes[0].end_if_fatal(Failure::broken(cause));
        false
    }

    async fn look_up(&self, connection: &Connection) -> Result<bool, Failure> {
        let ours = &connection.nodes[0];
        let other = Node::open_alone(&self.connector, &ours.addr, connection.timeout).await?;
        let is_ours =
            |info: &InfoDict| is_primary(info) && server_id(info) == server_id(&ours.info);
        Ok(is_ours(&other.info) && connection.shares_generation_with(&other).await?)
    }
}

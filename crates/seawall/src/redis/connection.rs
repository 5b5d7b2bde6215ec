//! Opens a connection, and knows which servers it leads to. Its calls are in `routing`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::InfoDict;

use super::dialer::Connector;
use super::generation::Generation;
use super::identity::{self, Identity};
use super::link::Listener;
use super::node::{EndCause, Node};
use super::plain_url::PlainUrl;
use super::primary_check::check_role;
use super::replication::Replication;
use super::server::{Primary, Purpose};
use super::slots::Slots;
use super::{Failure, Server};
use crate::clock::Moment;

const SUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);

/// A socket to each primary, unless it is [partial](super::partial). It ends as a whole when one breaks
/// or a primary is replaced, so all its replies come from the processes that its
/// [`run_id`](Self::run_id) names.
pub(crate) struct Connection {
    pub(super) server: Server,
    pub(super) nodes: Vec<Node>,
    pub(super) timeout: Duration,
    /// `None` unless the keys of one call must share a slot.
    pub(super) slots: Option<Slots>,
    pub(super) identity: Identity,
    run_id: String,
    run_and_primaries: String,
    /// Only if the server hides its identity.
    pub(super) generation: Option<Generation>,
    /// Only if the URL names neither Sentinels nor a cluster.
    pub(super) plain_url: Option<PlainUrl>,
    pub(super) opened: Moment,
    /// Whether the server accepted the subscriptions when the connection opened.
    is_subscribed: bool,
    end_cause: EndCause,
}

impl Connection {
    /// `previous` is the identity of the connection that this one replaces.
    pub(super) async fn open(
        server: &Server,
        timeout: Duration,
        channels: &[String],
        listener: Listener,
        previous: &Identity,
    ) -> Result<Self, Failure> {
        let connector = server.dialer.prepare().await?;
        let primaries = server.discover(&connector).await?;
        let end_cause = EndCause::default();
        let nodes = open_nodes(
            server, &connector, &primaries, timeout, listener, &end_cause,
        )
        .await?;

        let is_plain = server.is_plain() && server.purpose != Purpose::Sentinel;
        let mut connection = Self {
            server: server.clone(),
            identity: Identity::of(&nodes),
            run_id: String::new(),
            run_and_primaries: String::new(),
            generation: None,
            plain_url: is_plain.then(|| PlainUrl::new(connector)),
            opened: Moment::now(),
            is_subscribed: false,
            nodes,
            timeout,
            slots: server.is_cluster().then(|| Slots::of(&primaries)),
            end_cause,
        };
        if let Some(plain_url) = &connection.plain_url {
            let info = connection.nodes[0].info.clone();
            let replication = Replication { info };
            // A replica that left before this connection opened may have been promoted too.
            if replication.has_had_replicas() {
                plain_url.expect_replicas(&connection, 1);
            }
            plain_url.expect_replicas(&connection, replication.online());
        }
        let findings = connection.probe().await?;
        if findings.hides_shards {
            connection.slots = Some(Slots::of(&primaries));
        }
        if server.purpose.stores_data() {
            connection
                .identify(previous, findings.has_stored_generation)
                .await?;
        }
        if server.purpose == Purpose::Cache {
            connection.check_reads().await?;
        }
        connection.run_id = connection.identity.run_id();
        connection.run_and_primaries = match connection.has_independent_shards() {
            true => connection.identity.run_and_primaries(),
            false => connection.run_id.clone(),
        };
        connection.is_subscribed = connection.subscribe(channels).await?;
        if !server.is_plain() && !server.is_cluster() {
            connection.check_primaries().await?;
        }
        Ok(connection)
    }

    /// Joins a generation, unless the servers' own ids can be trusted.
    async fn identify(
        &mut self,
        previous: &Identity,
        has_stored_generation: bool,
    ) -> Result<(), Failure> {
        let is_reported = self
            .reachable_nodes()
            .all(|node| identity::is_reported(&node.info));
        // An id that looks real is found out only by a client that sees it on two processes. That
        // client stores a generation, which tells the others.
        let is_constant = self.plain_url.is_some()
            && (self.identity.repeats_id_of(previous) || has_stored_generation);
        // A proxy reports the ids of one shard at most, and another may fail over.
        if !is_reported || is_constant || self.hides_shards() {
            // No generation can vouch for a primary that it doesn't reach.
            self.nodes.iter().try_for_each(Node::check_reachable)?;
            self.server.note_hidden_replicas();
            let generation = self.join_generation(previous.generation.as_deref()).await?;
            self.identity.generation = Some(generation.id.clone());
            self.generation = Some(generation);
        }
        Ok(())
    }

    /// Returns `false` if the server is out of memory, since Redis 8 then refuses new subscribers.
    /// Messages only save time, so the connection can be used without them.
    async fn subscribe(&self, channels: &[String]) -> Result<bool, Failure> {
        // Any node would do, since a cluster passes each message to all its nodes.
        let node = |channel: &str| &self.nodes[self.node_of(channel.as_bytes())];
        let channels = channels.iter().filter(|name| !node(name).is_away());
        let subscriptions = channels.map(|name| node(name).subscribe(name));
        match try_join_all(subscriptions).await {
            Err(failure) if failure.code() == Some("OOM") => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Retries the subscriptions until a full server has room again. It resolves only if they fail
    /// for another reason.
    pub(super) async fn subscribe_later(&self, channels: &[String]) -> Failure {
        let mut is_subscribed = self.is_subscribed;
        while !is_subscribed {
            tokio::time::sleep(SUBSCRIBE_PAUSE).await;
            match self.subscribe(channels).await {
                Ok(outcome) => is_subscribed = outcome,
                Err(failure) => return failure,
            }
        }
        std::future::pending().await
    }

    /// Identifies the server processes. It changes with every restart and failover, and whenever
    /// one cannot be ruled out.
    pub(crate) fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The run id, and on a cluster a short id of each primary after it. A [partial](super::partial)
    /// connection cannot compute the cluster's run id, and has the word `partial` in its place.
    pub(crate) fn run_and_primaries(&self) -> &str {
        &self.run_and_primaries
    }

    /// Whether both connections reach the same server processes. If not, this ends the older one.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let agrees = self.run_id == other.run_id;
        if !agrees {
            let older = if self.opened < other.opened {
                self
            } else {
                other
            };
            let _ = older
                .end_cause
                .set(Failure::broken("a later connection found another server"));
        }
        agrees
    }

    /// A lower bound on how long this server has been the only primary: its uptime, or zero if it
    /// may have been promoted.
    pub(crate) fn time_as_primary(&self) -> Duration {
        let info = &self.nodes[0].info;
        if self.server.can_fail_over() || info.get("second_repl_offset") != Some(-1) {
            return Duration::ZERO;
        }
        self.uptime()
    }

    /// A lower bound on how long each of the primaries has been running.
    pub(crate) fn uptime(&self) -> Duration {
        let uptimes = self.primaries().map(|primary| primary.uptime());
        uptimes.min().unwrap_or_default()
    }

    /// Whether the keys of one call must share a slot.
    pub(crate) fn is_sharded(&self) -> bool {
        self.slots.is_some()
    }

    /// Whether the server keeps several shards behind its one address.
    pub(super) fn hides_shards(&self) -> bool {
        self.is_sharded() && !self.server.is_cluster()
    }

    /// How many unrelated keys one call may have: `most`, or one if the server is sharded.
    pub(crate) fn keys_per_call(&self, most: usize) -> usize {
        if self.is_sharded() { 1 } else { most }
    }

    pub(super) fn reachable_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.is_away())
    }

    /// One section of the `INFO` of each primary that is not away.
    pub(crate) async fn info(&self, section: &str) -> Result<Vec<InfoDict>, Failure> {
        let command = redis::cmd("INFO").arg(section).clone();
        let queries: Vec<_> = self
            .reachable_nodes()
            .map(|node| node.query(&command))
            .collect();
        try_join_all(queries).await
    }

    /// Resolves with the cause once the connection has ended.
    pub(super) async fn ended(&self) -> Failure {
        self.end_cause.wait().await.clone()
    }

    pub(crate) fn end_cause(&self) -> Option<&Failure> {
        self.end_cause.get()
    }
}

async fn open_nodes(
    server: &Server,
    connector: &Connector,
    primaries: &[Primary],
    timeout: Duration,
    listener: Listener,
    end_cause: &EndCause,
) -> Result<Vec<Node>, Failure> {
    let open = |index: usize| {
        let (listener, end_cause) = (Arc::clone(&listener), Arc::clone(end_cause));
        Node::open(connector, &primaries[index], timeout, listener, end_cause)
    };
    if !server.allows_partial_connections() {
        let nodes = try_join_all((0..primaries.len()).map(open)).await?;
        nodes.iter().try_for_each(|node| check_role(server, node))?;
        return Ok(nodes);
    }
    let nodes = server.open_reachable(primaries, timeout, open).await?;
    let or_away = |(node, primary): (Result<Node, Failure>, &Primary)| {
        node.unwrap_or_else(|cause| {
            tracing::warn!(primary = %primary.addr, %cause, "going on without one shard of Redis");
            Node::away(primary, cause, Arc::clone(end_cause))
        })
    };
    Ok(nodes.into_iter().zip(primaries).map(or_away).collect())
}

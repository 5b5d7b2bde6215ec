//! Sends each call to the primary that has its keys.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, InfoDict, Pipeline, RedisResult, Value};

use super::generation::Generation;
use super::identity::{self, Identity};
use super::link::Listener;
use super::node::{EndCause, Node};
use super::plain_url::PlainUrl;
use super::primary_check::check_role;
use super::replication::Replication;
use super::server::Purpose;
use super::slots::{Slots, key_of, slot_of};
use super::{Call, Failure, Server, cluster};
use crate::clock::Moment;

/// The pause before a call is sent again to a slot that is being migrated.
const MIGRATION_PAUSE: Duration = Duration::from_millis(2);
const SUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);

/// A socket to each primary. It ends as a whole when one breaks or a primary is replaced, so all
/// its replies come from the processes that its [`run_id`](Self::run_id) names.
pub(crate) struct Connection {
    pub(super) server: Server,
    pub(super) nodes: Vec<Node>,
    pub(super) timeout: Duration,
    /// `None` unless the keys of one call must share a slot.
    slots: Option<Slots>,
    pub(super) identity: Identity,
    run_id: String,
    /// Only if the server hides its identity.
    pub(super) generation: Option<Generation>,
    /// Only if the URL names neither Sentinels nor a cluster.
    pub(super) plain_url: Option<PlainUrl>,
    opened: Moment,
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
        let nodes = try_join_all(primaries.iter().map(|primary| {
            Node::open(
                &connector,
                primary,
                timeout,
                Arc::clone(&listener),
                Arc::clone(&end_cause),
            )
        }))
        .await?;
        nodes.iter().try_for_each(|node| check_role(server, node))?;

        let is_plain = server.is_plain() && server.purpose != Purpose::Sentinel;
        let mut connection = Self {
            server: server.clone(),
            identity: Identity::of(&nodes),
            run_id: String::new(),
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
            plain_url.expect_replicas(&connection, Replication { info }.online());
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
            .nodes
            .iter()
            .all(|node| identity::is_reported(&node.info));
        // An id that looks real is found out only by a client that sees it on two processes. That
        // client stores a generation, which tells the others.
        let is_constant = self.plain_url.is_some()
            && (self.identity.repeats_id_of(previous) || has_stored_generation);
        if !is_reported || is_constant {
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
        let subscriptions = channels.iter().map(|name| node(name).subscribe(name));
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
        let of_node = |node: &Node| node.info.get("uptime_in_seconds").unwrap_or(0_u32);
        let uptime = self.nodes.iter().map(of_node).min().unwrap_or(0);
        Duration::from_secs(uptime.saturating_sub(1).into()) + self.opened.elapsed()
    }

    /// Whether the keys of one call must share a slot.
    pub(crate) fn is_sharded(&self) -> bool {
        self.slots.is_some()
    }

    /// How many unrelated keys one call may have: `most`, or one if the server is sharded.
    pub(crate) fn keys_per_call(&self, most: usize) -> usize {
        if self.is_sharded() { 1 } else { most }
    }

    /// One section of each primary's `INFO`.
    pub(crate) async fn info(&self, section: &str) -> Result<Vec<InfoDict>, Failure> {
        let command = redis::cmd("INFO").arg(section).clone();
        try_join_all(self.nodes.iter().map(|node| node.query(&command))).await
    }

    /// Sends a plain command. Its keys must share a slot, and its first argument must be a key.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        Ok(self.route(command).await?.0)
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &Call) -> Result<T, Failure> {
        Ok(self.route_call(call).await?.0)
    }

    /// Like [`run`](Self::run), but fails unless the server that answered was still the primary
    /// after the call was sent. The script must write, or there is nothing to replicate.
    pub(crate) async fn run_confirmed<T: FromRedisValue>(&self, call: &Call) -> Result<T, Failure> {
        if self.generation.is_some() {
            // A loss must be found before the write. A lock that was granted on damaged data would
            // stay granted, and the caller would get it when it tries again.
            Box::pin(self.beat()).await?;
        }
        let (reply, node) = self.route_call(call).await?;
        if self.needs_confirmation() {
            Box::pin(self.confirm(node)).await?;
        }
        Ok(reply)
    }

    /// Sends the commands of `first`, and then `call` as [`run_confirmed`](Self::run_confirmed)
    /// does. The commands must be safe to send twice, and those in one slot take effect in order.
    /// Fails if any command does.
    pub(crate) async fn run_after<T: FromRedisValue>(
        &self,
        mut first: Pipeline,
        call: &Call,
    ) -> Result<T, Failure> {
        if self.is_sharded() {
            Box::pin(self.scatter_in_order(&first)).await?;
            return self.run_confirmed(call).await;
        }
        let (node, mut last) = (&self.nodes[0], Value::Nil);
        for reply in node
            .query_all(first.add_command(call.by_sha.clone()))
            .await?
        {
            match reply.map_err(|error| node.end_if_fatal(error)) {
                Ok(reply) => last = reply,
                Err(failure) => {
                    last = self.eval_on_noscript(call, failure).await?.0;
                    break;
                }
            }
        }
        Box::pin(self.confirm(node)).await?;
        convert(last)
    }

    /// Reads the strings at `keys`, which may lie in any slots, in one round trip.
    pub(crate) async fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, Failure> {
        // `MGET` reports a key of another type as missing, where `GET` would fail.
        let get = |keys: &[Vec<u8>]| {
            let mut command = Cmd::with_capacity(keys.len() + 1, keys.len() * 64);
            command.arg("MGET");
            keys.iter().for_each(|key| _ = command.arg(key));
            command
        };
        if !self.is_sharded() {
            return self.query(&get(keys)).await;
        }
        let commands: Vec<_> = keys.chunks(1).map(get).collect();
        let mut strings = Vec::with_capacity(keys.len());
        for (command, reply) in commands.iter().zip(self.scatter(commands.iter()).await?) {
            let (string,) = match reply {
                Ok(reply) => convert(reply)?,
                Err(_) => self.query(command).await?,
            };
            strings.push(string);
        }
        Ok(strings)
    }

    /// Resolves with the cause once the connection has ended.
    pub(super) async fn ended(&self) -> Failure {
        self.end_cause.wait().await.clone()
    }

    pub(crate) fn end_cause(&self) -> Option<&Failure> {
        self.end_cause.get()
    }

    fn node_of(&self, key: &[u8]) -> usize {
        self.slots.as_ref().map_or(0, |slots| slots.node_of(key))
    }

    async fn route_call<T: FromRedisValue>(&self, call: &Call) -> Result<(T, &Node), Failure> {
        match self.route(&call.by_sha).await {
            Ok(reply) => Ok(reply),
            Err(failure) => Box::pin(self.eval_on_noscript(call, failure)).await,
        }
    }

    /// Sends the script's source if `failure` says that the server doesn't know its hash.
    async fn eval_on_noscript<T: FromRedisValue>(
        &self,
        call: &Call,
        failure: Failure,
    ) -> Result<(T, &Node), Failure> {
        let outcome = match failure.code() {
            Some("NOSCRIPT") => self.route(&call.by_source()).await,
            _ => Err(failure),
        };
        outcome.map_err(|failure| call.explain_refusal(failure))
    }

    /// Returns the reply, and the node that it came from.
    async fn route<T: FromRedisValue>(&self, command: &Cmd) -> Result<(T, &Node), Failure> {
        let Some(slots) = &self.slots else {
            let node = &self.nodes[0];
            return match node.query(command).await {
                // The next connection finds out that the service has been given more shards.
                Err(failure) if failure.is_cross_slot() => {
                    Err(node.end_if_fatal(Failure::broken(failure.to_string())))
                }
                reply => Ok((reply?, node)),
            };
        };
        let (reply, node) = Box::pin(self.follow_redirects(slots, command)).await?;
        Ok((convert(reply)?, node))
    }

    async fn follow_redirects(
        &self,
        slots: &Slots,
        command: &Cmd,
    ) -> Result<(Value, &Node), Failure> {
        let deadline = Moment::now() + self.timeout;
        let mut importer = None;
        loop {
            let node = importer.unwrap_or(&self.nodes[slots.node_of(key_of(command))]);
            let outcome = match importer.take() {
                Some(importer) => query_importer(importer, command).await,
                None => node.query(command).await,
            };
            let error = match outcome {
                Err(Failure::Refused(error)) if Moment::now() < deadline => error,
                outcome => return outcome.map(|reply| (reply, node)),
            };
            let target = error.redirect_node().and_then(|(target, slot)| {
                let (host, port) = target.rsplit_once(':')?;
                let addr = cluster::addr(host, port.parse().ok()?, &node.addr);
                Some((self.nodes.iter().position(|node| node.addr == addr)?, slot))
            });
            match (error.code(), target) {
                (Some("MOVED"), Some((target, slot))) => slots.set(slot, target),
                (Some("MOVED"), None) => {
                    return Err(node.end_if_fatal(Failure::broken("the cluster has a new primary")));
                }
                (Some("ASK"), Some((target, _))) => importer = Some(&self.nodes[target]),
                // The target may be a node that is getting its first slot. The run id doesn't cover
                // that node yet, so the call waits for the migration to end.
                (Some("ASK" | "TRYAGAIN"), _) => tokio::time::sleep(MIGRATION_PAUSE).await,
                _ => return Err(Failure::Refused(error)),
            }
        }
    }

    /// Sends each node its commands in one pipeline, and follows no redirect.
    async fn scatter(
        &self,
        commands: impl Iterator<Item = &Cmd>,
    ) -> Result<Vec<RedisResult<Value>>, Failure> {
        let mut pipelines = vec![Pipeline::new(); self.nodes.len()];
        let assign = |command: &Cmd| {
            let node = self.node_of(key_of(command));
            pipelines[node].add_command(command.clone());
            node
        };
        let order: Vec<usize> = commands.map(assign).collect();
        let send = async |(node, pipeline): (&Node, &mut Pipeline)| match pipeline.is_empty() {
            true => Ok(Vec::new().into_iter()),
            false => node.query_all(pipeline).await.map(Vec::into_iter),
        };
        let sends: Vec<_> = self.nodes.iter().zip(&mut pipelines).map(send).collect();
        let mut replies = try_join_all(sends).await?;
        Ok(order
            .into_iter()
            .filter_map(|node| replies[node].next())
            .collect())
    }

    /// Like [`scatter`](Self::scatter), but keeps the order within each slot. A later command may
    /// have overtaken one that was redirected, so every later command for that slot is sent again.
    async fn scatter_in_order(&self, commands: &Pipeline) -> Result<(), Failure> {
        let replies = self.scatter(commands.cmd_iter()).await?;
        let commands: Vec<_> = commands.cmd_iter().collect();
        let mut redirected_slots = HashSet::new();
        for (command, reply) in commands.into_iter().zip(replies) {
            let slot = slot_of(key_of(command));
            if reply.is_err() || redirected_slots.contains(&slot) {
                redirected_slots.insert(slot);
                self.query::<Value>(command).await?;
            }
        }
        Ok(())
    }
}

/// Sends a command to the node that its slot is moving to.
async fn query_importer(importer: &Node, command: &Cmd) -> Result<Value, Failure> {
    let mut pair = Pipeline::new();
    pair.cmd("ASKING").add_command(command.clone());
    let mut replies = importer.query_all(&mut pair).await?.into_iter();
    Ok(replies.try_fold(Value::Nil, |_, reply| reply)?)
}

fn convert<T: FromRedisValue>(reply: Value) -> Result<T, Failure> {
    T::from_redis_value(reply).map_err(|error| Failure::Refused(error.into()))
}

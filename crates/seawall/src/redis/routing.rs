//! Sends each call to the primary that has its keys, and follows a cluster's redirects.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue, Pipeline, Value};

use super::node::Node;
use super::slots::{Slots, key_of, slot_of};
use super::{Call, Connection, Failure, cluster};
use crate::clock::Moment;

/// The pause before a call is sent again to a slot that is being migrated.
const MIGRATION_PAUSE: Duration = Duration::from_millis(2);

impl Connection {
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
        Ok(self.run_and_count_replicas(call).await?.0)
    }

    async fn run_and_count_replicas<T: FromRedisValue>(
        &self,
        call: &Call,
    ) -> Result<(T, usize), Failure> {
        if self.generation.is_some() {
            // A loss must be found before the write. A lock that was granted on damaged data would
            // stay granted, and the caller would get it when it tries again.
            Box::pin(self.beat()).await?;
        }
        let (reply, node) = self.route_call(call).await?;
        match self.needs_confirmation() {
            true => Ok((reply, Box::pin(self.confirm(node)).await?)),
            false => Ok((reply, 0)),
        }
    }

    /// Sends the commands of `first`, and then `call` as [`run_confirmed`](Self::run_confirmed)
    /// does. The commands must be safe to send twice, and those in one slot take effect in order.
    /// Fails if any command does. Returns the reply, and how many replicas are known to have the call.
    pub(crate) async fn run_after<T: FromRedisValue>(
        &self,
        mut first: Pipeline,
        call: &Call,
    ) -> Result<(T, usize), Failure> {
        if self.is_sharded() {
            if let Some((_, failure)) = Box::pin(self.send_to_shards(&first)).await.pop_first() {
                return Err(failure);
            }
            return self.run_and_count_replicas(call).await;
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
        let replicated = Box::pin(self.confirm(node)).await?;
        Ok((convert(last)?, replicated))
    }

    /// Calls `on_page` with the names that match `pattern`, a page at a time, on each primary.
    pub(crate) async fn scan<F: Future<Output = Result<T, Failure>>, T>(
        &self,
        pattern: &str,
        on_page: impl Fn(Vec<Vec<u8>>) -> F,
    ) -> Result<(), Failure> {
        for node in &self.nodes {
            let mut cursor = String::from("0");
            loop {
                let mut scan = redis::cmd("SCAN");
                scan.arg(&cursor)
                    .arg("MATCH")
                    .arg(pattern)
                    .arg("COUNT")
                    .arg(500);
                let names;
                (cursor, names) = node.query(&scan).await?;
                on_page(names).await?;
                if cursor == "0" {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Reads the strings at `keys`, which may lie in any slots, in one round trip.
    pub(crate) async fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, Failure> {
        self.get_many_or(keys, |_, failure| Err(failure)).await
    }

    /// Like [`get_many`](Self::get_many). On a sharded server, `on_failure` gets the slot of each key
    /// that could not be read, and decides whether that fails the call or counts as a missing key.
    pub(crate) async fn get_many_or(
        &self,
        keys: &[Vec<u8>],
        on_failure: impl Fn(u16, Failure) -> Result<(), Failure>,
    ) -> Result<Vec<Option<Vec<u8>>>, Failure> {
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
        for (command, reply) in commands.iter().zip(self.scatter(commands.iter()).await) {
            let reply = match reply {
                Err(failure) if failure.is_redirect() => self.query(command).await,
                reply => reply.and_then(convert),
            };
            strings.push(match reply {
                Ok((string,)) => string,
                Err(failure) => on_failure(slot_of(key_of(command)), failure).map(|()| None)?,
            });
        }
        Ok(strings)
    }

    /// Sends commands that are safe to send twice, so that those in one slot take effect in order.
    /// Returns the slots in which one has failed.
    pub(crate) async fn send_to_shards(&self, commands: &Pipeline) -> BTreeMap<u16, Failure> {
        let replies = self.scatter(commands.cmd_iter()).await;
        let commands: Vec<_> = commands.cmd_iter().collect();
        let (mut redirected_slots, mut failures) = (HashSet::new(), BTreeMap::new());
        for (command, reply) in commands.into_iter().zip(replies) {
            let slot = slot_of(key_of(command));
            // A later command may have overtaken one that was redirected, so every later command for
            // that slot is sent again.
            if reply.as_ref().is_err_and(Failure::is_redirect) {
                redirected_slots.insert(slot);
            }
            let reply = match redirected_slots.contains(&slot) && !failures.contains_key(&slot) {
                true => self.query(command).await,
                false => reply,
            };
            if let Err(failure) = reply {
                failures.entry(slot).or_insert(failure);
            }
        }
        failures
    }

    pub(super) fn node_of_slot(&self, slot: u16) -> usize {
        self.slots
            .as_ref()
            .map_or(0, |slots| slots.node_of_slot(slot))
    }

    pub(super) fn node_of(&self, key: &[u8]) -> usize {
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
    async fn scatter(&self, commands: impl Iterator<Item = &Cmd>) -> Vec<Result<Value, Failure>> {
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
        let mut replies = join_all(sends).await;
        let next_reply = |node: usize| match &mut replies[node] {
            Ok(replies) => match replies.next() {
                Some(reply) => reply.map_err(|error| self.nodes[node].end_if_fatal(error)),
                None => Err(Failure::broken("Redis left out a reply")),
            },
            Err(failure) => Err(failure.clone()),
        };
        order.into_iter().map(next_reply).collect()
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

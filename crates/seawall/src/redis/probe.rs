//! Finds out, when a connection opens, what a proxy or a service does differently from Redis.

use redis::Value;

use super::generation::random_id;
use super::{Connection, Failure, Script};

static PROBE: Script = Script::new(include_str!("probe.lua"));

/// Enough keys to lie on more than one shard, if there are shards.
const SPREAD_KEYS: usize = 16;
/// A replica may be quick enough to have a write in time, so the test is repeated.
const READ_BACKS: usize = 8;

pub(super) struct Findings {
    pub hides_shards: bool,
    pub has_stored_generation: bool,
}

impl Connection {
    /// Asks what applies to this connection, in one round trip.
    pub(super) async fn probe(&self) -> Result<Findings, Failure> {
        let (is_plain, stores_data) = (self.plain_url.is_some(), self.server.purpose.stores_data());
        let (hides_shards, has_stored_generation, ()) = tokio::try_join!(
            async { Ok(is_plain && self.refuses_spread_keys().await?) },
            async { Ok(is_plain && stores_data && self.has_stored_generation().await?) },
            async {
                match stores_data {
                    true => self.check_scripts().await,
                    false => Ok(()),
                }
            },
        )?;
        Ok(Findings {
            hides_shards,
            has_stored_generation,
        })
    }

    /// A server that does so keeps shards behind its one address.
    async fn refuses_spread_keys(&self) -> Result<bool, Failure> {
        let key = |number| self.server.key(&format!("probe:{number}"));
        let keys: Vec<_> = (0..SPREAD_KEYS).map(key).collect();
        match self.nodes[0]
            .query::<()>(&PROBE.call(&keys).by_source())
            .await
        {
            Err(failure @ Failure::Refused(_)) => Ok(failure.is_cross_slot()),
            outcome => outcome.map(|()| false),
        }
    }

    /// Fails if the server will never run Seawall's scripts.
    async fn check_scripts(&self) -> Result<(), Failure> {
        let probe = PROBE.call(&[self.server.key("probe:0")]).by_source();
        let Err(failure) = self.query::<()>(&probe).await else {
            return Ok(());
        };
        let is_lasting = match failure.code() {
            Some("ERR") => true,
            // The user may have the right to the keys that matter, though not to this one.
            Some("NOPERM") => failure.to_string().contains("command"),
            Some(_) => false,
            // The key's primary is away.
            None if matches!(failure, Failure::Down(_)) => false,
            None => return Err(failure),
        };
        match is_lasting {
            true => Err(Failure::Unsupported(format!(
                "it doesn't run Seawall's Lua scripts (EVAL): {failure}"
            ))),
            false => Ok(()),
        }
    }

    /// Fails if reads are seen or known to come from a replica, which may still have an entry that
    /// has been invalidated.
    pub(super) async fn check_reads(&self) -> Result<(), Failure> {
        let cause = if self.nodes[0].info.contains_key(&"upstash_version") {
            "Upstash lets any replica answer a read"
        } else if self.misses_own_writes().await? {
            "a read missed the write before it, so a replica must have answered"
        } else {
            return Ok(());
        };
        Err(Failure::Unsupported(format!(
            "{cause}, and a cache could then return an invalidated value"
        )))
    }

    async fn misses_own_writes(&self) -> Result<bool, Failure> {
        // Seawall knows which node it asks, unless one address may have replicas behind it.
        if self.nodes.len() > 1 || !self.server.has_hidden_replicas() {
            return Ok(false);
        }
        let mut commands = redis::pipe();
        for _ in 0..READ_BACKS {
            let key = self.server.key(&format!("probe:{}", random_id()));
            commands.cmd("SET").arg((&key, 0, "PX", 5000));
            commands.cmd("MGET").arg(&key).cmd("DEL").arg(&key);
        }
        let replies = self.nodes[0].query_all(&mut commands).await?;
        // The deletion shows that the key was there, and had not been refused or evicted.
        Ok(replies.chunks(3).any(|replies| {
            matches!(replies, [_, Ok(Value::Array(read)), Ok(Value::Int(1))] if read == &[Value::Nil])
        }))
    }
}

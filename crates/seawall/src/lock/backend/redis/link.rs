//! The link to Redis that every layout uses, and the check that the server will not evict locks.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::InfoDict;
use tokio::sync::Notify;

use super::pause::PauseNotice;
use crate::ConnectError;
use crate::clock::Moment;
use crate::lock::backend::Client;
use crate::lock::error::{LockError, Result};
use crate::lock::lease::LeaseTime;
use crate::redis::{Connection, Event, Link, Server};

/// How often the server is checked again, since its settings can be changed while it runs.
pub(super) const CHECK_PERIOD: Duration = Duration::from_secs(60);

/// The policies that evict only keys with a TTL. They are matched whole, because some services have
/// similar names for policies that evict more.
const VOLATILE_POLICIES: [&str; 5] = [
    "volatile-lru",
    "volatile-lfu",
    "volatile-lrm",
    "volatile-random",
    "volatile-ttl",
];

/// What the URL says.
pub(super) struct Settings {
    pub server: Server,
    /// Whether a server that has no lock data grants nothing until it has been up for a lease.
    pub waits_after_restart: bool,
}

impl Settings {
    /// The same settings with a `Server` of their own. A clone would share the connections to the
    /// Sentinels, which the application's runtime drives.
    pub fn for_standby(&self) -> Option<Self> {
        Some(Self {
            server: Server::new(self.server.address()).ok()?,
            ..*self
        })
    }
}

/// Whether a layout's keys have a TTL, which exposes them to the `volatile-*` policies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyTtl {
    None,
    Lease,
}

pub(super) struct LockLink {
    pub link: Link,
    pub settings: Settings,
    pub client: Client,
    pub pause_notice: PauseNotice,
    /// Notified when a connection has opened.
    pub connected: Arc<Notify>,
    key_ttl: KeyTtl,
    eviction_check: PerConnection<()>,
}

impl LockLink {
    pub fn open(
        settings: Settings,
        client: Client,
        key_ttl: KeyTtl,
        channels: Vec<String>,
        on_message: impl Fn(&[u8], &[u8]) + Send + Sync + 'static,
    ) -> Self {
        let connected = Arc::<Notify>::default();
        let (claims, notify) = (client.claims.clone(), connected.clone());
        let listener = move |event: Event<'_>| match event {
            Event::Message { channel, payload } => on_message(channel, payload),
            Event::Connected => {
                claims.recheck_all();
                notify.notify_one();
            }
            Event::Disconnected => {}
        };
        let timeout = client.lease.call_timeout();
        Self {
            link: Link::open(
                &settings.server.for_locks(&client.namespace),
                timeout,
                channels,
                listener,
            ),
            settings,
            client,
            pause_notice: PauseNotice::new(),
            connected,
            key_ttl,
            eviction_check: PerConnection::default(),
        }
    }

    pub async fn established(&self) -> Result<(), ConnectError> {
        self.link.established().await?;
        let server = self.settings.server.address().to_string();
        let checked = self.check_eviction().await;
        checked.map_err(|source| ConnectError::Unfit { server, source })
    }

    pub fn needs_open_standby(&self) -> bool {
        let connection = self.link.present();
        connection.is_some_and(|connection| !connection.knows_its_primaries())
    }

    /// Fails unless the server is known not to evict a held lock.
    pub async fn check_eviction(&self) -> Result<()> {
        let connection = self.link.connection_or_degraded().await?;
        // A degraded connection cannot ask every node, so it goes by what an earlier one found.
        let was_safe = connection.end_cause().is_some() && self.eviction_check.is_set();
        if self.client.allow_eviction || was_safe || self.eviction_check.get(&connection).is_some()
        {
            return Ok(());
        }
        for memory in Box::pin(connection.info("memory")).await? {
            check_policy(&memory, self.key_ttl)?;
        }
        self.eviction_check.set(&connection, CHECK_PERIOD, ());
        Ok(())
    }

    /// How long a server that has no lock data must grant nothing from now on. It may have restarted
    /// empty, and then the earlier holders have valid guards until it has been up for their lease.
    pub fn pause_if_empty(&self, connection: &Connection, lease: LeaseTime) -> Duration {
        if !self.settings.waits_after_restart {
            return Duration::ZERO;
        }
        let lease = lease.max(self.client.lease);
        lease.length().saturating_sub(connection.uptime())
    }
}

fn check_policy(memory: &InfoDict, key_ttl: KeyTtl) -> Result<()> {
    let policy = memory.get::<String>("maxmemory_policy");
    let policy = policy.unwrap_or_else(|| "not reported".into());
    let spares_locks = key_ttl == KeyTtl::None || memory.get::<u64>("maxmemory") == Some(0);
    if policy == "noeviction" || (VOLATILE_POLICIES.contains(&&*policy) && spares_locks) {
        return Ok(());
    }
    Err(LockError::Evicting { policy })
}

/// Caches an answer from the server for one connection and a limited time.
pub(super) struct PerConnection<T>(Mutex<Option<(Weak<Connection>, Moment, T)>>);

impl<T: Copy> PerConnection<T> {
    /// The answer does not expire on a degraded connection, which might be unable to ask again.
    pub fn get(&self, connection: &Connection) -> Option<T> {
        let cached = self.0.lock();
        let (source, expiry, answer) = cached.as_ref()?;
        let is_current = Moment::now() < *expiry || connection.end_cause().is_some();
        (std::ptr::eq(source.as_ptr(), connection) && is_current).then_some(*answer)
    }

    pub fn set(&self, connection: &Arc<Connection>, lifetime: Duration, answer: T) {
        *self.0.lock() = Some((Arc::downgrade(connection), Moment::now() + lifetime, answer));
    }

    fn is_set(&self) -> bool {
        self.0.lock().is_some()
    }
}

impl<T> Default for PerConnection<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_policies_that_are_known_to_keep_locks_are_accepted() {
        for (info, without_ttl, with_ttl) in [
            ("maxmemory_policy:noeviction\nmaxmemory:9", true, true),
            ("maxmemory_policy:volatile-lru\nmaxmemory:0", true, true),
            ("maxmemory_policy:volatile-ttl\nmaxmemory:9", true, false),
            ("maxmemory_policy:volatile-lru", true, false),
            ("maxmemory_policy:allkeys-lru\nmaxmemory:0", false, false),
            ("maxmemory_policy:eviction", false, false),
            ("maxmemory_policy:optimistic-volatile", false, false),
            ("maxmemory_policy:volatile-new", false, false),
            ("maxmemory:0", false, false),
        ] {
            let is_accepted = |ttl| check_policy(&InfoDict::new(info), ttl).is_ok();
            let accepted = [KeyTtl::None, KeyTtl::Lease].map(is_accepted);
            assert_eq!(accepted, [without_ttl, with_ttl], "{info}");
        }
    }
}

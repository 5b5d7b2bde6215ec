use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::Value;

use crate::ConnectError;
use crate::address::Address;
use crate::clock::Moment;
use crate::lock::backend::Client;
use crate::lock::error::{LockError, Result};
use crate::redis::{Connection, Event, Failure, Link, Server};

/// Settings can be changed while the server runs.
pub(super) const CHECK_PERIOD: Duration = Duration::from_secs(60);

/// Whether a layout's keys have a TTL, which exposes them to the `volatile-*` policies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keys {
    Lasting,
    Expiring,
}

/// A link to a Redis that can be trusted to keep locks.
pub(super) struct Store {
    pub link: Link,
    address: Address,
    allow_eviction: bool,
    keys: Keys,
    is_safe: Finding<()>,
}

impl Store {
    pub fn open(
        server: &Server,
        client: &Client,
        keys: Keys,
        channels: Vec<String>,
        on_message: impl Fn(&[u8], &[u8]) + Send + Sync + 'static,
    ) -> Self {
        let claims = client.claims.clone();
        let listener = move |event: Event<'_>| match event {
            Event::Message { channel, payload } => on_message(channel, payload),
            Event::Connected => claims.doubt(),
            Event::Disconnected => {}
        };
        let timeout = client.lease.call_timeout();
        Self {
            link: Link::open(
                &server.for_locks(&client.namespace),
                timeout,
                channels,
                listener,
            ),
            address: server.address().clone(),
            allow_eviction: client.allow_eviction,
            keys,
            is_safe: Finding::default(),
        }
    }

    pub async fn established(&self) -> Result<(), ConnectError> {
        self.link.established().await?;
        let server = self.address.to_string();
        let checked = self.check_eviction().await;
        checked.map_err(|source| ConnectError::Unfit { server, source })
    }

    /// Fails if the server may evict a held lock.
    pub async fn check_eviction(&self) -> Result<()> {
        let connection = self.link.connection_or_degraded().await?;
        let check = async {
            for memory in connection.info("memory").await? {
                let policy: String = memory.get("maxmemory_policy").unwrap_or_default();
                let is_limited = memory.get::<u64>("maxmemory") != Some(0);
                let evicts_expiring = policy.starts_with("volatile-") && is_limited;
                if policy.starts_with("allkeys-") || evicts_expiring && self.keys == Keys::Expiring
                {
                    return Err(LockError::Evicting { policy });
                }
            }
            Ok(())
        };
        // A degraded connection cannot ask every node, so go by what an earlier one found.
        let was_safe = connection.end_cause().is_some() && self.is_safe.0.lock().is_some();
        match self.allow_eviction || was_safe {
            true => Ok(()),
            false => {
                self.is_safe
                    .get_or_find(&connection, CHECK_PERIOD, check)
                    .await
            }
        }
    }
}

/// Something learnt from the server, which counts for one connection and a period, or
/// for as long as the connection is degraded.
pub(super) struct Finding<T>(Mutex<Option<(Weak<Connection>, Moment, T)>>);

impl<T: Copy> Finding<T> {
    pub async fn get_or_find(
        &self,
        connection: &Arc<Connection>,
        period: Duration,
        find: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if let Some((source, until, found)) = &*self.0.lock()
            && source.as_ptr() == Arc::as_ptr(connection)
            && (Moment::now() < *until || connection.end_cause().is_some())
        {
            return Ok(*found);
        }
        let until = Moment::now() + period;
        let found = find.await?;
        *self.0.lock() = Some((Arc::downgrade(connection), until, found));
        Ok(found)
    }
}

impl<T> Default for Finding<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

pub(super) fn is_yes(reply: Result<Value>) -> Result<bool> {
    Ok(reply? == Value::Int(1))
}

/// Gives each of a call's operations its reply, or else the call's failure.
pub(super) fn share_out(replies: Result<Vec<Value>>, operations: usize) -> Vec<Result<Value>> {
    match replies {
        Ok(replies) => replies.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error); operations],
    }
}

/// For a `try_` on a lock that looks free, which must not pass for busy.
pub(super) fn paused() -> LockError {
    let cause = "after a restart or failover of Redis, nothing is granted for one lease";
    LockError::Unavailable(crate::BoxError::from(cause).into())
}

impl From<Failure> for LockError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(_) if !failure.is_transient() => Self::Refused(Arc::new(failure)),
            _ => Self::Unavailable(Arc::new(failure)),
        }
    }
}

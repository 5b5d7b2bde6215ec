use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::ConnectError;
use crate::address::Address;
use crate::clock::Moment;
use crate::lock::backend::Client;
use crate::lock::error::{LockError, Result};
use crate::redis::{Connection, Event, Failure, Link, Server};

/// The policy can be changed while the server runs.
const CHECK_PERIOD: Duration = Duration::from_secs(60);

/// A link to a Redis that can be trusted to keep locks.
pub(super) struct Store {
    pub link: Link,
    address: Address,
    allow_eviction: bool,
    /// The last connection whose server passed the check, and until when that counts.
    checked: Mutex<(Weak<Connection>, Moment)>,
}

impl Store {
    pub fn open(
        server: &Server,
        client: &Client,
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
            link: Link::open(server, timeout, channels, listener),
            address: server.address().clone(),
            allow_eviction: client.allow_eviction,
            checked: Mutex::new((Weak::new(), Moment::PAST)),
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
        let connection = self.link.connection().await?;
        if self.allow_eviction || self.was_checked(&connection) {
            return Ok(());
        }
        for memory in connection.info("memory").await? {
            let policy: String = memory.get("maxmemory_policy").unwrap_or_default();
            if policy.starts_with("allkeys-") {
                return Err(LockError::Evicting { policy });
            }
        }
        *self.checked.lock() = (Arc::downgrade(&connection), Moment::now() + CHECK_PERIOD);
        Ok(())
    }

    fn was_checked(&self, connection: &Arc<Connection>) -> bool {
        let (checked, until) = &*self.checked.lock();
        checked.as_ptr() == Arc::as_ptr(connection) && Moment::now() < *until
    }
}

impl From<Failure> for LockError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(_) if !failure.is_passing() => Self::Refused(Arc::new(failure)),
            _ => Self::Unavailable(Arc::new(failure)),
        }
    }
}

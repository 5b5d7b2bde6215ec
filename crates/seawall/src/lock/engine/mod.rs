//! Acquires, renews and releases claims, for every kind of lock and on every backend.
//!
//! Each module depends only on those listed below it.
//!
//! | Module | Job |
//! |---|---|
//! | this one | Starts and stops the parts of one client. |
//! | `renewer` | Renews the granted claims. |
//! | `hold`, `timers` | What a guard owns: a granted claim, with its token. |
//! | `local_queue` | Lets the tasks of one process share one claim on a mutex. |
//! | `claim_guard` | Owns one claim, from its first request to its release. |
//! | `dispatcher` | Finishes requests to the backend that no caller waits for. |

mod claim_guard;
mod dispatcher;
mod hold;
mod local_queue;
mod renewer;
mod timers;

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

pub(super) use self::claim_guard::Request;
use self::dispatcher::Dispatcher;
pub(super) use self::hold::Hold;
use self::local_queue::LocalQueues;
use self::renewer::Renewer;
use self::timers::WaitTimer;
use super::backend::{Backend, Client};
use super::error::{LockError, Result};
use super::lease::{LeaseTime, TimeLimits};
use super::stats::Counters;

pub(super) struct Engine {
    pub counters: Arc<Counters>,
    dispatcher: Arc<Dispatcher>,
    local_queues: Arc<LocalQueues>,
    default_limits: TimeLimits,
}

impl Engine {
    pub fn start(
        backend: Box<dyn Backend>,
        client: &Client,
        max_hold: Option<Duration>,
    ) -> Arc<Self> {
        let lease = backend.session_lease().unwrap_or(client.lease);
        let engine = Self {
            counters: Arc::default(),
            dispatcher: Dispatcher::new(backend, client.claims.clone()),
            local_queues: Arc::default(),
            default_limits: TimeLimits { lease, max_hold },
        };
        let renewer = Renewer {
            dispatcher: Arc::downgrade(&engine.dispatcher),
            claims: client.claims.clone(),
            local_queues: engine.local_queues.clone(),
            counters: engine.counters.clone(),
            lease,
        };
        renewer.spawn(&engine.dispatcher);
        Arc::new(engine)
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.dispatcher.backend
    }

    /// Checks the settings of one lock, and fills in the client's where it has none.
    pub fn limits(
        &self,
        lease: Option<Duration>,
        max_hold: Option<Duration>,
    ) -> Result<TimeLimits> {
        let lease = match lease.map(LeaseTime::new) {
            None => self.default_limits.lease,
            Some(None) => return Err(LockError::Invalid("a lease lasts 100 ms to an hour")),
            Some(Some(_)) if self.backend().session_lease().is_some() => {
                return Err(LockError::Unsupported(
                    "on ZooKeeper all locks of a client have its session's lease: \
                     connect another client for another lease",
                ));
            }
            Some(Some(lease)) => lease,
        };
        if max_hold == Some(Duration::ZERO) {
            return Err(LockError::Invalid("max_hold must not be zero"));
        }
        let max_hold = max_hold.or(self.default_limits.max_hold);
        Ok(TimeLimits { lease, max_hold })
    }

    /// Returns `None` if the lock is busy and the request is not to wait.
    pub async fn acquire(&self, request: Request<'_>) -> Result<Option<Hold>> {
        let _timer = WaitTimer::start(&self.counters);
        let span = tracing::info_span!("lock_wait", lock = ?request.name, mode = %request.mode);
        Hold::acquire(
            &self.dispatcher,
            &self.local_queues,
            &self.counters,
            request,
        )
        .instrument(span)
        .await
    }

    pub async fn shutdown(&self) {
        self.dispatcher.stop.token().cancel();
        for claim in self.dispatcher.claims.close() {
            claim.set_guarded(false);
            claim.end();
            self.local_queues.replace(&claim.name);
            // A waiter wakes up and withdraws its own claim, once its request in flight has returned.
            if claim.grant().is_some() {
                self.dispatcher.withdraw(&claim);
            }
        }
        // After a lease the backend has dropped the claims by itself.
        let lease = self.default_limits.lease.length();
        _ = tokio::time::timeout(lease, self.dispatcher.drained()).await;
    }
}

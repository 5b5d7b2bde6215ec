//! The store in Redis, on two connections.
//!
//! Entries travel on one. The log and all pushes have the other: a sync then never queues behind
//! a large value, and Redis's small output limit for subscribers never applies to values.

mod carry_over;
mod entries;
mod gates;
mod keys;
mod leases;
mod log;
mod markers;
mod missed;
mod namespaces;
mod registry;
mod reports;
mod task_slot;
mod witnesses;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use carry_over::LastSync;
use keys::Keys;
use leases::Leases;
pub(crate) use namespaces::connected_namespaces;
use parking_lot::Mutex;
use task_slot::TaskSlot;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::lease::LeaseTable;
use super::{Hint, LeaseEnd, PushMessage, ServerRun, StoreResult};
use crate::clock::Moment;
use crate::redis::{Connection, Event, Failure, Link, Server};
use crate::store::LogPosition;
use crate::{ConnectError, SharedError};

/// No reader waits for the log, so it rides out stalls that would needlessly defer a writer.
const LEAST_LOG_TIMEOUT: Duration = Duration::from_secs(1);
/// How long Redis counts as away after a call failed on a connection that stays up.
const AWAY_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(crate) struct RedisStore {
    data: Arc<Link>,
    log: Link,
    /// Seawall's own thread, which drives the log's connection.
    runtime: Handle,
    timeout: Duration,
    keys: Arc<Keys>,
    leases: Arc<Leases>,
    /// The size of large recent entries, which decides how many one command reads.
    entry_bytes: AtomicUsize,
    away_until: AtomicU64,
    last_sync: Mutex<Option<Arc<LastSync>>>,
    /// The primary that this member has carried the log away from, and when.
    left_primary: Mutex<Option<(String, Moment)>>,
    /// The latest run that the log was found valid on.
    run_with_log: AtomicU64,
    log_refusal: tokio::sync::Mutex<Option<(Failure, Moment)>>,
    /// Whether the servers of a run allow `WAIT`.
    has_wait: Mutex<Option<(ServerRun, bool)>>,
    late_hint: TaskSlot,
    shard_upkeep: TaskSlot,
    forgetting: TaskSlot,
    _lease_renewer: AbortOnDropHandle<()>,
}

impl RedisStore {
    /// Starts connecting in the background. `on_push` must not block.
    pub(crate) fn open(
        server: &Server,
        namespace: &str,
        process: &str,
        timeout: Duration,
        on_push: impl Fn(PushMessage) + Send + Sync + 'static,
    ) -> Result<Self, ConnectError> {
        let runtime = crate::background::runtime().map_err(|cause| ConnectError::Unreachable {
            server: server.address().to_string(),
            source: Box::new(cause),
        })?;
        let keys = Keys::new(namespace, process, server.database());
        let keys = Arc::new(match server.is_cluster() {
            true => keys.with_channels_in_log_slot(),
            false => keys,
        });
        let leases = Arc::new(LeaseTable::default());

        let data = Arc::new(Link::open(server, timeout, Vec::new(), {
            let leases = Arc::clone(&leases);
            move |_| leases.wake_all()
        }));
        let channels = vec![keys.inbox.clone(), keys.hints.clone()];
        // A member must go on acknowledging while the application's runtime is blocked.
        let on_own_thread = runtime.enter();
        let log = Link::open(server, timeout.max(LEAST_LOG_TIMEOUT), channels, {
            let (leases, process) = (Arc::clone(&leases), process.to_owned());
            move |event| match event {
                Event::Message { payload, .. } => {
                    deliver(payload, &process, &leases, &on_push);
                }
                Event::Connected => {
                    leases.wake_all();
                    on_push(PushMessage::SyncDue);
                }
                Event::Disconnected => leases.wake_all(),
            }
        });

        drop(on_own_thread);

        let leases = Arc::new(Leases::new(leases, Arc::clone(&data), Arc::clone(&keys)));
        let renewer = tokio::spawn(Arc::clone(&leases).maintain());
        Ok(Self {
            data,
            log,
            timeout,
            keys,
            leases,
            entry_bytes: AtomicUsize::new(entries::FIRST_GUESS_BYTES),
            away_until: AtomicU64::new(0),
            _lease_renewer: AbortOnDropHandle::new(renewer),
            last_sync: Mutex::default(),
            left_primary: Mutex::default(),
            run_with_log: AtomicU64::new(0),
            log_refusal: tokio::sync::Mutex::default(),
            has_wait: Mutex::default(),
            late_hint: TaskSlot::new(&runtime),
            shard_upkeep: TaskSlot::new(&runtime),
            forgetting: TaskSlot::new(&runtime),
            runtime,
        })
    }

    pub(crate) async fn established(&self) -> Result<(), ConnectError> {
        self.data.established().await?;
        self.log.established().await?;
        Ok(())
    }

    async fn data_connection(&self, run: ServerRun) -> StoreResult<Arc<Connection>> {
        let connection = self.data.connection().await.map_err(shared)?;
        if run_of(&connection) != run {
            return Err(replaced());
        }
        Ok(connection)
    }

    /// Without the log's shard, no entry on any shard can be known to be current.
    fn check_reaches_log(&self, connection: &Connection) -> Result<(), Failure> {
        match connection.is_partial() {
            true => connection.check_reaches(self.keys.head().as_bytes()),
            false => Ok(()),
        }
    }

    /// Notes how a call on the data connection went.
    fn noted<T>(&self, outcome: Result<T, Failure>) -> StoreResult<T> {
        let away_until = match &outcome {
            Ok(_) => Moment::PAST,
            // The link knows best about a lost connection.
            Err(Failure::Broken(_) | Failure::Down(_)) => Moment::PAST,
            Err(cause) => {
                let now = Moment::now();
                if self.away_until.load(Relaxed) < now.to_nanos() {
                    tracing::warn!(%cause, "reading without Redis");
                }
                now + AWAY_AFTER_FAILURE
            }
        };
        self.away_until.store(away_until.to_nanos(), Relaxed);
        outcome.map_err(shared)
    }
}

fn shared(failure: Failure) -> SharedError {
    Arc::new(failure)
}

fn replaced() -> SharedError {
    Arc::new(std::io::Error::other("Redis was replaced"))
}

fn run_of(connection: &Connection) -> ServerRun {
    ServerRun(xxhash_rust::xxh3::xxh3_64(connection.run_id().as_bytes()))
}

/// A message is `kind:list:number:body`. One that is not is dropped, as any may be.
fn deliver(
    message: &[u8],
    process: &str,
    leases: &LeaseTable,
    on_push: &impl Fn(PushMessage),
) -> Option<()> {
    let mut parts = message.splitn(4, |&byte| byte == b':');
    let kind = parts.next()?;
    let mut text = || str::from_utf8(parts.next()?).ok();
    let (first, second) = (text()?, text()?.parse().ok()?);
    let body = parts.next()?;
    let stamp = |epoch: &str| {
        let (epoch, position) = (epoch.parse().ok()?, second);
        Some(LogPosition { epoch, position })
    };
    match kind {
        b"changes" => {
            let (epoch, answer) = first.split_once(',')?;
            // Seawall 0.1 leaves some hints out in a large fleet, and asks for a sync instead.
            if answer == "sync" {
                on_push(PushMessage::SyncDue);
            }
            on_push(PushMessage::Changes(Hint {
                end: stamp(epoch)?,
                changes: body.to_vec(),
                is_acknowledged: !answer.is_empty() && process.ends_with(answer),
            }));
        }
        b"acknowledged" => on_push(PushMessage::Acknowledged(stamp(first)?)),
        b"wake" => {
            for number in first.split(',') {
                let wake = match second {
                    0 => LeaseEnd::Released,
                    _ => LeaseEnd::Loaded((!body.is_empty()).then(|| body.to_vec())),
                };
                leases.wake(number.parse().ok()?, wake);
            }
        }
        _ => {}
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_messages_do_no_harm() {
        let leases = LeaseTable::default();
        let samples: [&[u8]; 3] = [
            b"changes:1,a:2:body",
            b"acknowledged:1:2:",
            b"wake:1:1:entry",
        ];
        crate::fuzz::survives(&samples, |message| deliver(message, "a", &leases, &drop));
    }
}

//! Other clients' layouts: Redisson's, and that of the plain `SET NX` recipe.
//!
//! Neither has a queue. A waiter stores nothing: it listens for a release, and tries again.

mod keyspace;
mod layout;
mod listeners;
mod pause;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redis::Value;
use tokio_util::task::AbortOnDropHandle;

use self::keyspace::{Keyspace, Operation, Verb};
pub(super) use self::layout::Layout;
use self::listeners::Listeners;
use self::pause::Pause;
use super::store::{Keys, Store, is_yes, paused};
use crate::ConnectError;
use crate::lock::backend::batcher::{Apply, Batcher};
use crate::lock::backend::{Backend, Client, IfBusy, Standing};
use crate::lock::engine::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::{LockInfo, LockMode};
use crate::redis::Server;

/// Where other clients' releases make no sound: on the plain layout, and Java's on a cluster.
const POLL_PERIOD: Duration = Duration::from_millis(25);
/// Elsewhere only a downgrade in Java is silent. Shorter than a waiting writer's turn key lives.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Foreign {
    keyspace: Arc<Keyspace>,
    batcher: Batcher<Keyspace>,
    listeners: Arc<Listeners>,
    _subscriber: AbortOnDropHandle<()>,
}

impl Foreign {
    pub fn open(server: &Server, client: Client, layout: Layout) -> Self {
        let listeners = Arc::<Listeners>::default();
        let store = Store::open(server, &client, Keys::Expiring, Vec::new(), {
            let listeners = listeners.clone();
            move |channel, message| {
                // A message without content only counts listeners.
                if !message.is_empty() {
                    listeners.wake(&String::from_utf8_lossy(channel));
                }
            }
        });
        let keyspace = Arc::new(Keyspace {
            store,
            client,
            layout,
            is_cluster: server.is_cluster(),
            pause: Pause::default(),
        });
        let subscriber = tokio::spawn({
            let (listeners, keyspace) = (listeners.clone(), keyspace.clone());
            async move { listeners.keep_subscribed(&keyspace.store.link).await }
        });
        Self {
            batcher: Batcher::start(keyspace.clone()),
            keyspace,
            listeners,
            _subscriber: AbortOnDropHandle::new(subscriber),
        }
    }

    async fn ask(&self, verb: Verb, claim: &Arc<Claim>, listens: bool) -> Result<Value> {
        let claim = claim.clone();
        let operation = Operation {
            verb,
            claim,
            listens,
        };
        self.batcher.send(operation).await?
    }

    fn channels(&self, claim: &Claim) -> Vec<String> {
        let Keyspace { client, layout, .. } = &*self.keyspace;
        let (key, mode) = (client.shared_name(&claim.name), claim.mode());
        let mut channels = vec![layout.channel(mode, &key)];
        if (*layout, mode) == (Layout::Redisson, LockMode::Mutex) {
            channels.push(layout::roll_channel(&key));
        }
        channels
    }

    /// Returns whether other claims of this client wait for the lock.
    fn stop_listening(&self, claim: &Claim) -> bool {
        let remove = |others, channel| self.listeners.remove(channel, claim) | others;
        !self.listeners.is_empty() && self.channels(claim).into_iter().fold(false, remove)
    }

    fn longest_wait(&self) -> Duration {
        match self.keyspace.layout == Layout::Plain || self.keyspace.is_cluster {
            true => POLL_PERIOD.mul_f64(0.5 + fastrand::f64()),
            false => LONGEST_WAIT,
        }
    }
}

#[async_trait]
impl Backend for Foreign {
    async fn established(&self) -> Result<(), ConnectError> {
        let Keyspace {
            store,
            client,
            pause,
            ..
        } = &*self.keyspace;
        store.established().await?;
        // So that replicas have the note before any lock. A client that may only read goes on.
        if let Ok(connection) = store.link.connection().await {
            _ = pause.left(&connection, client).await;
        }
        Ok(())
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<Standing> {
        self.keyspace.layout.letter(claim.mode())?;
        self.keyspace.store.check_eviction().await?;
        let verb = match if_busy {
            IfBusy::Wait => Verb::Queue,
            IfBusy::GiveUp => Verb::Try,
        };
        let standing = match self.ask(verb, claim, false).await? {
            Value::Int(grant @ 1..) => Standing::Granted(grant.unsigned_abs()),
            Value::Int(millis) => Standing::Waiting {
                recheck: Duration::from_millis(millis.unsigned_abs()).min(self.longest_wait()),
            },
            Value::Array(_) => return Err(paused()),
            _ => {
                return Err(LockError::Invalid(
                    "the lock's key holds data of another type",
                ));
            }
        };
        if let (Standing::Waiting { .. }, IfBusy::Wait) = (standing, if_busy) {
            let channels = self.channels(claim).into_iter();
            channels.for_each(|channel| self.listeners.add(channel, claim));
            self.listeners.check();
        } else {
            self.stop_listening(claim);
        }
        Ok(standing)
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let renewals = claims.iter().map(|claim| Operation {
            verb: Verb::Renew,
            claim: claim.clone(),
            listens: false,
        });
        let replies = self.keyspace.apply(&renewals.collect::<Vec<_>>()).await?;
        Ok(replies.into_iter().map(is_yes).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        is_yes(self.ask(Verb::Downgrade, claim, false).await)
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        if self.keyspace.layout.letter(claim.mode()).is_err() {
            return Ok(false);
        }
        let listens = self.stop_listening(claim);
        is_yes(self.ask(Verb::Release, claim, listens).await)
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        self.keyspace.revoke(name).await
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        Ok(LockInfo {
            name: name.into(),
            holders: self.keyspace.holders(name).await?,
            waiters: Vec::new(),
        })
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        Err(LockError::Unsupported(
            "on this layout nothing tells locks from other keys, so they cannot be listed",
        ))
    }
}

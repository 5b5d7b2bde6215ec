//! A store in this process's memory, for [`testing`](crate::testing) and for the simulation.
//!
//! It follows the Redis store's scripts step by step, and both pass the same conformance tests.
//! Each call reaches the server through a [`Network`], which can be slow or down.

mod entries;
mod log;
mod records;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::lease::LeaseTable;
use super::{LeaseEnd, PushMessage, ServerRun, StoreResult};
use crate::clock::Moment;

/// The place of Redis. Clones share it.
#[derive(Clone)]
pub(crate) struct MemoryServer(Arc<Mutex<Server>>);

struct Server {
    run: u64,
    /// The moment that the server's clock counts from. It lies in the past, so that writers need
    /// not wait for the first epoch to be a second old.
    started: Moment,
    data: Data,
    clients: BTreeMap<String, Weak<Client>>,
    /// The pushes of the present call, each with its process. They are sent once it is over.
    pushes: Vec<(String, Push)>,
}

/// All that a restart loses.
#[derive(Default)]
struct Data {
    /// Each with the moment when it expires.
    strings: BTreeMap<Vec<u8>, (Vec<u8>, Moment)>,
    leases: BTreeMap<Vec<u8>, entries::LeaseRecord>,
    log: Option<log::LogState>,
    registry: BTreeMap<String, Vec<u8>>,
    reports: records::Reports,
    followers: records::Reports,
}

enum Push {
    Log(PushMessage),
    LeaseEnded(u64, LeaseEnd),
}

/// One process's way to the server.
#[derive(Default)]
pub(crate) struct Network(Mutex<NetworkState>);

#[derive(Clone, Copy, Default)]
struct NetworkState {
    is_down: bool,
    /// Each message takes a random time up to this.
    longest_delay: Duration,
}

struct Client {
    process: String,
    server: MemoryServer,
    network: Arc<Network>,
    leases: Arc<LeaseTable>,
    on_push: Box<dyn Fn(PushMessage) + Send + Sync>,
}

pub(crate) struct MemoryStore {
    client: Arc<Client>,
    _lease_renewer: AbortOnDropHandle<()>,
}

impl MemoryServer {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Server {
            run: 1,
            started: Moment::now() - Duration::from_secs(60),
            data: Data::default(),
            clients: BTreeMap::new(),
            pushes: Vec::new(),
        })))
    }

    pub(crate) fn connect(
        &self,
        process: &str,
        network: Arc<Network>,
        on_push: impl Fn(PushMessage) + Send + Sync + 'static,
    ) -> MemoryStore {
        let client = Arc::new(Client {
            process: process.to_owned(),
            server: self.clone(),
            network,
            leases: Arc::default(),
            on_push: Box::new(on_push),
        });
        self.0
            .lock()
            .clients
            .insert(process.to_owned(), Arc::downgrade(&client));
        let renewer = tokio::spawn(Arc::clone(&client).maintain_leases());
        MemoryStore {
            client,
            _lease_renewer: AbortOnDropHandle::new(renewer),
        }
    }

    /// Loses all data, as a Redis does that restarts without a snapshot.
    pub(crate) fn restart_empty(&self) {
        let mut server = self.0.lock();
        server.run += 1;
        server.data = Data::default();
        drop(server);
        self.reset_connections();
    }

    /// Tells each process that it may have missed pushes, as the loss of a connection does.
    pub(crate) fn reset_connections(&self) {
        let clients: Vec<_> = self
            .0
            .lock()
            .clients
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        for client in clients {
            client.leases.wake_all();
            (client.on_push)(PushMessage::SyncDue);
        }
    }
}

impl Network {
    /// While it is down, requests, replies and pushes are lost.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.0.lock().is_down = is_down;
    }

    #[cfg(test)]
    pub(crate) fn set_longest_delay(&self, delay: Duration) {
        self.0.lock().longest_delay = delay;
    }

    fn is_down(&self) -> bool {
        self.0.lock().is_down
    }

    /// Carries one message. Messages can overtake each other.
    async fn carry(&self) -> StoreResult<()> {
        self.check()?;
        let longest_delay = self.0.lock().longest_delay;
        match longest_delay.mul_f64(fastrand::f64()) {
            Duration::ZERO => tokio::task::yield_now().await,
            delay => tokio::time::sleep(delay).await,
        }
        self.check()
    }

    fn check(&self) -> StoreResult<()> {
        match self.is_down() {
            true => Err(Arc::new(std::io::Error::other(
                "the simulated Redis is away",
            ))),
            false => Ok(()),
        }
    }
}

impl Client {
    /// Runs `script` on the server, as one step. After an error it may or may not have run.
    async fn call<T>(&self, script: impl FnOnce(&mut Server) -> T) -> StoreResult<T> {
        self.network.carry().await?;
        let reply = {
            let mut server = self.server.0.lock();
            let reply = script(&mut server);
            for (process, push) in std::mem::take(&mut server.pushes) {
                if let Some(client) = server.clients.get(&process).and_then(Weak::upgrade) {
                    tokio::spawn(client.receive(push));
                }
            }
            reply
        };
        self.network.carry().await?;
        Ok(reply)
    }

    /// As [`call`](Self::call), but it fails if the server has been replaced since `run`.
    async fn call_in<T>(
        &self,
        run: ServerRun,
        script: impl FnOnce(&mut Server) -> T,
    ) -> StoreResult<T> {
        let reply = self.call(|server| (server.run == run.0).then(|| script(server)));
        reply
            .await?
            .ok_or_else(|| Arc::new(std::io::Error::other("the simulated Redis was replaced")) as _)
    }

    async fn receive(self: Arc<Self>, push: Push) {
        match (self.network.carry().await, push) {
            (Err(_), _) => {}
            (Ok(()), Push::Log(message)) => (self.on_push)(message),
            (Ok(()), Push::LeaseEnded(number, end)) => self.leases.wake(number, end),
        }
    }
}

impl Server {
    fn micros(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }
}

impl Data {
    fn get(&mut self, name: &[u8]) -> Option<&mut Vec<u8>> {
        let (value, expires_at) = self.strings.get_mut(name)?;
        (Moment::now() < *expires_at).then_some(value)
    }

    fn set(&mut self, name: Vec<u8>, value: Vec<u8>, keep: Duration) {
        self.strings.insert(name, (value, Moment::now() + keep));
    }
}

/// The name of a string, whose `kind` keeps entries, chunks and lists of added keys apart.
fn name(kind: &str, cache: &str, key: &[u8]) -> Vec<u8> {
    [kind.as_bytes(), b":", cache.as_bytes(), b"|", key].concat()
}

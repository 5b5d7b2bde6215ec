//! Locks on ZooKeeper, in Curator's layout: an ephemeral sequential node for each claim.
//!
//! The session is the lease of all of a client's claims. A node's czxid, the id of the transaction
//! that created it, is its grant. No second connection can keep a session alive, so the session runs
//! on Seawall's own thread, where a blocked application cannot starve it.

mod child;
mod ensemble;
mod hosts;
mod inspect;
mod node;
mod path;
mod periods;
mod queue;
mod session;
#[cfg(feature = "tls")]
mod tunnel;
mod waiting;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::Error;

use self::child::NodeData;
use self::ensemble::Ensemble;
use self::inspect::{InspectedClaim, inspect};
use self::node::Node;
use self::periods::Periods;
use self::session::{Session, SessionState};
use self::waiting::Position;
use super::{Backend, ClaimStatus, Client, Connector, IfBusy, PeriodState, connector};
use crate::address::Address;
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::LockInfo;
use crate::lock::lease::LeaseTime;
use crate::{ConnectError, background};

const LISTED_AT_ONCE: usize = 100;

struct ZooKeeper {
    client: Client,
    ensemble: Arc<Ensemble>,
    node_data: NodeData,
    runtime: Handle,
    current: watch::Receiver<SessionState>,
    first_lease: Arc<OnceLock<LeaseTime>>,
    _session_task: AbortOnDropHandle<()>,
}

pub(in crate::lock) fn connector_for(address: &Address) -> Result<Connector, ConnectError> {
    let ensemble = Arc::new(Ensemble::new(address)?);
    let runtime = background::runtime().map_err(|error| ConnectError::Unreachable {
        server: address.to_string(),
        source: error.into(),
    })?;
    Ok(connector(|client| {
        ZooKeeper::open(ensemble, client, runtime)
    }))
}

impl ZooKeeper {
    fn open(ensemble: Arc<Ensemble>, client: Client, runtime: Handle) -> Self {
        let (sender, current) = watch::channel(None);
        let (lease, claims) = (client.lease, client.claims.clone());
        let first_lease = Arc::<OnceLock<_>>::default();
        let session_task =
            session::keep_open(ensemble.clone(), lease, first_lease.clone(), claims, sender);
        let node_data = NodeData {
            version: 1,
            host: client.host.clone(),
            pid: client.pid,
            lease_ms: lease.length().as_millis() as u64,
            grant: None,
        };
        Self {
            client,
            ensemble,
            node_data,
            current,
            first_lease,
            _session_task: AbortOnDropHandle::new(runtime.spawn(session_task)),
            runtime,
        }
    }

    fn session(&self) -> Result<Arc<Session>> {
        let current = self.current.borrow().clone();
        current.unwrap_or(Err(Error::Timeout)).map_err(lock_error)
    }

    fn periods<'a>(&self, session: &'a Session) -> Periods<'a> {
        Periods::new(&session.zk, &self.ensemble, &self.client.namespace)
    }

    fn path_of(&self, name: &str) -> String {
        let name = path::encode(&self.client.shared_name(name));
        format!("{}/{name}", self.ensemble.base)
    }

    /// Calls need a time limit, because the driver keeps a request for as long as it tries to reconnect.
    async fn with_timeout<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let outcome = timeout(self.client.lease.call_timeout(), call).await;
        outcome.unwrap_or(Err(Error::Timeout)).map_err(lock_error)
    }

    /// Creates or confirms the claim's node, and starts watching the queue if the claim has to wait.
    async fn join_queue(
        &self,
        session: &Session,
        claim: &Arc<Claim>,
        if_busy: IfBusy,
    ) -> Result<(Position, u64), Error> {
        let zk = &session.zk;
        let node = session.node(claim.serial).unwrap_or_else(|| {
            let prefix = child::prefix(&self.client.id, claim.serial);
            let node = Arc::new(Node::new(self.path_of(&claim.name), prefix));
            session.nodes.lock().insert(claim.serial, node.clone());
            node
        });
        let (created_node, children) = match node.created_node(zk).await? {
            None => {
                let node_data = self.node_data.to_bytes();
                node.create(zk, claim.mode(), &node_data, self.ensemble.acls)
                    .await?
            }
            Some(created_node) if session.confirm(&[claim.serial]).await? == [true] => {
                (created_node, zk.list_children(&node.lock).await?)
            }
            Some(_) => return Ok((Position::Gone, 0)),
        };
        let (mut position, grant) = (
            waiting::position(zk, &created_node, children, if_busy).await?,
            created_node.grant,
        );
        if let Position::Behind(watcher) = &mut position {
            let waiter = (self.client.claims.clone(), claim.clone());
            let watch =
                |watcher| waiting::watch_until_granted(zk.clone(), created_node, watcher, waiter);
            *node.watch_task.lock() = watcher.take().map(watch);
        }
        Ok((position, grant))
    }

    /// Revokes a holder. If it is alive it releases the lock itself. If it hangs, its node is deleted
    /// when its lease is over.
    async fn evict(&self, session: &Session, holder: &InspectedClaim) -> Result<()> {
        let (zk, path) = (&session.zk, &holder.path);
        self.with_timeout(inspect::mark_revoked(zk, path)).await?;
        let lease = holder.lease.unwrap_or(self.client.lease.length());
        _ = timeout(lease, inspect::gone(zk, path)).await;
        self.with_timeout(inspect::delete(zk, path)).await
    }
}

#[async_trait]
impl Backend for ZooKeeper {
    async fn established(&self) -> Result<(), ConnectError> {
        let (server, mut current) = (self.ensemble.address.to_string(), self.current.clone());
        let first = current.wait_for(Option::is_some).await.map(|c| c.clone());
        match first.ok().flatten().unwrap_or(Err(Error::ClientClosed)) {
            Ok(_) => Ok(()),
            Err(Error::AuthFailed) => Err(ConnectError::Credentials { server }),
            Err(error) => {
                let source = error.into();
                Err(ConnectError::Unreachable { server, source })
            }
        }
    }

    fn session_lease(&self) -> Option<LeaseTime> {
        self.first_lease.get().copied()
    }

    fn own_runtime(&self) -> Option<&Handle> {
        Some(&self.runtime)
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<ClaimStatus> {
        let session = self.session()?;
        match self
            .with_timeout(self.join_queue(&session, claim, if_busy))
            .await?
        {
            (Position::Holding, grant) => Ok(ClaimStatus::Granted(grant)),
            (Position::Gone, _) => Ok(ClaimStatus::Revoked),
            (Position::Rejected(error), _) => self.release(claim).await.and(Err(error)),
            (Position::Behind(_), _) => {
                if if_busy == IfBusy::GiveUp {
                    self.release(claim).await?;
                }
                let recheck = Duration::MAX;
                Ok(ClaimStatus::Waiting { recheck })
            }
        }
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let serials: Vec<u64> = claims.iter().map(|claim| claim.serial).collect();
        let confirmed = self.with_timeout(self.session()?.confirm(&serials)).await?;
        Ok(confirmed.into_iter().map(Ok).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        let session = self.session()?;
        let Some(node) = session.node(claim.serial) else {
            return Ok(false);
        };
        self.with_timeout(node.downgrade(&session.zk, &self.node_data, self.ensemble.acls))
            .await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let session = self.session()?;
        let Some(node) = session.node(claim.serial) else {
            return Ok(false);
        };
        let deleted = self.with_timeout(node.delete(&session.zk)).await;
        match deleted {
            Ok(_) => _ = session.nodes.lock().remove(&claim.serial),
            Err(_) => session.abandon(&node),
        }
        deleted
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        let (session, lock) = (self.session()?, self.path_of(name));
        let mut holders = self.with_timeout(inspect(&session.zk, &lock)).await?.claims;
        holders.retain(|claim| claim.info.token.is_some());
        try_join_all(holders.iter().map(|holder| self.evict(&session, holder))).await?;
        Ok(holders.len())
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        let (session, lock) = (self.session()?, self.path_of(name));
        let claims = self.with_timeout(inspect(&session.zk, &lock)).await?.claims;
        Ok(LockInfo::from_queue(
            name,
            claims.into_iter().map(|claim| claim.info),
        ))
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        let (session, base) = (self.session()?, &self.ensemble.base);
        let (mut unvisited, mut locks) = (vec![base.clone()], Vec::new());
        while !unvisited.is_empty() {
            let paths = unvisited.split_off(unvisited.len().saturating_sub(LISTED_AT_ONCE));
            let inspections = try_join_all(
                paths
                    .iter()
                    .map(|path| inspect::if_allowed(&session.zk, path)),
            );
            for (path, lock) in paths.iter().zip(self.with_timeout(inspections).await?) {
                unvisited.extend(lock.other_children);
                let shared = path::decode(path.get(base.len() + 1..).unwrap_or_default());
                if let Some(name) = self.client.own_name(&shared) {
                    locks.push(LockInfo::from_queue(
                        name,
                        lock.claims.into_iter().map(|c| c.info),
                    ));
                }
            }
        }
        Ok(locks)
    }

    async fn read_period(&self, name: &str) -> Result<PeriodState> {
        let session = self.session()?;
        self.with_timeout(self.periods(&session).read(name)).await
    }

    async fn use_period(&self, name: &str, end_ms: u64) -> Result<()> {
        let session = self.session()?;
        self.with_timeout(self.periods(&session).record(name, end_ms))
            .await
    }

    async fn sweep(&self) -> Result<()> {
        let session = self.session()?;
        self.with_timeout(self.periods(&session).sweep()).await
    }
}

fn lock_error(error: Error) -> LockError {
    use Error::{AuthFailed, BadArguments, InvalidAcl, NoAuth, NoChildrenForEphemerals};
    match error {
        AuthFailed
        | BadArguments(_)
        | InvalidAcl
        | NoAuth
        | NoChildrenForEphemerals
        | Error::QuotaExceeded
        | Error::Unimplemented => LockError::Refused(Arc::new(error)),
        _ => LockError::Unavailable(Arc::new(error)),
    }
}

//! Locks on ZooKeeper, in Curator's layout: an ephemeral sequential node for each claim.
//!
//! The session is the lease of all of a client's claims, and a node's czxid is its grant.

mod child;
mod ensemble;
mod node;
mod path;
mod queue;
mod session;
mod survey;
#[cfg(feature = "tls")]
mod tunnel;
mod waiting;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::Error;

use self::child::Label;
use self::ensemble::Ensemble;
use self::node::Node;
use self::session::{Current, Session};
use self::survey::{Surveyed, survey};
use self::waiting::Position;
use super::{Backend, Client, IfBusy, Opener, Standing, opener};
use crate::ConnectError;
use crate::address::Address;
use crate::lock::LockInfo;
use crate::lock::engine::{Claim, Lease};
use crate::lock::error::{LockError, Result};

const LISTED_AT_ONCE: usize = 100;

struct ZooKeeper {
    client: Client,
    ensemble: Arc<Ensemble>,
    label: Label,
    current: watch::Receiver<Current>,
    first_lease: Arc<OnceLock<Lease>>,
    _keeper: AbortOnDropHandle<()>,
}

pub(super) fn choose(address: &Address) -> Result<Opener, ConnectError> {
    let ensemble = Arc::new(Ensemble::new(address)?);
    Ok(opener(|client| ZooKeeper::open(ensemble, client)))
}

impl ZooKeeper {
    fn open(ensemble: Arc<Ensemble>, client: Client) -> Self {
        let (sender, current) = watch::channel(None);
        let (lease, claims) = (client.lease, client.claims.clone());
        let first_lease = Arc::<OnceLock<_>>::default();
        let keeper =
            session::keep_open(ensemble.clone(), lease, first_lease.clone(), claims, sender);
        let label = Label {
            version: 1,
            host: client.host.clone(),
            pid: client.pid,
            lease_ms: lease.length().as_millis() as u64,
            grant: None,
        };
        Self {
            client,
            ensemble,
            label,
            current,
            first_lease,
            _keeper: AbortOnDropHandle::new(tokio::spawn(keeper)),
        }
    }

    fn session(&self) -> Result<Arc<Session>> {
        let current = self.current.borrow().clone();
        current.unwrap_or(Err(Error::Timeout)).map_err(lock_error)
    }

    fn path_of(&self, name: &str) -> String {
        let name = path::encode(&self.client.shared_name(name));
        format!("{}/{name}", self.ensemble.base)
    }

    /// The driver keeps a request for as long as it tries to reconnect.
    async fn in_time<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let outcome = timeout(self.client.lease.call_timeout(), call).await;
        outcome.unwrap_or(Err(Error::Timeout)).map_err(lock_error)
    }

    /// Creates or confirms the claim's node, and has the queue followed if the claim waits.
    async fn take_place(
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
        let (placed, children) = match node.placed(zk).await? {
            None => {
                let label = self.label.to_bytes();
                node.create(zk, claim.mode(), &label, self.ensemble.acls)
                    .await?
            }
            Some(placed) if session.confirm(&[claim.serial]).await? == [true] => {
                (placed, zk.list_children(&node.lock).await?)
            }
            Some(_) => return Ok((Position::Gone, 0)),
        };
        let (mut position, grant) = (
            waiting::position(zk, &placed, children, if_busy).await?,
            placed.grant,
        );
        if let Position::Behind(watcher) = &mut position {
            let waiter = (self.client.claims.clone(), claim.clone());
            let follow = |watcher| waiting::follow(zk.clone(), placed, watcher, waiter);
            *node.follower.lock() = watcher.take().map(follow);
        }
        Ok((position, grant))
    }

    /// A holder that is alive lets go by itself. One that hangs is deleted when its lease is over.
    async fn take_away(&self, session: &Session, holder: &Surveyed) -> Result<()> {
        let (zk, path) = (&session.zk, &holder.path);
        self.in_time(survey::mark_revoked(zk, path)).await?;
        let lease = holder.lease.unwrap_or(self.client.lease.length());
        _ = timeout(lease, survey::gone(zk, path)).await;
        self.in_time(survey::delete(zk, path)).await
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

    fn lease(&self) -> Option<Lease> {
        self.first_lease.get().copied()
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<Standing> {
        let session = self.session()?;
        match self
            .in_time(self.take_place(&session, claim, if_busy))
            .await?
        {
            (Position::Holding, grant) => Ok(Standing::Granted(grant)),
            (Position::Gone, _) => Ok(Standing::Revoked),
            (Position::Barred(error), _) => self.release(claim).await.and(Err(error)),
            (Position::Behind(_), _) => {
                if if_busy == IfBusy::GiveUp {
                    self.release(claim).await?;
                }
                let recheck = Duration::MAX;
                Ok(Standing::Waiting { recheck })
            }
        }
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let serials: Vec<u64> = claims.iter().map(|claim| claim.serial).collect();
        let confirmed = self.in_time(self.session()?.confirm(&serials)).await?;
        Ok(confirmed.into_iter().map(Ok).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        let session = self.session()?;
        let Some(node) = session.node(claim.serial) else {
            return Ok(false);
        };
        self.in_time(node.downgrade(&session.zk, &self.label, self.ensemble.acls))
            .await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let session = self.session()?;
        let Some(node) = session.node(claim.serial) else {
            return Ok(false);
        };
        let deleted = self.in_time(node.delete(&session.zk)).await;
        match deleted {
            Ok(_) => _ = session.nodes.lock().remove(&claim.serial),
            Err(_) => session.abandon(&node),
        }
        deleted
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        let (session, lock) = (self.session()?, self.path_of(name));
        let mut holders = self.in_time(survey(&session.zk, &lock)).await?.claims;
        holders.retain(|claim| claim.info.token.is_some());
        try_join_all(
            holders
                .iter()
                .map(|holder| self.take_away(&session, holder)),
        )
        .await?;
        Ok(holders.len())
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        let (session, lock) = (self.session()?, self.path_of(name));
        let claims = self.in_time(survey(&session.zk, &lock)).await?.claims;
        Ok(LockInfo::of(
            name,
            claims.into_iter().map(|claim| claim.info),
        ))
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        let (session, base) = (self.session()?, &self.ensemble.base);
        let (mut unvisited, mut locks) = (vec![base.clone()], Vec::new());
        while !unvisited.is_empty() {
            let paths = unvisited.split_off(unvisited.len().saturating_sub(LISTED_AT_ONCE));
            let surveys = try_join_all(
                paths
                    .iter()
                    .map(|path| survey::if_allowed(&session.zk, path)),
            );
            for (path, survey) in paths.iter().zip(self.in_time(surveys).await?) {
                unvisited.extend(survey.below);
                let shared = path::decode(path.get(base.len() + 1..).unwrap_or_default());
                if let Some(name) = self.client.own_name(&shared) {
                    locks.push(LockInfo::of(
                        name,
                        survey.claims.into_iter().map(|c| c.info),
                    ));
                }
            }
        }
        Ok(locks)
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

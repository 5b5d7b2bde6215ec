//! One claim's node, within one session.

use std::sync::atomic::AtomicBool;

use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError};

use super::child::{self, Child, Label};
use crate::lock::LockMode;

/// Only a revocation writes to a node, so any other version means that it was revoked.
pub(super) const UNTOUCHED: i32 = 0;

pub(super) struct Node {
    pub lock: String,
    pub prefix: String,
    /// Set when a release has failed: the session then sees to it.
    pub is_abandoned: AtomicBool,
    /// The task that watches the queue for a waiter.
    pub follower: parking_lot::Mutex<Option<AbortOnDropHandle<()>>>,
    state: Mutex<State>,
}

#[derive(Clone)]
pub(super) struct Placed {
    pub path: String,
    pub grant: u64,
}

enum State {
    Absent,
    /// A write has gone out, and its reply has not come.
    Unknown,
    Placed(Placed),
}

impl Node {
    pub fn new(lock: String, prefix: String) -> Self {
        Self {
            lock,
            prefix,
            is_abandoned: AtomicBool::new(false),
            follower: parking_lot::Mutex::default(),
            state: Mutex::new(State::Absent),
        }
    }

    pub async fn placed(&self, zk: &Client) -> Result<Option<Placed>, Error> {
        self.resolve(zk, &mut *self.state.lock().await).await
    }

    /// Creates the node, and returns its siblings too, in the same round trip.
    pub async fn create(
        &self,
        zk: &Client,
        mode: LockMode,
        label: &[u8],
        acls: Acls<'static>,
    ) -> Result<(Placed, Vec<String>), Error> {
        let mut state = self.state.lock().await;
        let start = format!("{}/{}{}", self.lock, self.prefix, child::marker(mode));
        loop {
            *state = State::Unknown;
            let created = zk.create(
                &start,
                label,
                &CreateMode::EphemeralSequential.with_acls(acls),
            );
            let children = zk.list_children(&self.lock);
            let (stat, sequence) = match created.await {
                Err(Error::NoNode) => {
                    *state = State::Absent;
                    // The server may reap an empty container between any two steps.
                    match zk
                        .mkdir(&self.lock, &CreateMode::Container.with_acls(acls))
                        .await
                    {
                        Ok(()) | Err(Error::NoNode) => continue,
                        Err(error) => return Err(error),
                    }
                }
                created => created?,
            };
            let (path, grant) = (format!("{start}{sequence}"), stat.czxid as u64);
            let placed = Placed { path, grant };
            *state = State::Placed(placed.clone());
            return Ok((placed, children.await?));
        }
    }

    /// Swaps the write node for a read node with the same digits, as Curator names it.
    pub async fn downgrade(
        &self,
        zk: &Client,
        label: &Label,
        acls: Acls<'static>,
    ) -> Result<bool, Error> {
        let mut state = self.state.lock().await;
        let Some(Placed { path, grant }) = self.resolve(zk, &mut state).await? else {
            return Ok(false);
        };
        let [write, read] = [LockMode::Write, LockMode::Read].map(child::marker);
        let name = &path[self.lock.len()..];
        let new_path = format!("{}{}", self.lock, name.replace(&write, &read));
        if new_path == path {
            return Ok(true);
        }
        let label = Label {
            grant: Some(grant),
            ..label.clone()
        };
        let mut swap = zk.new_multi_writer();
        let options = CreateMode::Ephemeral.with_acls(acls);
        swap.add_create(&new_path, &label.to_bytes(), &options)?;
        swap.add_delete(&path, Some(UNTOUCHED))?;
        *state = State::Unknown;
        match swap.commit().await {
            Ok(_) => {
                *state = State::Placed(Placed {
                    path: new_path,
                    grant,
                })
            }
            Err(MultiWriteError::OperationFailed { .. }) => return Ok(false),
            Err(MultiWriteError::RequestFailed { source }) => return Err(source),
        }
        Ok(true)
    }

    /// Returns whether the node was there, and not revoked.
    pub async fn delete(&self, zk: &Client) -> Result<bool, Error> {
        self.follower.lock().take();
        let mut state = self.state.lock().await;
        let Some(Placed { path, .. }) = self.resolve(zk, &mut state).await? else {
            return Ok(false);
        };
        let deleted = match zk.delete(&path, Some(UNTOUCHED)).await {
            Err(Error::BadVersion) => zk.delete(&path, None).await.map(|()| false),
            deleted => deleted.map(|()| true),
        };
        match deleted {
            Err(Error::NoNode) => Ok(false),
            deleted => deleted,
        }
    }

    /// Finds the node by its prefix if a reply was lost.
    async fn resolve(&self, zk: &Client, state: &mut State) -> Result<Option<Placed>, Error> {
        if matches!(state, State::Unknown) {
            *state = match self.search(zk).await {
                Ok(placed) => State::Placed(placed),
                Err(Error::NoNode) => State::Absent,
                Err(error) => return Err(error),
            };
        }
        match state {
            State::Placed(placed) => Ok(Some(placed.clone())),
            _ => Ok(None),
        }
    }

    async fn search(&self, zk: &Client) -> Result<Placed, Error> {
        // The server that we have moved to may lag behind the one that took the write.
        zk.sync(&self.lock).await?;
        let children = zk.list_children(&self.lock).await?;
        let own = children
            .iter()
            .filter(|name| name.starts_with(&self.prefix));
        for child in own.filter_map(|name| Child::parse(name)) {
            let path = format!("{}/{}", self.lock, child.name);
            let (data, stat) = zk.get_data(&path).await?;
            // One from an earlier session is about to go.
            if stat.ephemeral_owner == zk.session_id().0 {
                let grant = child::grant(&data, &stat);
                return Ok(Placed { path, grant });
            }
        }
        Err(Error::NoNode)
    }
}

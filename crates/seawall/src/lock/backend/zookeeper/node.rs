//! One claim's node, within one session.

use std::sync::atomic::AtomicBool;

use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError};

use super::child::{self, Child, NodeData};
use crate::lock::info::LockMode;

/// Only a revocation writes to a node, so any other version means that it was revoked.
pub(super) const FIRST_VERSION: i32 = 0;

pub(super) struct Node {
    pub lock: String,
    pub prefix: String,
    /// Set when a release has failed: the session then keeps trying to delete the node.
    pub is_abandoned: AtomicBool,
    /// The task that watches the queue for a waiter.
    pub watch_task: parking_lot::Mutex<Option<AbortOnDropHandle<()>>>,
    state: Mutex<State>,
}

#[derive(Clone)]
pub(super) struct CreatedNode {
    pub path: String,
    pub grant: u64,
}

enum State {
    Absent,
    /// A write has gone out, and its reply has not come.
    Unknown,
    Created(CreatedNode),
}

impl Node {
    pub fn new(lock: String, prefix: String) -> Self {
        Self {
            lock,
            prefix,
            is_abandoned: AtomicBool::new(false),
            watch_task: parking_lot::Mutex::default(),
            state: Mutex::new(State::Absent),
        }
    }

    pub async fn created_node(&self, zk: &Client) -> Result<Option<CreatedNode>, Error> {
        self.resolve(zk, &mut *self.state.lock().await).await
    }

    /// Creates the node, and returns its siblings too, in the same round trip.
    pub async fn create(
        &self,
        zk: &Client,
        mode: LockMode,
        node_data: &[u8],
        acls: Acls<'static>,
    ) -> Result<(CreatedNode, Vec<String>), Error> {
        let mut state = self.state.lock().await;
        let start = format!("{}/{}{}", self.lock, self.prefix, child::marker(mode));
        loop {
            *state = State::Unknown;
            let created = zk.create(
                &start,
                node_data,
                &CreateMode::EphemeralSequential.with_acls(acls),
            );
            let children = zk.list_children(&self.lock);
            let (stat, sequence) = match created.await {
                Err(Error::NoNode) => {
                    *state = State::Absent;
                    // The server may delete an empty container node between any two steps.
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
            let created_node = CreatedNode { path, grant };
            *state = State::Created(created_node.clone());
            return Ok((created_node, children.await?));
        }
    }

    /// Swaps the write node for a read node with the same digits, as Curator names it.
    pub async fn downgrade(
        &self,
        zk: &Client,
        node_data: &NodeData,
        acls: Acls<'static>,
    ) -> Result<bool, Error> {
        let mut state = self.state.lock().await;
        let Some(CreatedNode { path, grant }) = self.resolve(zk, &mut state).await? else {
            return Ok(false);
        };
        let [write, read] = [LockMode::Write, LockMode::Read].map(child::marker);
        let name = &path[self.lock.len()..];
        let new_path = format!("{}{}", self.lock, name.replace(&write, &read));
        if new_path == path {
            return Ok(true);
        }
        let node_data = NodeData {
            grant: Some(grant),
            ..node_data.clone()
        };
        let mut swap = zk.new_multi_writer();
        let options = CreateMode::Ephemeral.with_acls(acls);
        swap.add_create(&new_path, &node_data.to_bytes(), &options)?;
        swap.add_delete(&path, Some(FIRST_VERSION))?;
        *state = State::Unknown;
        match swap.commit().await {
            Ok(_) => {
                *state = State::Created(CreatedNode {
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
        self.watch_task.lock().take();
        let mut state = self.state.lock().await;
        let Some(CreatedNode { path, .. }) = self.resolve(zk, &mut state).await? else {
            return Ok(false);
        };
        let deleted = match zk.delete(&path, Some(FIRST_VERSION)).await {
            Err(Error::BadVersion) => zk.delete(&path, None).await.map(|()| false),
            deleted => deleted.map(|()| true),
        };
        match deleted {
            Err(Error::NoNode) => Ok(false),
            deleted => deleted,
        }
    }

    /// Finds the node by its prefix if a reply was lost.
    async fn resolve(&self, zk: &Client, state: &mut State) -> Result<Option<CreatedNode>, Error> {
        if matches!(state, State::Unknown) {
            *state = match self.search(zk).await {
                Ok(created_node) => State::Created(created_node),
                Err(Error::NoNode) => State::Absent,
                Err(error) => return Err(error),
            };
        }
        match state {
            State::Created(created_node) => Ok(Some(created_node.clone())),
            _ => Ok(None),
        }
    }

    async fn search(&self, zk: &Client) -> Result<CreatedNode, Error> {
        // The server that we have moved to may lag behind the one that took the write.
        zk.sync(&self.lock).await?;
        let children = zk.list_children(&self.lock).await?;
        let own = children
            .iter()
            .filter(|name| name.starts_with(&self.prefix));
        for child in own.filter_map(|name| Child::parse(name)) {
            let path = format!("{}/{}", self.lock, child.name);
            let (data, stat) = zk.get_data(&path).await?;
            // A node from an earlier session does not count, since it is about to be deleted.
            if stat.ephemeral_owner == zk.session_id().0 {
                let grant = child::grant(&data, &stat);
                return Ok(CreatedNode { path, grant });
            }
        }
        Err(Error::NoNode)
    }
}

//! The locks of a [`Seawall`](crate::Seawall), which connect only if they are used.

use std::sync::{Arc, LazyLock};

use tokio::runtime::Handle;

use super::builder::connector_for;
use super::claim_table::ClaimTable;
use super::engine::Engine;
use super::locks::Locks;
use crate::ConnectError;
use crate::address::Address;

pub(crate) struct LazyLocks {
    locks: LazyLock<Locks, Box<dyn FnOnce() -> Locks + Send>>,
    claims: Arc<ClaimTable>,
}

impl LazyLocks {
    pub(crate) fn new(address: &Address, namespace: &str) -> Result<Self, ConnectError> {
        let client = Locks::builder().namespace(namespace).client()?;
        let (connect, runtime) = (connector_for(address)?, Handle::current());
        let claims = client.claims.clone();
        let start = move || {
            let _within = runtime.enter();
            let engine = Engine::start(connect(client.clone()), &client, None);
            // The outcome can be ignored, since each call reports what is wrong with the server.
            let connecting = engine.clone();
            runtime.spawn(async move { connecting.backend().established().await });
            Locks { engine }
        };
        let locks = LazyLock::new(Box::new(start) as _);
        Ok(Self { locks, claims })
    }

    pub(crate) fn get(&self) -> &Locks {
        &self.locks
    }

    pub(crate) async fn shutdown(&self) {
        self.claims.close();
        if let Some(locks) = LazyLock::get(&self.locks) {
            locks.shutdown().await;
        }
    }
}

//! The locks of a [`Seawall`](crate::Seawall), which connect only if they are used.

use std::sync::{Arc, LazyLock};

use tokio::runtime::Handle;

use super::engine::{Claims, Engine};
use super::{Locks, backend};
use crate::ConnectError;
use crate::address::Address;

pub(crate) struct LazyLocks {
    locks: LazyLock<Locks, Box<dyn FnOnce() -> Locks + Send>>,
    claims: Arc<Claims>,
}

impl LazyLocks {
    pub(crate) fn new(address: &Address, namespace: &str) -> Result<Self, ConnectError> {
        let client = Locks::builder().namespace(namespace).client()?;
        let (open, runtime) = (backend::choose(address)?, Handle::current());
        let claims = client.claims.clone();
        let start = move || {
            let _within = runtime.enter();
            let engine = Engine::start(open(client.clone()), &client, None);
            // Whatever is wrong with the server, each call reports it too.
            let connecting = engine.clone();
            runtime.spawn(async move { connecting.backend.established().await });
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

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
    /// `None` if other handles share the locks, which then outlive this one.
    claims: Option<Arc<ClaimTable>>,
}

impl LazyLocks {
    pub(crate) fn new(address: &Address, namespace: &str) -> Result<Self, ConnectError> {
        let client = Locks::builder().namespace(namespace).client()?;
        let (connect, runtime) = (connector_for(address)?, Handle::current());
        let claims = Some(client.claims.clone());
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

    /// The locks of a test fleet.
    pub(crate) fn in_memory() -> Locks {
        let locks = Address::parse("memory://")
            .and_then(|address| Self::new(&address, crate::name::DEFAULT_NAMESPACE));
        locks.expect("the default settings are valid").get().clone()
    }

    pub(crate) fn shared(locks: &Locks) -> Self {
        let locks = locks.clone();
        let locks = LazyLock::new(Box::new(move || locks) as _);
        Self {
            locks,
            claims: None,
        }
    }

    pub(crate) fn get(&self) -> &Locks {
        &self.locks
    }

    pub(crate) async fn shutdown(&self) {
        let Some(claims) = &self.claims else { return };
        claims.close();
        if let Some(locks) = LazyLock::get(&self.locks) {
            locks.shutdown().await;
        }
    }
}

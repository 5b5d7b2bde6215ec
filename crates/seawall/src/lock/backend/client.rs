use std::sync::Arc;

use crate::lock::claim_table::ClaimTable;
use crate::lock::lease::LeaseTime;
use crate::process;

/// What a backend knows of the client that it serves.
#[derive(Clone)]
pub(in crate::lock) struct Client {
    /// Sixteen random hexadecimal digits. With a claim's serial they make its id.
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub namespace: String,
    pub lease: LeaseTime,
    pub allow_eviction: bool,
    pub claims: Arc<ClaimTable>,
}

impl Client {
    pub fn new(namespace: &str, lease: LeaseTime, allow_eviction: bool) -> Self {
        Self {
            id: process::random_id(),
            host: process::host(),
            pid: std::process::id(),
            namespace: namespace.into(),
            lease,
            allow_eviction,
            claims: Arc::default(),
        }
    }

    /// The same client as a standby connection sees it. That only renews, so it has no waiters to wake.
    #[cfg(any(feature = "redis", feature = "sql"))]
    pub fn for_standby(&self) -> Self {
        Self {
            claims: Arc::default(),
            ..self.clone()
        }
    }

    /// A lock's name in another client's layout, which knows no namespaces. The namespace becomes a
    /// prefix, except for the default one.
    #[cfg(any(feature = "redis", feature = "zookeeper"))]
    pub fn shared_name<'a>(&self, name: &'a str) -> std::borrow::Cow<'a, str> {
        match self.namespace == crate::name::DEFAULT_NAMESPACE {
            true => name.into(),
            false => format!("{}:{name}", self.namespace).into(),
        }
    }

    /// Undoes [`shared_name`](Self::shared_name), for a name in this namespace.
    #[cfg(feature = "zookeeper")]
    pub fn own_name<'a>(&self, shared: &'a str) -> Option<&'a str> {
        shared.strip_prefix(&*self.shared_name(""))
    }
}

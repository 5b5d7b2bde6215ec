use std::sync::Arc;

use crate::lock::engine::{Claims, Lease};
use crate::process;

/// What a backend knows of the client that it serves.
#[derive(Clone)]
pub(in crate::lock) struct Client {
    /// Sixteen random hexadecimal digits. With a claim's serial they make its id.
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub namespace: String,
    pub lease: Lease,
    pub allow_eviction: bool,
    pub claims: Arc<Claims>,
}

impl Client {
    pub fn new(namespace: &str, lease: Lease, allow_eviction: bool) -> Self {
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

    /// A lock's name in another client's layout, which knows no namespaces. In the default
    /// namespace it stays as it is.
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

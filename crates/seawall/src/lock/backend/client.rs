use std::sync::Arc;

use crate::lock::engine::{Claims, Lease};

const MAX_HOST_BYTES: usize = 64;

/// What a backend knows of the client that it serves.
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
        let system = rustix::system::uname();
        let mut host = system.nodename().to_string_lossy().into_owned();
        host.truncate(host.floor_char_boundary(MAX_HOST_BYTES));
        // Not `fastrand`: it seeds from the time, which cloned machines can share.
        let random = getrandom::u64().expect("the system has a source of randomness");
        Self {
            id: format!("{random:016x}"),
            host,
            pid: std::process::id(),
            namespace: namespace.into(),
            lease,
            allow_eviction,
            claims: Arc::default(),
        }
    }
}

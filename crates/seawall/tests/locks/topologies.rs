//! The suite behind Sentinels and on a cluster. A client of either finds its own way to the
//! servers, so no proxy can stand before it alone.

use std::sync::LazyLock;

use testkit::{Access, Deployment, Topology};

mod sentinel {
    use super::*;

    static SHARED: LazyLock<Deployment> =
        LazyLock::new(|| Deployment::start(Topology::Sentinel, Access::Direct));

    crate::suite::conformance! {
        #[ignore = "needs redis-server"]
        url: SHARED.url(),
        rwlock: yes, semaphore: yes, queue: yes, processes: no, network: no,
    }
}

mod cluster {
    use super::*;

    static SHARED: LazyLock<Deployment> =
        LazyLock::new(|| Deployment::start(Topology::Cluster, Access::Direct));

    crate::suite::conformance! {
        #[ignore = "needs redis-server"]
        url: SHARED.url(),
        rwlock: yes, semaphore: yes, queue: yes, processes: no, network: no,
    }
}

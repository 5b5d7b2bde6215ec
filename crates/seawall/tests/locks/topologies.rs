//! The suite behind Sentinels and on a cluster, in each layout. A client of either finds its own
//! way to the servers, so no proxy can stand before it alone.

use std::sync::LazyLock;

use testkit::{Access, Deployment, Topology};

use crate::layouts::with_layout;

macro_rules! in_each_layout {
    ($module:ident, $topology:expr) => {
        mod $module {
            use super::*;

            static SHARED: LazyLock<Deployment> =
                LazyLock::new(|| Deployment::start($topology, Access::Direct).steady());

            crate::suite::conformance! {
                #[ignore = "needs redis-server"]
                url: SHARED.url(),
                rwlock: yes, semaphore: yes, queue: yes, processes: no, network: no,
            }

            mod redisson {
                crate::suite::conformance! {
                    #[ignore = "needs redis-server"]
                    url: super::with_layout(super::SHARED.url(), "redisson"),
                    rwlock: yes, semaphore: no, queue: no, processes: no, network: no,
                }
            }

            /// On servers of its own, since it cannot share keys with Redisson's layout.
            #[cfg(feature = "tls")]
            mod plain_by_tls {
                use super::*;

                pub static SECURE: LazyLock<Deployment> =
                    LazyLock::new(|| Deployment::start($topology, Access::Tls).steady());

                crate::suite::conformance! {
                    #[ignore = "needs redis-server and openssl"]
                    url: with_layout(SECURE.url(), "plain"),
                    rwlock: no, semaphore: no, queue: no, processes: no, network: no,
                }

                #[tokio::test(flavor = "multi_thread")]
                #[ignore = "needs redis-server and openssl"]
                async fn the_other_layouts_wake_their_waiters_too() {
                    for url in [SECURE.url(), with_layout(SECURE.url(), "redisson")] {
                        let fixture = crate::fixture::Fixture::new(url, "other layouts");
                        crate::suite::rwlock::a_downgrade_admits_readers_and_no_writer(&fixture)
                            .await;
                    }
                }
            }
        }
    };
}

in_each_layout!(sentinel, Topology::Sentinel);
in_each_layout!(cluster, Topology::Cluster);

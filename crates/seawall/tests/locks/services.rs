//! The suite on managed services, as the proxy imitates them.
//!
//! Where shards hide behind one address, a client that loses its connection pauses everyone's grants
//! for a lease. The parts that cut or stop a client would wait that out, so they are left out there.

use std::sync::LazyLock;
use std::sync::mpsc;

use seawall::Locks;
use testkit::{Profile, Service};

/// Starts the service, and a client that stays. Without one, a server that hides its identity would
/// count as replaced between two tests.
fn start(profile: Profile) -> Service {
    let (service, (connected, is_connected)) = (Service::start(profile), mpsc::channel());
    let url = testkit::without_restart_wait(&service.url());
    std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(async {
            let settings = Locks::builder().lease(crate::fixture::LONG_LEASE);
            let _locks = settings.connect(&url).await.unwrap();
            connected.send(()).unwrap();
            std::future::pending::<()>().await
        })
    });
    is_connected.recv().unwrap();
    service
}

macro_rules! on_service {
    ($module:ident, $profile:ident, client_faults: $faults:tt) => {
        mod $module {
            use super::*;

            static SHARED: LazyLock<Service> = LazyLock::new(|| start(Profile::$profile));

            crate::suite::conformance! {
                #[ignore = "needs redis-server"]
                url: SHARED.url(),
                rwlock: yes, semaphore: yes, queue: yes, processes: $faults, network: $faults,
            }
        }
    };
}

on_service!(redis_6_0, Redis60, client_faults: yes);
on_service!(dragonfly, Dragonfly, client_faults: yes);
on_service!(enterprise, RedisEnterprise, client_faults: no);
on_service!(serverless, ServerlessWithPolicy, client_faults: no);

mod redisson_on_enterprise {
    use super::*;

    static SHARED: LazyLock<Service> = LazyLock::new(|| start(Profile::RedisEnterprise));

    crate::suite::conformance! {
        #[ignore = "needs redis-server"]
        url: crate::layouts::with_layout(SHARED.url(), "redisson"),
        rwlock: yes, semaphore: no, queue: no, processes: no, network: no,
    }
}

//! Where a test runs: a backend's URL, and a lock name that no other test uses.

use std::time::{Duration, Instant};

use seawall::{ConnectError, Guard, LockError, LockInfo, Locks, LocksBuilder};
use testkit::{PATIENCE, Proxy, eventually, in_time, without_restart_wait};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;
use url::Url;

/// So long that no renewal or expiry falls within a test. Whatever happens was not caused by a timer.
pub const LONG_LEASE: Duration = Duration::from_secs(600);
/// For tests that wait out a lease. A holder survives over a second without the processor.
pub const SHORT_LEASE: Duration = Duration::from_secs(4);

pub struct Fixture {
    pub url: String,
    pub name: String,
    only_client: OnceCell<Locks>,
}

impl Fixture {
    pub fn new(url: impl Into<String>, name: &str) -> Self {
        Self {
            url: url.into(),
            name: name.into(),
            only_client: OnceCell::new(),
        }
    }

    /// A client with connections of its own, as another process would have.
    pub async fn client(&self) -> Locks {
        self.client_with(Locks::builder().lease(LONG_LEASE)).await
    }

    pub async fn short_lease_client(&self) -> Locks {
        self.client_with(Locks::builder().lease(SHORT_LEASE)).await
    }

    pub async fn client_with(&self, settings: LocksBuilder) -> Locks {
        let url = without_restart_wait(&self.url);
        let connect = async || {
            let began = Instant::now();
            loop {
                match settings.clone().connect(&url).await {
                    // A server that is left waiting for the processor looks like one that is away.
                    Err(ConnectError::Unreachable { .. }) if began.elapsed() < PATIENCE => {
                        a_moment().await
                    }
                    outcome => return outcome.unwrap(),
                }
            }
        };
        if self.url == "memory://" {
            return self.only_client.get_or_init(connect).await.clone();
        }
        connect().await
    }

    /// The same backend and name, behind a fault proxy.
    pub fn behind_proxy(&self) -> (Self, Proxy) {
        let mut url = Url::parse(&self.url).unwrap();
        let proxy = Proxy::start(&format!("127.0.0.1:{}", url.port().unwrap())).unwrap();
        url.set_port(Some(proxy.port())).unwrap();
        (Self::new(url, &self.name), proxy)
    }

    pub async fn until(&self, locks: &Locks, what: &str, holds: impl Fn(LockInfo) -> bool) {
        let seen = async || locks.inspect(&self.name).await.is_ok_and(&holds);
        eventually(what, seen).await;
    }

    pub async fn until_waiting(&self, locks: &Locks, count: usize) {
        let queued = |lock: LockInfo| lock.waiters.len() == count;
        self.until(locks, "the waiters are queued", queued).await;
    }

    pub async fn until_free(&self, locks: &Locks) {
        self.until(locks, "the lock is free", |l| l.is_free()).await;
    }

    pub async fn lock(&self, locks: &Locks) -> Guard {
        let mutex = locks.mutex(&self.name);
        in_time("the mutex", retry_while_unavailable(|| mutex.lock()))
            .await
            .unwrap()
    }

    pub async fn is_busy(&self, locks: &Locks) -> bool {
        let Some(guard) = locks.mutex(&self.name).try_lock().await.unwrap() else {
            return true;
        };
        guard.unlock().await.unwrap();
        false
    }

    /// Waits for the mutex in a task of its own.
    pub fn spawn_waiter(&self, locks: &Locks) -> Waiter {
        let mutex = locks.mutex(&self.name);
        tokio::spawn(async move { mutex.lock().await })
    }
}

/// Asks again while the server is too slow for the lease's time limit on a call.
pub async fn retry_while_unavailable<T, F>(ask: impl Fn() -> F) -> Result<T, LockError>
where
    F: Future<Output = Result<T, LockError>>,
{
    loop {
        match ask().await {
            Err(LockError::Unavailable(_)) => a_moment().await,
            answer => return answer,
        }
    }
}

pub type Waiter<G = Guard> = JoinHandle<Result<G, LockError>>;

pub async fn granted<G>(waiter: Waiter<G>) -> G {
    let outcome = in_time("the waiter is granted", waiter).await;
    outcome.unwrap().unwrap()
}

/// Long enough for a lock that wrongly lets a waiter in to have done so.
pub async fn a_moment() {
    tokio::time::sleep(Duration::from_millis(100)).await;
}

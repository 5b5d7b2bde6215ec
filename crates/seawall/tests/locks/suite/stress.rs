//! Cancellation at every step and at random ones, with the history checked for L1 and L2.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use seawall::{Guard, LockError, Locks};
use testkit::in_time;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use crate::fixture::Fixture;
use crate::history::{History, Hold};

const CLIENTS: u64 = 3;
const TASKS: u64 = 3;
const HOLDS: usize = 15;

/// Drops `future` if it is still pending after so many polls.
async fn cancel_after<T>(mut polls: u32, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|cx| {
        polls -= 1;
        match future.as_mut().poll(cx) {
            Poll::Pending if polls == 0 => Poll::Ready(None),
            outcome => outcome.map(Some),
        }
    })
    .await
}

pub async fn cancelling_at_any_step_leaves_the_lock_free(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let mutex = a.mutex(&fixture.name);
    for polls in 1.. {
        let cycle = async { mutex.lock().await?.unlock().await };
        let outcome = in_time("the cycle", cancel_after(polls, cycle)).await;
        fixture.lock(&b).await.unlock().await.unwrap();
        if let Some(finished) = outcome {
            finished.unwrap();
            break;
        }
    }
    fixture.until_free(&b).await;
}

#[derive(Clone, Copy)]
enum Kind {
    Mutex,
    RwLock,
    Semaphore,
}

impl Kind {
    fn capacity(self) -> u32 {
        match self {
            Self::Mutex => 1,
            Self::RwLock => 100,
            Self::Semaphore => 4,
        }
    }

    fn pick_weight(self, rng: &mut Rng) -> u32 {
        match self {
            Self::RwLock if rng.u8(..4) > 0 => 1,
            Self::Mutex | Self::RwLock => self.capacity(),
            Self::Semaphore => rng.u32(1..=3),
        }
    }

    async fn take(self, locks: &Locks, name: &str, weight: u32) -> Result<Guard, LockError> {
        match self {
            Self::Mutex => locks.mutex(name).lock().await,
            Self::RwLock if weight == 1 => locks.rwlock(name).read().await,
            Self::RwLock => locks.rwlock(name).write().await.map(Guard::from),
            Self::Semaphore => locks.semaphore(name, 4).acquire_many(weight).await,
        }
    }
}

async fn contend(kind: Kind, locks: Locks, name: String, mut rng: Rng, history: History) {
    let mut holds = 0;
    while holds < HOLDS {
        let weight = kind.pick_weight(&mut rng);
        let take = kind.take(&locks, &name, weight);
        let taken = match rng.u8(..4) {
            0 => cancel_after(rng.u32(1..4), take).await,
            1 => timeout(Duration::from_micros(rng.u64(..3000)), take)
                .await
                .ok(),
            _ => Some(in_time("a turn", take).await),
        };
        let Some(guard) = taken.transpose().unwrap() else {
            continue;
        };
        let token = guard.token();
        match rng.u8(..4) {
            0 => {
                history
                    .record(Hold { token, weight }, sleep(Duration::from_millis(1)))
                    .await
            }
            _ => history.record(Hold { token, weight }, yield_now()).await,
        }
        holds += 1;
        match rng.u8(..3) {
            0 => drop(guard),
            1 => drop(cancel_after(1, guard.unlock()).await),
            _ => guard.unlock().await.unwrap(),
        }
    }
}

async fn stress(fixture: &Fixture, kind: Kind) {
    let (history, mut tasks) = (History::default(), JoinSet::new());
    for client in 0..CLIENTS {
        let locks = fixture.client().await;
        for task in 0..TASKS {
            let rng = Rng::with_seed(client * TASKS + task);
            tasks.spawn(contend(
                kind,
                locks.clone(),
                fixture.name.clone(),
                rng,
                history.clone(),
            ));
        }
    }
    tasks.join_all().await;
    assert_eq!(
        history.check(kind.capacity()),
        Ok((CLIENTS * TASKS) as usize * HOLDS)
    );
    fixture.until_free(&fixture.client().await).await;
}

pub async fn a_lock_that_changes_hands_all_the_time_can_be_inspected(fixture: &Fixture) {
    let mut tasks = JoinSet::new();
    for _ in 0..CLIENTS {
        let mutex = fixture.client().await.mutex(&fixture.name);
        tasks.spawn(async move {
            loop {
                _ = mutex.lock().await;
                yield_now().await;
            }
        });
    }
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let proxied = proxied_fixture.client().await;
    // Many holders come and go within one round trip.
    proxy.delay_replies(Duration::from_millis(50));
    for _ in 0..3 {
        assert!(proxied.inspect(&fixture.name).await.unwrap().holders.len() <= 1);
    }
}

pub async fn a_mutex_keeps_its_promises_under_random_cancellation(fixture: &Fixture) {
    stress(fixture, Kind::Mutex).await;
}

pub async fn a_rwlock_keeps_its_promises_under_random_cancellation(fixture: &Fixture) {
    stress(fixture, Kind::RwLock).await;
}

pub async fn a_semaphore_keeps_its_promises_under_random_cancellation(fixture: &Fixture) {
    stress(fixture, Kind::Semaphore).await;
}

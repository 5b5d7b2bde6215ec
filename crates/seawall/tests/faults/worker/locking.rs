//! Takes locks, and makes fenced writes under them.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Guard, LockError, Locks};
use tokio::time::sleep;

use super::recipes::SetNx;
use super::{LEASE, Worker, up_to};
use crate::backend::Backend;
use crate::database::Counter;
use crate::history::{Lock, Operation, PERMITS, now};

pub async fn work(worker: &Worker) {
    let backend = worker.config.backend;
    if backend == Backend::UsualRecipes {
        let recipe = SetNx::connect(&worker.config.url).await;
        let hold = async || {
            let token = recipe.lock().await;
            hold(worker, Lock::Slow, true, token, || true).await;
            recipe.unlock(token).await;
        };
        return worker.repeat(10, hold).await;
    }

    let locks = loop {
        match Locks::builder()
            .lease(LEASE)
            .connect(&worker.config.url)
            .await
        {
            Ok(locks) => break locks,
            Err(_) => up_to(200).await,
        }
    };
    // A Java server that has just started can be too slow for a call's time limit.
    while locks.mutex("first").lock().await.is_err() {
        up_to(200).await;
    }
    let mut tasks = vec![(Lock::Busy, 20), (Lock::Busy, 20), (Lock::Slow, 1500)];
    tasks.extend(backend.has_rwlock().then_some((Lock::ReadWrite, 20)));
    tasks.extend(backend.has_queue().then_some((Lock::Semaphore, 20)));
    let task = async |(lock, pause)| {
        worker
            .repeat(pause, async || take(worker, &locks, lock).await)
            .await
    };
    join_all(tasks.into_iter().map(task)).await;
}

async fn take(worker: &Worker, locks: &Locks, lock: Lock) {
    let (name, began) = (format!("{lock:?}"), now());
    let use_it = async |guard: Result<&Guard, &LockError>, is_exclusive| {
        let is_granted = guard.is_ok();
        worker
            .recorder
            .record(began, Operation::Wait { lock, is_granted });
        match guard {
            Ok(guard) => {
                hold(worker, lock, is_exclusive, guard.token(), || {
                    guard.is_valid()
                })
                .await
            }
            Err(_) => up_to(100).await,
        }
    };
    match lock {
        Lock::Busy | Lock::Slow => use_it(locks.mutex(name).lock().await.as_ref(), true).await,
        Lock::ReadWrite if fastrand::u8(..3) == 0 => {
            use_it(locks.rwlock(name).write().await.as_deref(), true).await;
        }
        Lock::ReadWrite => use_it(locks.rwlock(name).read().await.as_ref(), false).await,
        Lock::Semaphore => {
            let semaphore = locks.semaphore(name, PERMITS as u32);
            use_it(semaphore.acquire().await.as_ref(), false).await;
        }
    }
}

async fn hold(
    worker: &Worker,
    lock: Lock,
    is_exclusive: bool,
    token: u64,
    is_valid: impl Fn() -> bool,
) {
    let began = now();
    let span = match lock {
        Lock::Slow if fastrand::u8(..3) > 0 => LEASE.mul_f64(1.0 + fastrand::f64() / 2.0),
        _ => Duration::from_millis(fastrand::u64(..10)),
    };
    // The time is read before the guard, so the guard was valid until then.
    let mut valid_until = None;
    loop {
        let time = now();
        if !is_valid() {
            worker.recorder.record(began, Operation::Loss { lock });
            break;
        }
        let is_over = valid_until.replace(time).is_some() && time > began + span;
        if is_over || worker.finishing.is_cancelled() {
            break;
        }
        sleep(span.min(Duration::from_millis(10))).await;
    }
    if let Some(ended) = valid_until {
        let operation = Operation::Hold {
            lock,
            is_exclusive,
            token,
        };
        worker.recorder.record_span(began, ended, operation);
    }
    if is_exclusive {
        let began = now();
        let place = Counter::open(&worker.config.directory, format!("{lock:?}")).raise();
        let was_valid = is_valid();
        worker.recorder.record(
            began,
            Operation::Fenced {
                lock,
                token,
                place,
                was_valid,
            },
        );
    }
}

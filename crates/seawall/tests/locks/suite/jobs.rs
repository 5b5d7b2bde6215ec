//! `once_per` and `lead`.

use std::future::pending;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use seawall::{Guard, Locks};
use testkit::{eventually, in_time};
use tokio::sync::mpsc;

use crate::child_client;
use crate::fixture::{Fixture, a_moment, retry_while_unavailable};

const SHORT_PERIOD: Duration = Duration::from_millis(300);

/// A period that will not end during the test.
pub fn long_period() -> Duration {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let seconds = (100_000..).find(|period| now % period < period / 2);
    Duration::from_secs(seconds.unwrap())
}

/// Runs many jobs whose periods then end, and after them the job `last`, whose period does not.
pub async fn run_jobs_with_short_periods(locks: &Locks) {
    for job in 0..50 {
        let run = locks.once_per(job.to_string(), Duration::from_millis(1));
        assert!(run.await.unwrap().is_some());
    }
    a_moment().await;
    let last = locks.once_per("last", long_period()).await;
    assert!(last.unwrap().is_some());
}

async fn once_per(fixture: &Fixture, locks: &Locks, period: Duration) -> Option<Guard> {
    let attempt = retry_while_unavailable(|| locks.once_per(&fixture.name, period));
    attempt.await.unwrap()
}

pub async fn one_of_many_callers_runs_in_a_period(fixture: &Fixture) {
    let (clients, period) = (
        join_all([(); 3].map(|()| fixture.client())).await,
        long_period(),
    );
    let attempt = async |locks| match once_per(fixture, locks, period).await {
        Some(guard) => guard.unlock().await.map(|()| 1).unwrap(),
        None => 0,
    };
    let runs = join_all(clients.iter().chain(&clients).map(attempt)).await;
    assert_eq!(runs.iter().sum::<u32>(), 1);

    // The period stays used up after its run, and another job has periods of its own.
    assert!(
        once_per(fixture, &fixture.client().await, period)
            .await
            .is_none()
    );
    assert!(clients[0].inspect(&fixture.name).await.unwrap().is_free());
    let other = Fixture::new("", &format!("{}/../'é{{", fixture.name));
    assert!(once_per(&other, &clients[0], period).await.is_some());
}

pub async fn runs_never_outnumber_their_periods(fixture: &Fixture) {
    let clients = [fixture.client().await, fixture.client().await];
    let period_now = || UNIX_EPOCH.elapsed().unwrap().as_millis() / SHORT_PERIOD.as_millis();
    let (first_period, mut runs) = (period_now(), 0);
    eventually("four runs", async || {
        for locks in &clients {
            runs += u128::from(once_per(fixture, locks, SHORT_PERIOD).await.is_some());
        }
        runs >= 4
    })
    .await;
    // `memory://` reads the same time through another clock, which may put it in the next period.
    assert!(runs <= period_now() - first_period + 1 + u128::from(fixture.url == "memory://"));
}

pub async fn a_run_that_outlasts_its_period_is_not_joined_by_another(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let running = once_per(fixture, &a, SHORT_PERIOD).await.unwrap();
    tokio::time::sleep(SHORT_PERIOD * 2).await;
    assert!(once_per(fixture, &b, SHORT_PERIOD).await.is_none());

    let token = running.token();
    running.unlock().await.unwrap();
    assert!(once_per(fixture, &b, SHORT_PERIOD).await.unwrap().token() > token);
}

pub async fn a_leader_that_loses_its_lock_is_stopped_and_stands_again(fixture: &Fixture) {
    let (started, mut terms) = mpsc::unbounded_channel();
    let mut candidates = Vec::new();
    for _ in 0..2 {
        let (locks, name) = (fixture.short_lease_client().await, fixture.name.clone());
        let (started, index) = (started.clone(), candidates.len());
        // The receiver of each term is closed when its work is dropped.
        let work = async move |token| {
            let (stopped, _working) = mpsc::channel::<()>(1);
            started.send((index, token, stopped)).unwrap();
            pending::<()>().await
        };
        candidates.push(tokio::spawn(async move { locks.lead(name, work).await }));
    }
    let (_, first_token, first_work) = in_time("a leader", terms.recv()).await.unwrap();
    a_moment().await;
    assert!(terms.is_empty());

    let observer = fixture.client().await;
    observer.force_unlock(&fixture.name).await.unwrap();
    let (leader, second_token, _) = in_time("the next leader", terms.recv()).await.unwrap();
    in_time("the first work is dropped", first_work.closed()).await;
    assert!(second_token > first_token);

    candidates[leader].abort();
    let (last_leader, ..) = in_time("the other candidate", terms.recv()).await.unwrap();
    assert_ne!(last_leader, leader);
}

pub async fn a_run_that_hangs_ends_at_its_own_longest_hold(fixture: &Fixture) {
    let locks = fixture.short_lease_client().await;
    let job = locks.mutex(&fixture.name).max_hold(SHORT_PERIOD);
    let hung = retry_while_unavailable(|| job.once_per(SHORT_PERIOD)).await;
    let hung = hung.unwrap().unwrap();
    let runs = async || once_per(fixture, &locks, SHORT_PERIOD).await.is_some();
    eventually("a later period's run", runs).await;
    assert!(!hung.is_valid());
}

pub async fn a_killed_run_has_used_its_period_up(fixture: &Fixture) {
    let (locks, mut runner) = (fixture.client().await, child_client::spawn(fixture));
    child_client::take(&mut runner, "once").await;
    runner.kill();
    fixture.lock(&locks).await.unlock().await.unwrap();
    assert!(once_per(fixture, &locks, long_period()).await.is_none());
}

pub async fn a_leader_that_is_cut_off_stops_before_the_next_begins(fixture: &Fixture) {
    let (proxied, proxy) = fixture.behind_proxy();
    let (locks, name) = (proxied.short_lease_client().await, fixture.name.clone());
    let (started, mut terms) = mpsc::unbounded_channel();
    let work = async move |token| {
        let (stopped, _working) = mpsc::channel::<()>(1);
        started.send((token, stopped)).unwrap();
        pending::<()>().await
    };
    let leader = tokio::spawn(async move { locks.lead(name, work).await });
    let (first_token, first_work) = in_time("a leader", terms.recv()).await.unwrap();

    proxy.black_hole();
    let rival = fixture.client().await;
    let term = rival.lead(&fixture.name, async |token| (token, first_work.is_closed()));
    let (token, had_stopped) = in_time("the next leader", term).await.unwrap();
    assert!(had_stopped && token > first_token);

    proxy.heal();
    let (last_token, _) = in_time("another term", terms.recv()).await.unwrap();
    assert!(last_token > token);
    leader.abort();
}

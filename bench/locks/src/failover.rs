//! For how long a planned failover of Redis stops the grants.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use harness::{SEAWALL, Sheet, Target, Unit};
use seawall::Locks;
use testkit::{Access, Deployment, Topology, without_restart_wait};
use tokio::task::block_in_place;
use tokio::time::sleep;

const NAMES: usize = 16;
/// Longer than a lease, so that a pause which is not ended early is measured whole.
const LONGEST_WATCH: Duration = Duration::from_secs(12);

pub async fn round(sheet: &mut Sheet) {
    for (label, topology) in [
        (
            "Redis: longest wait in a `CLUSTER FAILOVER`",
            Topology::Cluster,
        ),
        ("… in a `SENTINEL FAILOVER`", Topology::Sentinel),
    ] {
        let seconds = longest_wait(topology).await.as_secs_f64();
        sheet
            .row(label, Unit::Seconds, Target::AtMost(1.0))
            .record(SEAWALL, seconds);
    }
}

async fn longest_wait(topology: Topology) -> Duration {
    let deployment = Deployment::start(topology, Access::Direct).steady();
    let locks = Locks::connect(&without_restart_wait(&deployment.url()))
        .await
        .unwrap();
    let until = Instant::now() + LONGEST_WATCH;
    let tasks =
        (0..NAMES).map(|name| tokio::spawn(keep_locking(locks.mutex(name.to_string()), until)));
    let tasks: Vec<_> = tasks.collect();
    block_in_place(|| {
        let replica = deployment.caught_up_replica_of(0);
        match topology {
            Topology::Cluster => deployment.nodes[replica]
                .redis
                .run(&["CLUSTER", "FAILOVER"]),
            _ => deployment.promote(replica),
        }
        deployment.await_promotion(replica);
    });
    join_all(tasks)
        .await
        .into_iter()
        .map(Result::unwrap)
        .max()
        .unwrap()
}

/// Returns the longest time from one grant to the next.
async fn keep_locking(mutex: seawall::Mutex, until: Instant) -> Duration {
    let (mut last_grant, mut longest) = (Instant::now(), Duration::ZERO);
    while last_grant < until {
        if let Ok(guard) = mutex.lock().await {
            longest = longest.max(last_grant.elapsed());
            last_grant = Instant::now();
            _ = guard.unlock().await;
        }
        sleep(Duration::from_millis(5)).await;
    }
    longest
}

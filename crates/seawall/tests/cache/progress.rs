//! C8: no mix of nested loads, writes, bad keys or sick neighbours stalls a read.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{BoxError, Error, Origin, Seawall};
use testkit::{eventually, in_time};
use tokio::time::{Instant, sleep, timeout};

use crate::database::{Database, Down};
use crate::fleet::*;

on_every_store![
    a_key_that_is_written_often_has_two_loads_at_most,
    only_the_bad_keys_of_a_batch_fail,
    a_database_that_is_down_is_not_asked_for_every_half,
    bad_keys_of_get_with_loaders_open_no_breaker,
    a_hung_cache_leaves_permits_for_its_neighbours,
    a_loader_that_reads_its_own_key_fails_at_once,
    a_batch_loader_may_read_keys_of_its_own_batch,
    batch_loaders_may_read_each_other,
    loaders_under_timeouts_get_through_a_budget_of_one,
];

on_shared_stores![
    nested_loaders_of_two_processes_do_not_deadlock,
    batch_loaders_of_two_processes_may_read_each_other,
];

async fn nested_loaders_of_two_processes_do_not_deadlock(fleet: Fleet) {
    fleet.db.fill(0..4);
    let build = async || {
        let wall = fleet.wall().await;
        let origin = Origin::new("db").max_concurrent(1).queue_timeout(HOUR);
        let settings = |name| wall.cache(name).origin(origin.clone()).load_timeout(HOUR);
        let customers = fleet.build(settings("customers"));
        let state = (fleet.db.clone(), customers.clone());
        let orders = settings("orders").build_with(state, async |(db, customers), id| {
            db.find(id).await?;
            Ok::<_, BoxError>(try_get(&customers, id).await?)
        });
        (orders.unwrap(), customers)
    };
    let ((orders_a, customers_a), (orders_b, customers_b)) = (build().await, build().await);

    // Each process's only permit goes to an order, and then it takes the lease of the customer
    // that the other's order needs.
    fleet.db.pause(2);
    let mut reads = vec![spawn_get(&orders_a, 1), spawn_get(&orders_b, 2)];
    fleet.db.until_paused(2).await;
    reads.extend([spawn_get(&customers_a, 2), spawn_get(&customers_b, 1)]);
    sleep(ms(200)).await;
    fleet.db.resume();

    for (read, id) in reads.into_iter().zip([1, 2, 2, 1]) {
        assert_eq!(answer(read).await, Some(id));
    }
    assert_eq!(fleet.db.queries(), 4);
}

async fn a_key_that_is_written_often_has_two_loads_at_most(fleet: Fleet) {
    let cache = fleet.member_with(|c| c.load_timeout(HOUR)).await;
    hold(&cache, 0).await;
    fleet.db.pause(usize::MAX);
    let mut reads = Vec::new();
    for version in 1..=30 {
        fleet.db.set(1, version);
        cache.invalidate(&1).await.unwrap();
        let misses = cache.stats().misses;
        reads.push((version, spawn_get(&cache, 1)));
        until_misses(&cache, misses + 1).await;
        fleet.db.until_paused(version.min(2) as usize).await;
    }
    assert_eq!(fleet.db.loads_of(1), 2);

    fleet.db.resume();
    for (version, read) in reads {
        assert!(answer(read).await >= Some(version));
    }
    assert_eq!((fleet.db.loads_of(1), fleet.db.state().peak), (3, 2));
}

async fn only_the_bad_keys_of_a_batch_fail(fleet: Fleet) {
    fn is_bad(id: &u64) -> bool {
        id % 100 == 7
    }
    let settings = fleet.wall().await.cache("rows");
    let cache = settings.build_batched_with(fleet.db.clone(), async |db, ids: Vec<u64>| {
        let has_bad_key = ids.iter().any(is_bad);
        db.find_all(ids)
            .await
            .and_then(|rows| if has_bad_key { Err(Down) } else { Ok(rows) })
    });
    let cache: Rows = cache.unwrap();
    fleet.db.fill(0..1000);

    for (id, result) in (0..).zip(cache.get_many(0..1000).await) {
        match result {
            Ok(value) => assert_eq!((value.as_deref(), is_bad(&id)), (Some(&id), false)),
            Err(error) => assert!(
                is_bad(&id) && matches!(error, Error::Load(_)),
                "{id}: {error}"
            ),
        }
    }
    // Each bad key costs at most two queries for each halving.
    assert!(fleet.db.queries() <= 10 * 2 * 10, "{}", fleet.db.queries());
}

async fn a_database_that_is_down_is_not_asked_for_every_half(fleet: Fleet) {
    let cache = fleet.build_batched(fleet.wall().await.cache("rows"));
    get(&cache, 5000).await;
    fleet.db.state().is_down = true;
    fleet.db.state().latency = ms(1);
    assert!(cache.get_many(0..1000).await.iter().all(Result::is_err));
    assert!(fleet.db.queries() < 50, "{}", fleet.db.queries());
}

async fn bad_keys_of_get_with_loaders_open_no_breaker(fleet: Fleet) {
    let cache = fleet.member().await;
    for id in 0..50 {
        let outcome = cache.get_with(&id, async || Err(Down)).await;
        assert!(matches!(outcome, Err(Error::Load(_))), "{outcome:?}");
    }
    let found = cache.get_with(&99, async || Ok::<_, Down>(Some(1))).await;
    assert_eq!(found.unwrap().as_deref(), Some(&1));
}

async fn a_hung_cache_leaves_permits_for_its_neighbours(fleet: Fleet) {
    let wall = fleet.wall().await;
    let healthy = fleet.build(wall.cache("healthy"));
    let hang = |_| pending::<Result<Option<u64>, Down>>();
    let hung: Rows = wall.cache("hung").load_timeout(HOUR).build(hang).unwrap();
    let _reads: Vec<_> = (0..100).map(|id| spawn_get(&hung, id)).collect();
    eventually("the hung loads", async || {
        wall.snapshot().origins[0].queued == 88
    })
    .await;
    assert!(healthy.get_many(0..50).await.iter().all(Result::is_ok));

    let failing: Rows = wall
        .cache("failing")
        .load_timeout(ms(1))
        .build(hang)
        .unwrap();
    let mut ids = 0..;
    eventually("its breaker opens", async || {
        matches!(
            try_get(&failing, ids.next().unwrap()).await,
            Err(Error::BreakerOpen { .. })
        )
    })
    .await;
    assert!(healthy.get_many(50..100).await.iter().all(Result::is_ok));
}

/// A cache whose loader gets that cache's handle.
fn recursive(build: impl FnOnce(Arc<OnceLock<Rows>>) -> Rows) -> Rows {
    let own = Arc::<OnceLock<Rows>>::default();
    own.get_or_init(|| build(Arc::clone(&own))).clone()
}

async fn a_loader_that_reads_its_own_key_fails_at_once(fleet: Fleet) {
    let settings = fleet.wall().await.cache("rows").load_timeout(HOUR);
    let load = async |own: Arc<OnceLock<Rows>>, id| try_get(own.get().unwrap(), (id + 1) % 3).await;
    let cache = recursive(|own| settings.build_with(own, load).unwrap());

    let error = in_time("an error", try_get(&cache, 0)).await.unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("read the key that it is loading"),
        "{error}"
    );
}

/// A cache of each key's level in a tree. Its batch loader queries its keys, and then reads their
/// parents from `parents`.
fn levels(fleet: &Fleet, settings: Settings, parents: Arc<OnceLock<Rows>>) -> Rows {
    let load = async |(db, parents): (Database, Arc<OnceLock<Rows>>), ids: Vec<u64>| {
        db.find_all(ids.clone()).await?;
        let (roots, children): (Vec<u64>, Vec<u64>) = ids.iter().partition(|&&id| id == 0);
        let parent_ids = Vec::from_iter(children.iter().map(|id| id / 2));
        let parents = parents.get().unwrap().get_many(parent_ids).await;
        let mut rows = Vec::from_iter(roots.into_iter().map(|root| (root, 0)));
        for (id, parent) in children.into_iter().zip(parents) {
            rows.push((id, *parent?.unwrap() + 1));
        }
        Ok::<_, BoxError>(rows)
    };
    let state = (fleet.db.clone(), parents);
    let settings = settings.load_timeout(HOUR);
    settings.build_batched_with(state, load).unwrap()
}

async fn expect_levels(cache: &Rows, ids: impl IntoIterator<Item = u64> + Clone) {
    let levels = in_time("the levels", cache.get_many(ids.clone())).await;
    for (id, level) in ids.into_iter().zip(levels) {
        let expected = id.checked_ilog2().map_or(0, |log| log + 1);
        assert_eq!(*level.unwrap().unwrap(), u64::from(expected));
    }
}

async fn a_batch_loader_may_read_keys_of_its_own_batch(fleet: Fleet) {
    let settings = fleet.wall().await.cache("levels");
    let cache = recursive(|own| levels(&fleet, settings, own));
    expect_levels(&cache, 1..64).await;
    // The first batch had begun before anyone could know that it needs its own keys.
    assert!((1..64).all(|id| fleet.db.loads_of(id) <= 2));

    expect_levels(&cache, 64..512).await;
    assert!((64..512).all(|id| fleet.db.loads_of(id) == 1));
}

/// Two caches of levels, each of which takes the parents from the other.
async fn reading_each_other(fleet: &Fleet) -> (Rows, Rows) {
    let (wall, later) = (fleet.wall().await, Arc::<OnceLock<Rows>>::default());
    let left = levels(fleet, wall.cache("left"), Arc::clone(&later));
    let right = levels(fleet, wall.cache("right"), Arc::new(left.clone().into()));
    later.set(right.clone()).unwrap();
    (left, right)
}

/// Both batches have begun before either reads the other cache, and each has all the keys that the
/// other needs.
async fn expect_crossed_batches_to_end(fleet: &Fleet, left: &Rows, right: &Rows) {
    fleet.db.pause(2);
    let resume = async {
        fleet.db.until_paused(2).await;
        fleet.db.resume();
    };
    let (left, right) = (expect_levels(left, 0..8), expect_levels(right, 0..8));
    tokio::join!(left, right, resume);
}

async fn batch_loaders_may_read_each_other(fleet: Fleet) {
    let (left, right) = reading_each_other(&fleet).await;
    expect_crossed_batches_to_end(&fleet, &left, &right).await;
}

/// Each process runs only one of the two loaders, so neither can see the cycle by itself.
async fn batch_loaders_of_two_processes_may_read_each_other(fleet: Fleet) {
    let (left, _) = reading_each_other(&fleet).await;
    let (_, right) = reading_each_other(&fleet).await;
    expect_crossed_batches_to_end(&fleet, &left, &right).await;
}

/// What outdates a load.
#[derive(Clone, Copy, Debug)]
enum Write {
    Key,
    Tag,
    Dependency,
    Clear,
}

#[tokio::test(start_paused = true)]
async fn a_reader_of_a_value_that_is_outdated_often_waits_for_two_loads_at_most() {
    const LOAD: Duration = Duration::from_millis(300);
    for write in [Write::Tag, Write::Dependency, Write::Clear, Write::Key] {
        let (fleet, parts) = (Fleet::simulated(), Database::default());
        fleet.db.state().latency = LOAD;
        let mut processes = Vec::new();
        for _ in 0..3 {
            let wall = fleet.wall().await;
            let inner = wall
                .cache("parts")
                .build_with(parts.clone(), Database::find);
            let state = (fleet.db.clone(), inner.unwrap());
            let settings = wall.cache("rows").tags(|_, _| ["hot"]);
            let outer = settings.build_with(state.clone(), async |(db, inner), id| {
                try_get(&inner, id).await?;
                Ok::<_, BoxError>(db.find(id).await?)
            });
            let outer: Rows = outer.unwrap();
            processes.push((outer, state.1));
        }

        let mut reads = Vec::new();
        for version in 0..300 {
            let (outer, inner) = processes[version as usize % 3].clone();
            fleet.db.set(1, version);
            match write {
                Write::Key => outer.invalidate(&1).await.unwrap(),
                Write::Tag => outer.invalidate_tag("hot").await.unwrap(),
                Write::Dependency => inner.invalidate(&1).await.unwrap(),
                Write::Clear => outer.clear().await.unwrap(),
            }
            reads.push(tokio::spawn(async move {
                let began = Instant::now();
                assert!(get(&outer, 1).await >= Some(version));
                began.elapsed()
            }));
            sleep(ms(13)).await;
        }
        let waits = join_all(reads).await.into_iter().map(Result::unwrap);
        let longest = waits.max().unwrap();
        assert!(longest < 2 * LOAD + ms(50), "{write:?}: {longest:?}");
        // Only the invalidation of the key itself revokes the lease.
        let most_loads = if let Write::Key = write { 6 } else { 1 };
        assert!(fleet.db.state().peak <= most_loads, "{write:?}");
    }
}

async fn loaders_under_timeouts_get_through_a_budget_of_one(fleet: Fleet) {
    let wall = fleet.wall().await;
    let origin = Origin::new("db").max_concurrent(1).queue_timeout(HOUR);
    let inner = fleet.build(wall.cache("inner").origin(origin.clone()));
    let outer = wall.cache("outer").origin(origin).load_timeout(HOUR);
    let load = async |inner: Rows, id| timeout(HOUR, try_get(&inner, id)).await.unwrap();
    let outer = outer.build_with(inner, load).unwrap();
    fleet.db.set(1, 1);
    assert_eq!(answer(spawn_get(&outer, 1)).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_large_get_many_outwaits_no_queue() {
    let fleet = Fleet::simulated();
    let cache = fleet.member().await;
    fleet.db.state().latency = ms(300);
    let began = Instant::now();
    let lone_read = async {
        sleep(ms(2000)).await;
        timeout(ms(1500), get(&cache, 1999)).await.unwrap();
    };
    let (answers, ()) = tokio::join!(cache.get_many(0..2000), lone_read);

    assert!(answers.iter().all(Result::is_ok));
    assert_eq!((fleet.db.queries(), fleet.db.state().peak), (2000, 16));
    assert!(
        began.elapsed() < Duration::from_secs(45),
        "the budget stood idle"
    );
}

#[tokio::test(start_paused = true)]
async fn rechecks_get_a_share_beside_slow_callers() {
    let fleet = Fleet::simulated();
    let cache = fleet.member().await;
    fleet.db.set(1, 1);
    hold(&cache, 1).await;
    fleet.simulation().start_outage();
    fleet.db.set(1, 2);
    fleet.db.state().latency = ms(200);
    sleep(ms(2000)).await;

    let _callers: Vec<_> = (100..400).map(|id| spawn_get(&cache, id)).collect();
    sleep(ms(1)).await;
    assert_eq!(get_marked(&cache, 1).await, (2, false));
}

#[tokio::test(start_paused = true)]
async fn one_origin_is_one_budget_in_two_handles() {
    let fleet = Fleet::memory();
    let origin = Origin::new("db").max_concurrent(4);
    let a = fleet.member_with(|c| c.origin(origin.clone())).await;
    let b = fleet.member_with(|c| c.origin(origin.clone())).await;
    fleet.db.state().latency = ms(10);
    join_all((0..40).flat_map(|id| [get(&a, id), get(&b, id)])).await;
    assert_eq!(fleet.db.state().peak, 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bulk_invalidation_holds_up_no_other() {
    let fleet = Fleet::start();
    let writer = fleet.wall().await.invalidator("rows").unwrap().eventual();
    let keys: Vec<u64> = (0..40_000).collect();
    tokio::select! {
        biased;
        _ = writer.invalidate_many(&keys) => panic!("the single key waited for all the others"),
        outcome = writer.invalidate(&1) => outcome.unwrap(),
    }
}

#[test]
#[ignore = "needs redis-server"]
fn no_call_hangs_once_the_runtime_that_connected_has_ended() {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    for fleet in [Fleet::memory(), Fleet::start()] {
        let (wall, cache): (Seawall, Rows) = runtime().block_on(async {
            let wall = fleet.wall().await;
            (wall.clone(), fleet.build(wall.cache("rows")))
        });
        runtime().block_on(async {
            assert!(matches!(
                in_time("invalidate", cache.invalidate(&1)).await,
                Err(Error::Closed)
            ));
            assert!(matches!(
                in_time("get", try_get(&cache, 1)).await,
                Err(Error::Closed)
            ));
            assert_eq!(
                in_time("warm", cache.warm([1]).into_future()).await.failed,
                1
            );
            in_time("gate_ready", cache.gate_ready()).await;
            in_time("flush", wall.flush()).await.unwrap();
            let _ = in_time("fleet", wall.fleet()).await;
            let _ = in_time("known_caches", wall.known_caches()).await;
            assert!(in_time("alarms", wall.alarms().recv()).await.is_none());
            let _ = in_time("a lock", wall.locks().mutex("m").lock()).await;
            assert!(matches!(
                in_time("shutdown", wall.shutdown()).await,
                Err(Error::Closed)
            ));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_loader_that_has_never_worked_is_not_asked_for_every_half() {
    let fleet = Fleet::simulated();
    let wall = fleet.wall().await;
    let healthy = fleet.build(wall.cache("healthy"));
    get(&healthy, 1).await;
    let broken = wall
        .cache("broken")
        .build_batched(async |_| Err::<[_; 0], _>(Down));
    let broken: Rows = broken.unwrap();
    assert!(broken.get_many(0..1000).await.iter().all(Result::is_err));
    assert!(broken.stats().queries < 50, "{:?}", broken.stats());
}

#[tokio::test(start_paused = true)]
async fn loads_that_wait_for_a_hung_cache_leave_room_in_the_queue() {
    let fleet = Fleet::simulated();
    let wall = fleet.wall().await;
    let origin = Origin::new("db").max_queued(100);
    let settings = |name| wall.cache(name).origin(origin.clone());
    let hung: Rows = settings("hung")
        .build(|_| pending::<Result<_, Down>>())
        .unwrap();
    let outer = settings("outer")
        .build_with(hung, async |hung, id| try_get(&hung, id).await)
        .unwrap();
    let healthy = fleet.build(settings("healthy"));
    let _reads: Vec<_> = (0..200).map(|id| spawn_get(&outer, id)).collect();
    sleep(ms(100)).await;
    assert_eq!(get(&healthy, 1).await, None);
}

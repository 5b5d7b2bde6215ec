//! What every store must do. Each test runs on the store in memory, and on a real Redis.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use testkit::{eventually, in_time};

use super::*;
use crate::key::Text;

const MINUTE: Duration = Duration::from_secs(60);

/// One process's store, with the pushes that it has received.
struct Process {
    store: Arc<dyn Store>,
    pushes: Arc<Mutex<Vec<PushMessage>>>,
}

/// `open` connects a process of this name, whose pushes go to the function.
async fn two_processes(
    open: impl AsyncFn(&str, Box<dyn Fn(PushMessage) + Send + Sync>) -> Arc<dyn Store>,
) -> [Process; 2] {
    let process = async || {
        let pushes = Arc::<Mutex<Vec<_>>>::default();
        let received = Arc::clone(&pushes);
        let on_push = Box::new(move |push| received.lock().push(push));
        let store = open(&crate::process::new_name(), on_push).await;
        Process { store, pushes }
    };
    [process().await, process().await]
}

macro_rules! on_each_store {
    ($($name:ident,)+) => {
        mod in_memory {
            use super::*;
            $(#[tokio::test]
            async fn $name() {
                let server = MemoryServer::new();
                let open = async |name: &str, on_push| Arc::new(server.connect(name, Arc::default(), on_push)) as _;
                super::$name(two_processes(open).await).await;
            })+
        }

        #[cfg(feature = "redis")]
        mod on_redis {
            use super::*;
            $(#[tokio::test]
            #[ignore = "needs redis-server"]
            async fn $name() {
                let redis = testkit::Redis::start();
                let open = async |name: &str, on_push| open_redis(&redis.url(), name, on_push).await;
                super::$name(two_processes(open).await).await;
            })+
        }
    };
}

#[cfg(feature = "redis")]
async fn open_redis(
    url: &str,
    process: &str,
    on_push: Box<dyn Fn(PushMessage) + Send + Sync>,
) -> Arc<dyn Store> {
    let server = crate::redis::Server::new(&crate::address::Address::parse(url).unwrap()).unwrap();
    let store = RedisStore::open(&server, "tests", process, testkit::PATIENCE, on_push);
    let store = store.unwrap();
    store.established().await.unwrap();
    Arc::new(store)
}

on_each_store![
    one_process_gets_the_lease_and_its_waiter_gets_the_entry,
    a_dropped_lease_wakes_its_waiter,
    a_revoked_lease_stores_nothing,
    a_claim_returns_any_entry_but_the_rejected_one,
    an_entry_that_is_not_kept_deletes_the_one_before_it,
    a_member_is_sent_what_it_lacks_and_the_writer_hears_of_its_acknowledgement,
    a_new_member_learns_of_the_clears,
    tags_and_dependencies_say_since_when_they_are_unchanged,
    outdated_entries_can_be_deleted,
    a_registration_is_swapped_only_if_it_is_unchanged,
    a_gate_lists_the_keys_that_were_added,
];

impl Process {
    async fn claim(&self, key: &[u8], rejected: &[u8]) -> Claimed {
        let (run, claims) = (self.store.run().await.unwrap(), [Claim { key, rejected }]);
        self.store
            .claim(run, "rows", &claims)
            .await
            .unwrap()
            .remove(0)
    }

    async fn lease(&self, key: &[u8], rejected: &[u8]) -> Lease {
        match self.claim(key, rejected).await {
            Claimed::Lease(lease) => lease,
            _ => panic!("no lease was granted"),
        }
    }

    async fn wait(&self, key: &[u8]) -> LeaseWait {
        match self.claim(key, b"").await {
            Claimed::Busy(wait) => wait,
            _ => panic!("the lease was not busy"),
        }
    }

    async fn fill(&self, lease: Lease, bytes: &[u8], keep: Duration, tags: &[Tag]) {
        let (bytes, tags) = (bytes.to_vec(), tags.to_vec());
        self.store
            .fill(lease, Some(NewEntry { bytes, keep, tags }))
            .await
            .unwrap();
    }

    async fn read(&self, key: &[u8]) -> Option<Vec<u8>> {
        let run = self.store.run().await.unwrap();
        self.store
            .read(run, "rows", &[key])
            .await
            .unwrap()
            .remove(0)
    }

    async fn append(&self, cache: &str, subject: Subject) -> LogPosition {
        self.store
            .append(&[Change::new(&cache.into(), subject)], true)
            .await
            .unwrap()
            .stamp
    }

    async fn sync(&self, applied: LogPosition) -> Synced {
        self.store.sync(applied, false, MINUTE).await.unwrap()
    }

    async fn unchanged_since(&self, tags: &[Tag]) -> Vec<u64> {
        self.store
            .query(self.store.run().await.unwrap(), "rows", tags)
            .await
            .unwrap()
            .1
    }
}

fn key(text: &[u8]) -> Subject {
    Subject::Keys(vec![Text::from(text)])
}

async fn one_process_gets_the_lease_and_its_waiter_gets_the_entry([a, b]: [Process; 2]) {
    for (key, entry) in [(b"1", vec![7; 100]), (b"2", vec![7; 20_000])] {
        let (lease, wait) = (a.lease(key, b"").await, b.wait(key).await);
        a.fill(lease, &entry, MINUTE, &[]).await;
        assert!(matches!(wait.ended().await, LeaseEnd::Loaded(Some(pushed)) if pushed == entry));
        assert_eq!(b.read(key).await, Some(entry));
    }
}

async fn a_dropped_lease_wakes_its_waiter([a, b]: [Process; 2]) {
    let (lease, mut wait) = (a.lease(b"1", b"").await, b.wait(b"1").await);
    wait.at_most = 10 * MINUTE;
    drop(lease);
    assert!(matches!(
        in_time("the wake", wait.ended()).await,
        LeaseEnd::Released
    ));
    b.lease(b"1", b"").await;
}

async fn a_revoked_lease_stores_nothing([a, b]: [Process; 2]) {
    let (old, early_waiter) = (a.lease(b"1", b"").await, b.wait(b"1").await);
    b.append("rows", key(b"1")).await;
    let (new, late_waiter) = (b.lease(b"1", b"").await, a.wait(b"1").await);

    a.fill(old, b"old", MINUTE, &[]).await;
    assert_eq!(a.read(b"1").await, None);
    assert!(matches!(early_waiter.ended().await, LeaseEnd::Loaded(Some(entry)) if entry == b"old"));
    b.fill(new, b"new", MINUTE, &[]).await;
    assert!(matches!(late_waiter.ended().await, LeaseEnd::Loaded(Some(entry)) if entry == b"new"));
}

async fn a_claim_returns_any_entry_but_the_rejected_one([a, b]: [Process; 2]) {
    for (key, entry) in [(b"1", vec![7; 100]), (b"2", vec![7; 20_000])] {
        a.fill(a.lease(key, b"").await, &entry, MINUTE, &[]).await;
        assert!(matches!(b.claim(key, b"other").await, Claimed::Entry(found) if found == entry));
        b.lease(key, identity(&entry)).await;
    }
}

async fn an_entry_that_is_not_kept_deletes_the_one_before_it([a, _]: [Process; 2]) {
    a.fill(a.lease(b"1", b"").await, b"old", MINUTE, &[]).await;
    a.store
        .fill(a.lease(b"1", b"old").await, None)
        .await
        .unwrap();
    assert_eq!(a.read(b"1").await.unwrap(), b"old");
    a.fill(a.lease(b"1", b"old").await, b"new", Duration::ZERO, &[])
        .await;
    assert_eq!(a.read(b"1").await, None);
}

async fn a_member_is_sent_what_it_lacks_and_the_writer_hears_of_its_acknowledgement(
    [member, writer]: [Process; 2],
) {
    let joined = member.sync(LogPosition::default()).await;
    assert!(joined.continuity == Continuity::Gap);
    let end = writer.append("rows", key(b"1")).await;
    let is_hint =
        |push: &PushMessage| matches!(push, PushMessage::Changes(hint) if hint.end == end);
    eventually("the hint", async || {
        member.pushes.lock().iter().any(is_hint)
    })
    .await;

    let synced = member.sync(joined.view.stamp).await;
    assert!(synced.continuity == Continuity::Unbroken && synced.view.stamp == end);
    assert_eq!(
        Change::decode_all(&synced.changes).unwrap()[0].subject,
        key(b"1")
    );
    assert_eq!(writer.store.members().await.unwrap()[0].behind, 1);

    let is_acknowledgement =
        |push: &PushMessage| matches!(push, PushMessage::Acknowledged(at) if *at == end);
    assert!(!writer.pushes.lock().iter().any(is_acknowledgement));
    member.store.acknowledge(end).await.unwrap();
    eventually("the acknowledgement", async || {
        writer.pushes.lock().iter().any(is_acknowledgement)
    })
    .await;
    member.store.leave().await.unwrap();
    assert!(writer.store.members().await.unwrap().is_empty());
}

async fn a_new_member_learns_of_the_clears([member, writer]: [Process; 2]) {
    let cleared = writer.append("rows", Subject::Everything).await;
    writer.append("rows", key(b"1")).await;
    let view = member.sync(LogPosition::default()).await.view;
    assert_eq!(
        (view.valid_from("rows"), view.valid_from("other").position),
        (cleared, 0)
    );
}

async fn tags_and_dependencies_say_since_when_they_are_unchanged([a, b]: [Process; 2]) {
    let brands = Tag::whole_cache("brands");
    let tags = [
        Tag::new("rows", "red"),
        brands,
        brands.key(b"1"),
        brands.key(b"2"),
        brands.any_invalidation(),
    ];
    b.append("brands", key(b"2")).await;
    // Nothing depends on that cache yet, so only the tag of the whole cache shows the change.
    assert_eq!(a.unchanged_since(&tags).await, [0, 1, 0, 0, 0]);
    a.fill(a.lease(b"1", b"").await, b"page", MINUTE, &tags)
        .await;

    b.append("brands", key(b"1")).await;
    assert_eq!(a.unchanged_since(&tags).await, [0, 1, 2, 0, 2]);
    b.append("rows", Subject::Tags(vec![tags[0]])).await;
    b.append("brands", Subject::Everything).await;
    assert_eq!(a.unchanged_since(&tags).await, [3, 4, 2, 0, 2]);
}

async fn outdated_entries_can_be_deleted([a, _]: [Process; 2]) {
    for (key, epoch, position) in [(b"1", 5, 9), (b"2", 5, 10), (b"3", 4, 11)] {
        let stamp = LogPosition { epoch, position };
        let entry = Header {
            stamp,
            ..Header::default()
        }
        .with_value(b"");
        a.fill(a.lease(key, b"").await, &entry, MINUTE, &[]).await;
    }
    a.store
        .delete_outdated(
            "rows",
            LogPosition {
                epoch: 5,
                position: 10,
            },
        )
        .await
        .unwrap();
    let left = [a.read(b"1").await, a.read(b"2").await, a.read(b"3").await];
    assert_eq!(left.map(|entry| entry.is_some()), [false, true, false]);
}

async fn a_registration_is_swapped_only_if_it_is_unchanged([a, b]: [Process; 2]) {
    assert!(
        a.store
            .swap_registration("rows", b"", b"first")
            .await
            .unwrap()
    );
    assert!(
        !b.store
            .swap_registration("rows", b"", b"second")
            .await
            .unwrap()
    );
    assert_eq!(b.store.registration("rows").await.unwrap(), b"first");
    assert!(
        b.store
            .swap_registration("rows", b"first", b"")
            .await
            .unwrap()
    );
    assert!(a.store.registrations().await.unwrap().is_empty());
}

async fn a_gate_lists_the_keys_that_were_added([a, b]: [Process; 2]) {
    b.append("rows", key(b"1")).await;
    a.store.begin_added("rows", 7, MINUTE).await.unwrap();
    b.append("rows", key(b"2")).await;
    let added = Change::decode_all(&a.store.read_added("rows", 7).await.unwrap().unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(added.iter().map(|change| &change.subject)),
        [&key(b"2")]
    );
    assert_eq!(a.store.read_added("rows", 8).await.unwrap(), None);
}

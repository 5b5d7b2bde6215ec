//! Keys, values, settings and URLs, good and bad.

use futures_util::TryFutureExt;
use seawall::{Cache, Codec, Error, Gate, Origin, Seawall};
use serde::{Deserialize, Serialize};
use testkit::PATIENCE;

use crate::database::Down;
use crate::fleet::*;

async fn echo<K>(key: K) -> Result<Option<K>, Down> {
    Ok(Some(key))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_of_any_text_have_entries_of_their_own() {
    let fleet = Fleet::start();
    let build = async || fleet.wall().await.cache("text").build(echo).unwrap();
    let (a, b): (Cache<String, String>, _) = (build().await, build().await);
    let longest = "k".repeat(16 * 1024);
    let keys = [
        "", "{}", "{a}b", "}{", "缓存", "a\0b", "a\r\n", "|", &longest,
    ];

    for key in keys {
        assert_eq!(*a.get(key).await.unwrap().unwrap(), key);
        assert_eq!(*b.get(key).await.unwrap().unwrap(), key);
    }
    assert_eq!((a.stats().loads, b.stats().loads), (9, 0));
    a.invalidate_many(keys).await.unwrap();
    assert_eq!(fleet.keys_of("entry"), [""; 0]);
    b.get_many(keys.map(String::from)).await;
    assert_eq!(b.stats().loads, 9);

    let too_long = longest + "k";
    assert!(matches!(a.get(&too_long).await, Err(Error::BadKey(_))));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_may_be_bytes_or_structs() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Page {
        shop: u8,
        language: String,
    }
    let fleet = Fleet::start();
    let wall = fleet.wall().await;
    let bytes: Cache<Vec<u8>, _> = wall.cache("bytes").build(echo).unwrap();
    let found = bytes.get(&[0xff, 0][..]).await.unwrap();
    assert_eq!(*found.unwrap(), [0xff, 0]);

    let pages = wall.cache("pages").build(echo).unwrap();
    let page = Page {
        shop: 7,
        language: "en".into(),
    };
    assert_eq!(*pages.get(&page).await.unwrap().unwrap(), page);
    let by_text = wall.invalidator("pages").unwrap();
    by_text.invalidate(r#"(7,"en")"#).await.unwrap();
    pages.get(&page).await.unwrap();
    assert_eq!(pages.stats().loads, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn another_version_is_a_miss_but_shares_invalidations() {
    let fleet = Fleet::start();
    let old = fleet.member().await;
    let new = fleet.member_with(|c| c.version(1)).await;
    fleet.db.set(1, 1);
    hold(&old, 1).await;
    fleet.db.set(1, 2);

    assert_eq!(get(&new, 1).await, Some(2));
    new.invalidate(&1).await.unwrap();
    assert_eq!(get(&old, 1).await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_does_not_decode_is_a_miss_and_is_replaced() {
    let fleet = Fleet::start();
    let cache = fleet.member_with(|c| c.local_capacity(0)).await;
    fleet.db.set(1, 1);
    get(&cache, 1).await;
    let key = &fleet.keys_of("entry")[0];

    let damages: [&[&str]; 4] = [
        &["APPEND", key, "not a number"],
        &["SET", key, "short"],
        &["SET", key, ""],
        &["EVAL", OTHER_TYPE, "1", key],
    ];
    for (loads, damage) in (2..).zip(damages) {
        fleet.redis().run(damage);
        assert_eq!(get(&cache, 1).await, Some(1));
        assert_eq!(get(&cache, 1).await, Some(1));
        assert_eq!(fleet.db.queries(), loads, "{damage:?}");
    }
}

const OTHER_TYPE: &str = "redis.call('DEL', KEYS[1]); redis.call('RPUSH', KEYS[1], 'x')";

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_reads_either_codec_and_large_values() {
    let fleet = Fleet::start();
    let loader = async |length: usize| Ok::<_, Down>(Some("é".repeat(length)));
    let mut caches = Vec::new();
    for codec in [Codec::Json, Codec::MessagePack] {
        let wall = Seawall::builder().codec(codec).timeout(PATIENCE);
        let wall = wall.connect(&fleet.url()).await.unwrap();
        caches.push(wall.cache("text").build(loader).unwrap());
    }
    for (first, second, length) in [(0, 1, 10), (1, 0, 2_500_000)] {
        let loaded = caches[first].get(&length).await.unwrap();
        assert!(caches[second].get(&length).await.unwrap() == loaded);
        assert_eq!(caches[second].stats().redis_hits, 1);
    }
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let fleet = Fleet::memory();
    let wall = fleet.wall().await;
    let db = || Origin::new("db");
    let scan = async |_| Ok::<_, Down>(());
    let new = || wall.cache::<u64, u64>("rows");
    let cases = [
        ("name", wall.cache("")),
        ("name", wall.cache("a{b}")),
        ("ttl", new().ttl(ms(0))),
        ("never_expire", new().ttl(HOUR).never_expire()),
        ("jitter", new().jitter(1.0)),
        ("jitter", new().jitter(f64::NAN)),
        ("jitter", new().jitter(HOUR..ms(1))),
        ("load_timeout", new().load_timeout(ms(0))),
        ("max_concurrent", new().origin(db().max_concurrent(0))),
        ("rate_limit", new().origin(db().rate_limit(0))),
        ("origin_by_key", new().origin_by_key([], |_| 0)),
        (
            "error_rate",
            new().gate(Gate::bloom(1, scan).error_rate(0.0)),
        ),
        (
            "error_rate",
            new().gate(Gate::whitelist(scan).error_rate(0.1)),
        ),
        ("strict", new().strict().stale_if_error(HOUR)),
        ("gate", new().gate(Gate::bloom(u64::MAX, scan))),
        (
            "gate",
            new().gate(Gate::whitelist(scan)).gate(Gate::bloom(1, scan)),
        ),
    ];
    for (name, settings) in cases {
        let error = settings.build(echo).unwrap_err().to_string();
        assert!(error.contains(&format!("`{name}`")), "{name}: {error}");
    }

    let _rows = fleet.build(new().origin(db()));
    let again = new().build(echo).unwrap_err().to_string();
    assert!(again.contains("was built before"), "{again}");
    let other = wall.cache::<u64, u64>("other").origin(db().max_queued(1));
    let other = other.build(echo).unwrap_err().to_string();
    assert!(other.contains("other settings"), "{other}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_longest_durations_are_taken() {
    let most = std::time::Duration::MAX;
    let fleet = Fleet::start();
    let settings = fleet.wall().await.cache("rows").ttl(most).absent_ttl(most);
    let settings = settings.stale_if_error(most).stale_while_revalidate(most);
    let settings = settings
        .outage_ttl(most)
        .load_timeout(most)
        .replica_lag(most);
    let origin = Origin::new("db").max_queued(usize::MAX).queue_timeout(most);
    let cache = fleet.build(settings.origin(origin).jitter(most..=most));
    fleet.db.set(1, 1);
    cache.invalidate(&1).await.unwrap();
    assert_eq!(
        (get(&cache, 1).await, get(&cache, 2).await),
        (Some(1), None)
    );
    assert_eq!(fleet.keys_of("entry").len(), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_failure_to_connect_names_its_cause_and_hides_the_password() {
    let mut fleet = Fleet::start_with(&["--requirepass", "right"]);
    let port = fleet.redis().port();
    let failure = async |url: String| {
        let error = Seawall::builder().timeout(PATIENCE).connect(&url).await;
        let error = error.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
        error.to_string()
    };

    let wrong = failure(format!("redis://:s3cret@127.0.0.1:{port}")).await;
    assert!(
        wrong.contains("refused the user name or password"),
        "{wrong}"
    );
    let scheme = failure(format!("http://:s3cret@127.0.0.1:{port}")).await;
    assert!(scheme.contains("redis://"), "{scheme}");
    let malformed = failure("redis://:s3cret@127.0.0.1:port".into()).await;
    assert!(malformed.contains("bad URL"), "{malformed}");
    assert!(!format!("{:?}", fleet.wall().await).contains("right"));

    fleet.redis_mut().stop();
    let away = failure(format!("redis://:s3cret@127.0.0.1:{port}")).await;
    assert!(away.contains("onnection refused"), "{away}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_large_value_is_stored_only_while_its_lease_stands() {
    let fleet = Fleet::start();
    fleet.db.fill([1, 2]);
    let build = async |ttl: Option<_>| {
        let db = fleet.db.clone();
        let large = |row: Option<u64>| row.map(|_| "x".repeat(100_000));
        let settings = fleet.wall().await.cache("large").jitter(0.0);
        let settings = match ttl {
            Some(ttl) => settings.ttl(ttl),
            None => settings.never_expire(),
        };
        let load = move |id| db.clone().find(id).map_ok(large);
        settings.build(load).unwrap()
    };
    let (lasting, brief) = (build(None).await, build(Some(HOUR)).await);
    let lives = || {
        let life = |key: &String| fleet.redis().query::<i64>(&["TTL", key]);
        fleet.keys_of("entry").iter().map(life).collect::<Vec<_>>()
    };

    fleet.db.pause(1);
    let (outdated, ()) = tokio::join!(lasting.get(&1), async {
        fleet.db.until_paused(1).await;
        brief.invalidate(&1).await.unwrap();
        fleet.db.resume();
    });
    outdated.unwrap();
    assert_eq!((lives(), fleet.keys_of("lease")), (vec![], vec![]));

    lasting.get(&1).await.unwrap();
    assert!(lives()[0] > 31_000_000, "{:?}", lives());
    lasting.invalidate(&1).await.unwrap();
    brief.get(&2).await.unwrap();
    assert!(matches!(lives()[..], [3500..=3601]), "{:?}", lives());
    // After a run of misses, it is the claim that finds the entry.
    for unknown in 10..20 {
        lasting.get(&unknown).await.unwrap();
    }
    assert_eq!(lasting.get(&2).await.unwrap().unwrap().len(), 100_000);
    assert_eq!(fleet.db.loads_of(2), 1);
}

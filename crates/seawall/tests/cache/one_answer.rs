//! C6: every process gets the same value, for the right key, within its lifetime.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::{Duration, SystemTime};

use seawall::{BoxError, Cache, Codec, Error, Origin, Seawall, Value};
use serde::{Deserialize, Serialize};
use testkit::eventually;
use tokio::time::sleep;

use crate::database::Down;
use crate::fleet::*;

on_every_store![
    the_loading_process_gets_what_the_others_do,
    what_a_codec_cannot_carry_is_an_error_at_the_first_load,
    keys_with_one_text_form_keep_their_own_values,
    a_row_under_a_key_that_was_not_asked_for_is_an_error,
    an_expired_value_is_not_served_by_default,
    no_setting_serves_a_value_past_its_own_deadline,
    a_deadline_that_has_passed_is_not_cached,
    a_ttl_caps_each_values_own,
];

on_shared_stores![
    an_entry_for_a_type_with_other_fields_is_a_miss,
    a_key_with_its_fields_in_another_order_is_refused,
];

fn constant<V: Value + Clone>(wall: &Seawall, name: &str, value: V) -> Cache<u64, V> {
    let load = async |value, _| Ok::<_, Down>(Some(value));
    wall.cache(name).build_with(value, load).unwrap()
}

async fn the_loading_process_gets_what_the_others_do(fleet: Fleet) {
    #[derive(Clone, Serialize, Deserialize)]
    struct User {
        #[serde(skip)]
        is_banned: bool,
    }
    for _ in 0..2 {
        let users = constant(&fleet.wall().await, "users", User { is_banned: true });
        assert!(!users.get(&1).await.unwrap().unwrap().is_banned);
    }
}

async fn what_a_codec_cannot_carry_is_an_error_at_the_first_load(fleet: Fleet) {
    async fn refusal<V: Value + Clone>(wall: &Seawall, value: V) -> String {
        match constant(wall, "values", value).get(&1).await {
            Err(Error::BadValue(reason)) => reason,
            _ => panic!("it was not refused"),
        }
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct OneWay {
        #[serde(skip_serializing)]
        _secret: u8,
    }
    let wall = fleet.wall().await;
    assert!(refusal(&wall, f64::NAN).await.contains("NaN"));
    assert!(
        refusal(&wall, vec![Some(f32::INFINITY)])
            .await
            .contains("infinity")
    );
    assert!(
        refusal(&wall, HashMap::from([(1, Some(None::<u8>))]))
            .await
            .contains("Some(None)")
    );
    assert!(
        refusal(&wall, OneWay { _secret: 1 })
            .await
            .contains("missing field `_secret`")
    );

    let floats = wall
        .cache::<u64, Option<f64>>("floats")
        .codec(Codec::MessagePack);
    let floats = floats
        .build(async |_| Ok::<_, Down>(Some(Some(f64::INFINITY))))
        .unwrap();
    assert_eq!(*floats.get(&1).await.unwrap().unwrap(), Some(f64::INFINITY));
}

async fn an_entry_for_a_type_with_other_fields_is_a_miss(fleet: Fleet) {
    #[derive(Clone, Serialize, Deserialize)]
    struct Old {
        id: u8,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct New {
        id: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        discount: Option<u8>,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Flat<T> {
        #[serde(flatten)]
        inner: T,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Plain {
        id: u8,
        discount: Option<u8>,
    }
    let (old, new) = (fleet.wall().await, fleet.wall().await);
    let (id, discount) = (1, Some(5));

    constant(&old, "nested", vec![Old { id }])
        .get(&1)
        .await
        .unwrap();
    let nested = constant(&new, "nested", vec![New { id, discount }]);
    assert_eq!(nested.get(&1).await.unwrap().unwrap()[0].discount, discount);

    constant(&old, "flat", Flat { inner: Old { id } })
        .get(&1)
        .await
        .unwrap();
    let flat = constant(
        &new,
        "flat",
        Flat {
            inner: Plain { id, discount },
        },
    );
    assert_eq!(
        flat.get(&1).await.unwrap().unwrap().inner.discount,
        discount
    );

    let same = constant(&old, "nested", vec![New { id, discount: None }]);
    assert_eq!(same.get(&1).await.unwrap().unwrap()[0].discount, discount);
}

async fn keys_with_one_text_form_keep_their_own_values(fleet: Fleet) {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
    #[serde(untagged)]
    enum Lookup {
        Id(u64),
        Slug(String),
        Legacy(u32),
        Pair(u8, u8),
    }
    let keys = [
        Lookup::Id(42),
        Lookup::Slug("42".into()),
        Lookup::Legacy(42),
        Lookup::Pair(4, 2),
    ];
    for first in [0, 3] {
        let cache = fleet.wall().await.cache("lookups");
        let cache = cache
            .build(async |key: Lookup| Ok::<_, Down>(Some(format!("{key:?}"))))
            .unwrap();
        for key in keys.iter().cycle().skip(first).take(8) {
            assert_eq!(*cache.get(key).await.unwrap().unwrap(), format!("{key:?}"));
        }
        for (key, value) in keys.iter().zip(cache.get_many(&keys).await) {
            assert_eq!(*value.unwrap().unwrap(), format!("{key:?}"));
        }
    }
}

async fn a_key_with_its_fields_in_another_order_is_refused(fleet: Fleet) {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    struct Old {
        tenant: u64,
        id: u64,
    }
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    struct New {
        id: u64,
        tenant: u64,
    }
    let (old_wall, new_wall) = (fleet.wall().await, fleet.wall().await);
    let old = old_wall
        .cache("products")
        .build_with(fleet.db.clone(), |db, key: Old| {
            db.find(key.tenant * 10 + key.id)
        });
    let new = new_wall
        .cache("products")
        .build_with(fleet.db.clone(), |db, key: New| {
            db.find(key.tenant * 10 + key.id)
        });
    let (old, new) = (old.unwrap(), new.unwrap());
    fleet.db.fill([12, 21]);
    old.get(&Old { tenant: 1, id: 2 }).await.unwrap();

    let refusal = new
        .get(&New { id: 1, tenant: 2 })
        .await
        .unwrap_err()
        .to_string();
    for part in [
        "{tenant: integer, id: integer}",
        "{id: integer, tenant: integer}",
        "seawall cache forget products",
    ] {
        assert!(refusal.contains(part), "{refusal}");
    }

    // A write of the new kind still reaches the old processes.
    let writer = new_wall.invalidator("products").unwrap();
    for (value, writer) in [(1, new.invalidator()), (2, &writer)] {
        fleet.db.set(12, value);
        writer.invalidate(&New { id: 2, tenant: 1 }).await.unwrap();
        assert_eq!(
            old.get(&Old { tenant: 1, id: 2 }).await.unwrap().as_deref(),
            Some(&value)
        );
    }

    old_wall.shutdown().await.unwrap();
    new_wall.forget_cache(&writer).await.unwrap();
    assert_eq!(
        new.get(&New { id: 1, tenant: 2 }).await.unwrap().as_deref(),
        Some(&21)
    );
    let known = new_wall.known_caches().await.unwrap();
    assert_eq!(
        format!("{} {}", known[0].name, known[0].key),
        "products {id: integer, tenant: integer}"
    );
}

async fn a_row_under_a_key_that_was_not_asked_for_is_an_error(fleet: Fleet) {
    let in_lower_case = async |keys: Vec<String>| {
        Ok::<_, Down>(Vec::from_iter(
            keys.iter().map(|key| (key.to_lowercase(), 1)),
        ))
    };
    let cache = fleet
        .wall()
        .await
        .cache("ids")
        .build_batched(in_lower_case)
        .unwrap();
    for _ in 0..2 {
        let results = cache.get_many(["good", "A0EE"].map(String::from)).await;
        assert_eq!(results[0].as_ref().unwrap().as_deref(), Some(&1));
        let error = results[1].as_ref().unwrap_err().to_string();
        assert!(
            error.contains("\"A0EE\"") && error.contains("\"a0ee\""),
            "{error}"
        );
    }
}

async fn fails_after(fleet: &Fleet, millis: u64, set: impl FnOnce(Settings) -> Settings) {
    let cache = fleet.member_with(set).await;
    fleet.db.state().is_down = false;
    fleet.db.set(1, 1);
    cache.refresh(&1).await.unwrap();
    fleet.db.state().is_down = true;
    sleep(ms(millis)).await;
    assert!(matches!(try_get(&cache, 1).await, Err(Error::Load(_))));
}

async fn an_expired_value_is_not_served_by_default(fleet: Fleet) {
    fails_after(&fleet, 210, |c| c.ttl(ms(200))).await;
}

async fn no_setting_serves_a_value_past_its_own_deadline(fleet: Fleet) {
    let lenient = |c: Settings| {
        c.stale_if_error(HOUR)
            .stale_while_revalidate(HOUR)
            .jitter(HOUR..HOUR * 2)
    };
    fails_after(&fleet, 110, |c| lenient(c).ttl_for(|_, _| ms(100))).await;
    fails_after(&fleet, 110, |c| {
        lenient(c).expires_at(|_, _| SystemTime::now() + ms(100))
    })
    .await;
}

async fn a_deadline_that_has_passed_is_not_cached(fleet: Fleet) {
    fails_after(&fleet, 0, |c| c.expires_at(|_, _| SystemTime::UNIX_EPOCH)).await;
    fails_after(&fleet, 0, |c| c.ttl_for(|_, _| Duration::ZERO)).await;
}

async fn a_ttl_caps_each_values_own(fleet: Fleet) {
    fails_after(&fleet, 110, |c| c.ttl(ms(100)).ttl_for(|_, _| HOUR)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_strict_cache_fails_rather_than_serve_what_it_cannot_confirm() {
    let fleet = Fleet::start();
    let (wall, proxy) = fleet.wall_behind_a_proxy().await;
    let origin = Origin::new("db").max_concurrent(1).queue_timeout(ms(100));
    let settings = |name| wall.cache(name).origin(origin.clone()).load_timeout(HOUR);
    let lenient = fleet.build(settings("lenient").outage_ttl(HOUR));
    let sessions = fleet.build(settings("sessions").strict());
    let composed = settings("composed")
        .strict()
        .build_with(lenient.clone(), async |inner, id| try_get(&inner, id).await);
    let composed = composed.unwrap();
    fleet.db.set(1, 1);
    for cache in [&lenient, &sessions, &composed] {
        hold(cache, 1).await;
    }

    proxy.refuse();
    proxy.cut();
    fleet.db.set(1, 2);
    fleet
        .wall()
        .await
        .invalidator("sessions")
        .unwrap()
        .invalidate(&1)
        .await
        .unwrap();
    assert_eq!(
        (get(&lenient, 1).await, get(&sessions, 1).await),
        (Some(1), Some(2))
    );
    assert_eq!(get(&composed, 1).await, Some(2));

    fleet.db.pause(1);
    let _busy = spawn_get(&lenient, 9);
    fleet.db.until_paused(1).await;
    assert!(matches!(
        try_get(&sessions, 1).await,
        Err(Error::Overloaded { .. })
    ));

    fleet.db.resume();
    proxy.heal();
    hold(&sessions, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_deferred_invalidation_can_be_accepted_or_waited_for() {
    let fleet = Fleet::simulated();
    let (wall, other) = (fleet.wall().await, fleet.member().await);
    let writer = wall.invalidator("rows").unwrap();
    hold(&other, 1).await;
    fleet.simulation().start_outage();
    fleet.db.set(1, 1);
    writer
        .invalidate(&1)
        .await
        .or_else(Error::accept_deferred)
        .unwrap();
    assert!(
        writer
            .invalidate(&1.5)
            .await
            .or_else(Error::accept_deferred)
            .is_err()
    );

    let flush = tokio::spawn(async move { wall.flush().await });
    sleep(ms(100)).await;
    assert!(!flush.is_finished());
    fleet.simulation().end_outage();
    flush.await.unwrap().unwrap();
    assert_eq!(get(&other, 1).await, Some(1));
}

#[tokio::test]
async fn the_name_of_a_dropped_cache_is_free_again() {
    let fleet = Fleet::memory();
    let wall = fleet.wall().await;
    for value in 0..3 {
        fleet.db.set(1, value);
        assert_eq!(get(&fleet.build(wall.cache("rows")), 1).await, Some(value));
    }
    eventually("it is forgotten", async || {
        wall.snapshot().caches.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_chain_of_errors_says_each_cause_once() {
    #[derive(Debug, thiserror::Error)]
    #[error("the query failed")]
    struct QueryError(#[source] Down);

    let wall = Fleet::memory().wall().await;
    let inner: Rows = wall
        .cache("inner")
        .build(async |_| Err(QueryError(Down)))
        .unwrap();
    let outer = wall.cache("outer").build_with(inner, async |inner, id| {
        Ok::<_, BoxError>(try_get(&inner, id).await?)
    });
    let error = try_get(&outer.unwrap(), 1).await.unwrap_err();

    assert_eq!(
        error.to_string(),
        "the loader failed: the loader failed: the query failed"
    );
    assert_eq!(error.source().unwrap().to_string(), "the database is down");
    assert!(error.loader_error::<QueryError>().is_some() && error.loader_error::<Down>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_deferred_key_of_another_shape_becomes_a_clear_later() {
    let fleet = Fleet::simulated();
    let (cache, wall) = (
        fleet.member_with(|c| c.absent_ttl(HOUR)).await,
        fleet.wall().await,
    );
    hold(&cache, 1).await;
    fleet.simulation().start_outage();
    fleet.db.set(1, 1);
    wall.invalidator("rows")
        .unwrap()
        .invalidate(&(7, 1))
        .await
        .unwrap_err();
    sleep(ms(500)).await;
    fleet.simulation().end_outage();
    eventually("the clear", async || get(&cache, 1).await == Some(1)).await;
}

//! Codecs of one cache, compression, and loaders that are shown the expired value.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use parking_lot::Mutex;
use seawall::{BoxError, Error, RawBytes, Reloaded, ValueCodec};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use crate::database::Down;
use crate::fleet::*;

on_every_store![
    a_loader_is_shown_an_expired_value_but_no_invalidated_one,
    a_loader_is_not_shown_a_value_whose_hard_deadline_has_passed,
    unchanged_needs_a_value_and_absent_ends_one,
    an_unchanged_value_keeps_its_dependencies,
];

on_shared_stores![
    raw_bytes_are_stored_as_they_are,
    raw_bytes_can_be_compressed,
    a_loader_is_not_shown_a_value_that_was_invalidated_while_it_waited_for_the_lease,
    a_codec_of_your_own_needs_no_serde,
    any_process_reads_compressed_entries,
];

async fn raw_bytes_are_stored_as_they_are(fleet: Fleet) {
    let image = vec![200_u8; 200_000];
    let wall = fleet.wall().await;
    let images = wall.cache::<u64, Vec<u8>>("images").codec(RawBytes);
    let images = images
        .build_with(image.clone(), async |image, _| Ok::<_, Down>(Some(image)))
        .unwrap();
    assert_eq!(*images.get(&1).await.unwrap().unwrap(), image);
    assert_eq!(
        wall.inspect("images", &1).await.unwrap().unwrap().value,
        image
    );
}

async fn raw_bytes_can_be_compressed(fleet: Fleet) {
    for loads in [1, 0] {
        let images = fleet.wall().await.cache::<u64, Vec<u8>>("images");
        let images = images.codec(RawBytes).compress_over(1000);
        let images = images
            .build(async |_| Ok::<_, Down>(Some(vec![200; 200_000])))
            .unwrap();
        assert_eq!(*images.get(&1).await.unwrap().unwrap(), [200; 200_000]);
        assert_eq!(images.stats().loads, loads);
    }
    if fleet.has_redis() {
        assert!(
            fleet
                .redis()
                .query::<u64>(&["STRLEN", &fleet.keys_of("entry")[0]])
                < 5000
        );
    }
}

async fn a_codec_of_your_own_needs_no_serde(fleet: Fleet) {
    #[derive(Debug)]
    struct Number(u64);
    struct Decimal(&'static str);
    impl ValueCodec<Number> for Decimal {
        fn name(&self) -> &str {
            self.0
        }

        fn encode(&self, value: &Number, out: &mut Vec<u8>) -> Result<(), BoxError> {
            out.extend(value.0.to_string().bytes());
            Ok(())
        }

        fn decode(&self, bytes: &[u8]) -> Result<Number, BoxError> {
            Ok(Number(str::from_utf8(bytes)?.parse::<u8>()?.into()))
        }
    }
    for (name, loads) in [("decimal", 1), ("decimal", 0), ("another", 1)] {
        let cache = fleet.wall().await.cache("numbers").codec(Decimal(name));
        let cache = cache
            .build(async |id| Ok::<_, Down>(Some(Number(id))))
            .unwrap();
        assert_eq!(
            (
                cache.view(&7, |number| number.0).await.unwrap(),
                cache.stats().loads
            ),
            (Some(7), loads)
        );

        let error = cache.get(&256).await.unwrap_err();
        assert!(
            matches!(&error, Error::BadValue(cause) if cause.contains("too large")),
            "{error}"
        );
    }
}

async fn any_process_reads_compressed_entries(fleet: Fleet) {
    let load = async |length: usize| Ok::<_, Down>(Some("sand ".repeat(length)));
    let writer = fleet
        .wall()
        .await
        .cache("texts")
        .compress_over(1000)
        .tags(|_, _| ["all"])
        .build(load)
        .unwrap();
    let reader = fleet.wall().await.cache("texts").build(load).unwrap();
    for length in [10, 100_000] {
        assert_eq!(
            writer.get(&length).await.unwrap(),
            reader.get(&length).await.unwrap()
        );
    }
    assert_eq!(reader.stats().loads, 0);
    if fleet.has_redis() {
        let sizes = fleet
            .keys_of("entry")
            .into_iter()
            .map(|key| fleet.redis().query::<u64>(&["STRLEN", &key]));
        assert!(sizes.max().unwrap() < 5000);
    }
}

async fn a_loader_is_shown_an_expired_value_but_no_invalidated_one(fleet: Fleet) {
    let shown = Arc::<Mutex<Vec<Option<u64>>>>::default();
    let settings = fleet
        .wall()
        .await
        .cache("rows")
        .ttl_for(|_, _| ms(20))
        .key_tags(|_| ["all"]);
    let cache = settings.build_conditional(
        Arc::clone(&shown),
        async |shown, _, expired: Option<Arc<u64>>| {
            let mut shown = shown.lock();
            shown.push(expired.as_deref().copied());
            Ok::<_, Down>(
                expired.map_or(Reloaded::Value(shown.len() as u64), |_| Reloaded::Unchanged),
            )
        },
    );
    let cache: Rows = cache.unwrap();
    for (step, value) in [1, 1, 3, 4, 5, 5].into_iter().enumerate() {
        match step {
            2 => cache.invalidate(&1).await.unwrap(),
            3 => cache.invalidate_tag("all").await.unwrap(),
            4 => cache.clear().await.unwrap(),
            _ => {}
        }
        assert_eq!(get_marked(&cache, 1).await, (value, false));
        sleep(ms(30)).await;
    }
    assert_eq!(*shown.lock(), [None, Some(1), None, None, None, Some(5)]);
}

async fn a_loader_is_not_shown_a_value_that_was_invalidated_while_it_waited_for_the_lease(
    fleet: Fleet,
) {
    // With no local tier, these processes hear of no invalidation.
    let settings = async || {
        fleet
            .wall()
            .await
            .cache("rows")
            .local_capacity(0)
            .ttl_for(|_, _| ms(20))
    };
    let ((began, mut has_begun), may_fail) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
    let holder: Rows = (settings().await)
        .build_conditional(
            (began, Arc::clone(&may_fail)),
            async |(began, may_fail), _, expired| {
                if expired.is_none() {
                    return Ok(Reloaded::Value(1));
                }
                began.send(()).unwrap();
                may_fail.notified().await;
                Err(Down)
            },
        )
        .unwrap();
    let waiter: Rows = (settings().await)
        .build_conditional((), async |(), _, expired| {
            Ok::<_, Down>(expired.map_or(Reloaded::Value(2), |_| Reloaded::Unchanged))
        })
        .unwrap();
    assert_eq!(get_marked(&holder, 1).await, (1, false));
    sleep(ms(30)).await;

    let writer = holder.clone();
    let holding = tokio::spawn(async move { holder.get(&1).await });
    has_begun.recv().await;
    let write = async {
        sleep(ms(200)).await;
        writer.invalidate(&1).await.unwrap();
        may_fail.notify_one();
    };
    let (read, ()) = tokio::join!(get_marked(&waiter, 1), write);
    assert_eq!(read, (2, false));
    assert!(holding.await.unwrap().is_err());
}

async fn a_loader_is_not_shown_a_value_whose_hard_deadline_has_passed(fleet: Fleet) {
    let settings = fleet.wall().await.cache("rows");
    let cache = settings.expires_at(|_, _| UNIX_EPOCH).build_conditional(
        fleet.db.clone(),
        async |db, id, expired| match expired {
            Some(_) => Ok::<_, Down>(Reloaded::Unchanged),
            None => Ok(Reloaded::Value(db.find(id).await?.unwrap())),
        },
    );
    let cache: Rows = cache.unwrap();
    for version in 1..4 {
        fleet.db.set(1, version);
        assert_eq!(get(&cache, 1).await, Some(version));
        sleep(ms(5)).await;
    }
}

async fn unchanged_needs_a_value_and_absent_ends_one(fleet: Fleet) {
    let settings = fleet.wall().await.cache("rows").ttl(ms(20));
    let cache = settings.build_conditional((), async |(), id, expired| {
        Ok::<_, Down>(match (id, expired) {
            (1, None) => Reloaded::Value(1),
            (1, Some(_)) => Reloaded::Absent,
            _ => Reloaded::Unchanged,
        })
    });
    let cache: Rows = cache.unwrap();
    assert!(matches!(try_get(&cache, 2).await, Err(Error::BadValue(_))));
    assert_eq!(get(&cache, 1).await, Some(1));
    sleep(ms(30)).await;
    assert_eq!(get(&cache, 1).await, None);
}

async fn an_unchanged_value_keeps_its_dependencies(fleet: Fleet) {
    let wall = fleet.wall().await;
    let rows = fleet.build(wall.cache("rows").never_expire());
    let settings = wall.cache("pages").ttl(ms(20)).compress_over(0);
    let pages = settings.build_conditional(rows.clone(), async |rows, id, expired| match expired {
        Some(_) => Ok::<_, Error>(Reloaded::Unchanged),
        None => Ok(Reloaded::Value(try_get(&rows, id).await?.unwrap())),
    });
    let pages: Rows = pages.unwrap();
    fleet.db.set(1, 10);
    for _ in 0..3 {
        assert_eq!(get(&pages, 1).await, Some(10));
        sleep(ms(30)).await;
    }
    fleet.db.set(1, 11);
    rows.invalidate(&1).await.unwrap();
    assert_eq!(get(&pages, 1).await, Some(11));
}

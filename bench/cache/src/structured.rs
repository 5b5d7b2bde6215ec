//! Local hits with a struct for a key. Of the peers in Rust, only moka takes one.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;

use harness::{SEAWALL, Sheet, Target, Unit};
use serde::Serialize;
use testkit::Redis;

use crate::contenders::{Moka, MokaAlone, Named, Setup, builder};
use crate::database::Database;
use crate::product::{Product, Size};
use crate::stopwatch::{BARE_MAP, bare_map, seconds_a_call};

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Search {
    shop: u32,
    locale: String,
    filters: Vec<(String, u32)>,
}

pub async fn round(sheet: &mut Sheet) {
    for fields in [4, 40] {
        let filter = |number: u32| (format!("filter-{number}"), 1000 + number);
        let key = Search {
            shop: 7,
            locale: "en-GB".into(),
            filters: (1..fields / 2).map(filter).collect(),
        };
        let label = format!("Local hit, a struct of {fields} fields for a key");
        let row = sheet.row(&label, Unit::Seconds, Target::None);
        let product = || Product::new(0, 0, Size::SMALL);
        let redis = Redis::start();
        let setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));

        let load = move |_: Search| async move { Ok::<_, Infallible>(Some(product())) };
        let ours = builder(&setup).await.build(load).unwrap();
        let hit = async |_| assert!(matches!(ours.get(black_box(&key)).await, Ok(Some(_))));
        row.record(SEAWALL, seconds_a_call(1, hit));

        let theirs = Moka::local_tier(&setup);
        theirs.insert(key.clone(), Arc::new(product())).await;
        let hit = async |_| assert!(theirs.get(black_box(&key)).await.is_some());
        row.record(MokaAlone::NAME, seconds_a_call(1, hit));
        row.record_limit(BARE_MAP, bare_map([key.clone()], &[key], 1));
    }
}

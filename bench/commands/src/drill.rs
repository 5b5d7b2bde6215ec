//! The figures of `seawall drill`, at its usual rate and at ten times that.

use harness::programs::output;
use harness::{Sheet, Size, Target, Unit};
use serde_json::Value;
use testkit::Redis;

use crate::seawall;

const ATTACKS: &str = "penetration breakdown avalanche race bypass outage failover";
const READS_A_SECOND: usize = 4000;
const DETAILS: [(&str, &str, Unit, f64); 4] = [
    ("… queries at once", "peak_queries", Unit::Count, 1.0),
    ("… p99 latency", "p99_ms", Unit::Seconds, 0.001),
    ("… errors", "errors", Unit::Count, 1.0),
    ("… old values", "old_values", Unit::Count, 1.0),
];

pub async fn round(sheet: &mut Sheet) {
    let [usual, tenfold] = [Size::Usual, Size::Tenfold].map(attacks);
    for (usual, tenfold) in usual.iter().zip(&tenfold) {
        let (initial, rest) = usual["attack"].as_str().unwrap().split_at(1);
        let title = format!("{}{rest}: queries", initial.to_uppercase());
        for (label, field, unit, scale) in [(&*title, "queries", Unit::Count, 1.0)]
            .into_iter()
            .chain(DETAILS)
        {
            let figures = [
                &usual["seawall"],
                &tenfold["seawall"],
                &usual["cache_aside"],
            ]
            .map(|figures| figures[field].as_f64().unwrap() * scale);
            if figures != [0.0; 3] {
                let row = sheet.row(label, unit, Target::None);
                row.record_at(Size::Usual, figures[0]);
                row.record_at(Size::Tenfold, figures[1]);
                row.record("cache-aside", figures[2]);
            }
        }
    }
}

fn attacks(size: Size) -> Vec<Value> {
    let (redis, rate) = (Redis::start(), READS_A_SECOND * size as usize);
    let words = format!(
        "drill {ATTACKS} --json --rate {rate} --redis {}",
        redis.url()
    );
    let report: Value = serde_json::from_str(&output(&mut seawall(&words))).unwrap();
    report["attacks"].as_array().unwrap().clone()
}

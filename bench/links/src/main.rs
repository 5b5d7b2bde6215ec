//! `seawall-links` with a million links, beside an nginx that only says `return 302`.

mod links;
mod service;
mod traffic;

use std::cell::LazyCell;
use std::time::Instant;

use harness::{Runner, SEAWALL, Sheet, Target, Unit};
use serde_json::json;

use crate::links::{LINKS, Links};
use crate::service::{Database, Service};
use crate::traffic::{Mix, Traffic};

const NGINX: &str = "nginx";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let runner = Runner::from_args("links");
    let links = LazyCell::new(Links::generate);
    let service = LazyCell::new(|| Service::start(&links));
    let nginx = LazyCell::new(service::nginx);
    let warm = LazyCell::new(|| traffic::warm(&links, &service));

    let beside_nginx = |sheet: &mut Sheet, label: &str, mix, seconds, share: Option<f64>| {
        let traffic = Traffic::new(&links, mix);
        let (ours, theirs) = (
            traffic.send(service.port(), seconds),
            traffic.send(nginx.port(), 4),
        );
        let not_found = if mix == Mix::Unknown {
            ours.requests
        } else {
            0
        };
        assert_eq!((ours.refusals, theirs.refusals), (not_found, 0));
        let target = share.map_or(Target::None, |share| Target::TimesOf(NGINX, share));
        let rate = sheet.row(label, Unit::PerSecond, target);
        rate.record(SEAWALL, ours.rate);
        rate.record(NGINX, theirs.rate);
        let wait = sheet.row(
            &format!("{label}, 99th percentile"),
            Unit::Seconds,
            Target::None,
        );
        wait.record(SEAWALL, ours.p99);
        wait.record(NGINX, theirs.p99);
    };
    // Zipf's rounds are long enough to take in the writing of their statistics.
    let zipf = |sheet: &mut Sheet, label: &str, mix, share| {
        LazyCell::force(&warm);
        beside_nginx(sheet, label, mix, 20, share);
        let memory = sheet.row(
            &format!("{label}, peak memory"),
            Unit::Bytes,
            Target::AtMost(300e6),
        );
        memory.record(SEAWALL, service.peak_memory());
    };

    let hot = async |sheet: &mut Sheet| beside_nginx(sheet, "one hot link", Mix::Hot, 4, Some(0.8));
    runner.run("hot", 3, hot).await;
    let unknown =
        async |sheet: &mut Sheet| beside_nginx(sheet, "unknown slugs", Mix::Unknown, 4, Some(0.8));
    runner.run("unknown", 3, unknown).await;
    let regulars = async |sheet: &mut Sheet| zipf(sheet, "Zipf", Mix::Zipf, Some(0.7));
    runner.run("zipf", 3, regulars).await;
    let crowd = async |sheet: &mut Sheet| zipf(sheet, "Zipf, every visitor new", Mix::Crowd, None);
    runner.run("crowd", 3, crowd).await;
    runner
        .run("api", 9, async |sheet| api(sheet, &service))
        .await;
    runner
        .run("import", 1, async |sheet| transfer(sheet, &links))
        .await;
}

fn api(sheet: &mut Sheet, service: &Service) {
    let link = json!({"target": "https://www.example.org/new"});
    let (one, batch) = (
        link.to_string(),
        json!({"links": vec![link; 1000]}).to_string(),
    );
    let path = format!("/links/{}", fastrand::usize(1..=LINKS));
    for (label, method, path, body) in [
        ("create a link", "POST", "/links", &*one),
        ("create 1,000 links", "POST", "/links/batch", &batch),
        ("edit a link", "PATCH", &path, &one),
        ("first page of links", "GET", "/links", ""),
        (
            "search with many matches",
            "GET",
            "/links?q=harbour+guide",
            "",
        ),
        ("search with no match", "GET", "/links?q=nowhere", ""),
        (
            "search in a group, no match",
            "GET",
            "/links?q=nowhere&group=group-7",
            "",
        ),
        ("list of groups", "GET", "/groups", ""),
        ("a link's statistics", "GET", "/links/1/stats", ""),
        ("a group's statistics", "GET", "/groups/1/stats", ""),
    ] {
        let began = Instant::now();
        service.call(method, path, body);
        let row = sheet.row(label, Unit::Seconds, Target::None);
        row.record(SEAWALL, began.elapsed().as_secs_f64());
    }
}

fn transfer(sheet: &mut Sheet, links: &Links) {
    let (database, file) = (Database::empty(), links.file.path().to_str().unwrap());
    for (label, args, limit) in [
        ("import 1M rows", ["import", file], Target::AtMost(60.0)),
        ("import them again", ["import", file], Target::None),
        ("export them", ["export", "out.csv"], Target::None),
    ] {
        let (seconds, memory) = database.measure(&args);
        sheet
            .row(label, Unit::Seconds, limit)
            .record(SEAWALL, seconds);
        let row = sheet.row(&format!("{label}, peak memory"), Unit::Bytes, Target::None);
        row.record(SEAWALL, memory);
    }
}

//! Once the API has answered, every process agrees.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::eventually;

use crate::fixture::{FIREFOX, Fleet};

pub async fn all(fleet: &Fleet) {
    a_new_link_is_warm_and_passes_every_gate(fleet).await;
    one_of_twenty_creates_gets_the_slug(fleet).await;
    twenty_creates_make_one_group(fleet).await;
    slugs_and_targets_are_kept_exactly(fleet).await;
    of_two_links_that_close_a_loop_one_is_refused(fleet).await;
    a_warm_link_follows_each_change_at_once(fleet).await;
    a_warm_link_expires_on_time_and_comes_back(fleet).await;
    what_the_api_shows_every_redirect_has(fleet).await;
    a_search_takes_its_words_as_text(fleet).await;
    a_search_finds_a_pasted_short_url(fleet).await;
    pages_go_by_the_time_of_creation(fleet).await;
    imported_links_reach_running_processes(fleet).await;
}

async fn a_new_link_is_warm_and_passes_every_gate(Fleet { a, b, .. }: &Fleet) {
    assert_eq!(b.visit("new").await, Err(404));
    b.wait_for_gate().await;
    a.shorten("new", "https://to.example/new").await;
    assert_eq!(b.visit("new").await.unwrap(), "https://to.example/new");

    // Now and then a relay sends the invalidation a second time, which drops the warm copy.
    let mut slugs = (0..).map(|number| format!("fresh-{number}"));
    eventually("a new link that is warm", async || {
        let slug = slugs.next().unwrap();
        a.shorten(&slug, "https://to.example/").await;
        let redis_hits = b.metric("cache_redis_hits_total").await;
        assert!(b.visit(&slug).await.is_ok());
        b.metric("cache_redis_hits_total").await > redis_hits
    })
    .await;
}

async fn one_of_twenty_creates_gets_the_slug(fleet: &Fleet) {
    let link = |n| json!({"slug": "race", "target": format!("https://to.example/{n}")});
    let replies = join_all((0..20).map(|n| fleet.either(n).post(link(n)))).await;
    let (won, lost): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 201);
    assert_eq!(won.len(), 1);
    lost.iter().for_each(|reply| reply.refuses(409, "taken"));
    assert_eq!(
        won[0].expect(201)["target"],
        fleet.b.visit("race").await.unwrap()
    );
}

async fn twenty_creates_make_one_group(fleet: &Fleet) {
    let link = json!({"target": "https://to.example/", "group": "Crowd"});
    join_all((0..20).map(|n| fleet.either(n).create(link.clone()))).await;
    let groups = fleet.a.get("/groups").await;
    assert_eq!(
        groups["groups"],
        json!([{"id": 1, "name": "Crowd", "links": 20, "visits": 0}])
    );
}

async fn slugs_and_targets_are_kept_exactly(Fleet { a, b, .. }: &Fleet) {
    let longest = format!("https://to.example/{}", "x".repeat(4077));
    for (slug, path, target, location) in [
        ("Case", "Case", "https://to.example/?flag#part", None),
        ("case", "case/", &longest, None),
        ("cäse", "c%C3%A4se", "https://to.example/%7e?a=b+c%2F", None),
        (
            "🎉",
            "%F0%9F%8E%89",
            "http://münchen.example/straße",
            Some("http://xn--mnchen-3ya.example/stra%C3%9Fe"),
        ),
        ("🎈", "%F0%9F%8E%88", "https://to.example", None),
    ] {
        a.shorten(slug, target).await;
        assert_eq!(b.visit(path).await.unwrap(), location.unwrap_or(target));
    }
    for other in ["CASE", "Case%20", "Case%00", "%FF", "Case/more"] {
        assert_eq!(b.visit(other).await, Err(404), "{other}");
    }
    let joined = "https://to.example/?flag&a=%2f+&b#part";
    assert_eq!(b.visit("Case?a=%2f+&b").await.unwrap(), joined);
}

async fn of_two_links_that_close_a_loop_one_is_refused(Fleet { a, b, .. }: &Fleet) {
    for round in 0..5 {
        let [p, q] = ["p", "q"].map(|name| format!("{name}{round}.example"));
        let link =
            |from, to| json!({"domain": from, "slug": "x", "target": format!("https://{to}/x")});
        let (first, second) = tokio::join!(a.post(link(&p, &q)), b.post(link(&q, &p)));
        assert_eq!(first.status + second.status, 201 + 400);
    }
    let through_b = json!({"slug": "x", "target": format!("http://localhost:{}/x", b.port)});
    a.post(through_b).await.refuses(400, "in a loop");
}

async fn a_warm_link_follows_each_change_at_once(fleet: &Fleet) {
    let Fleet {
        a, b, b_to_redis, ..
    } = fleet;
    let target = || Ok("https://to.example/".to_owned());
    let link = a.shorten("before", "https://to.example/").await;
    assert_eq!(
        (b.visit("before").await, b.visit("after").await),
        (target(), Err(404))
    );
    // Without the writer's wait, b would hear too late.
    b_to_redis.delay_replies(Duration::from_millis(30));

    assert_eq!(
        a.patch(&link, json!({"slug": "after"})).await["pending"],
        false
    );
    assert_eq!(
        (b.visit("before").await, b.visit("after").await),
        (Err(404), target())
    );
    a.patch(&link, json!({"enabled": false})).await;
    assert_eq!(b.visit("after").await, Err(404));
    a.patch(&link, json!({"enabled": true})).await;
    assert_eq!(b.visit("after").await, target());
    a.call("DELETE", &link, "").await.expect(204);
    assert_eq!(b.visit("after").await, Err(404));
    b.call("GET", &link, "").await.refuses(404, "no such link");
    b_to_redis.heal();
}

async fn a_warm_link_expires_on_time_and_comes_back(Fleet { a, b, .. }: &Fleet) {
    let link = a.shorten("brief", "https://to.example/").await;
    assert!(b.visit("brief").await.is_ok());
    let expiry = Timestamp::from_second(Timestamp::now().as_second() + 2).unwrap();
    a.patch(&link, json!({"expires_at": expiry})).await;
    let mut visits = 1;
    eventually("the link expires", async || {
        let asked_at = Timestamp::now();
        let answer = b.visit("brief").await;
        match answer {
            Ok(_) => assert!(asked_at < expiry),
            Err(status) => assert!(status == 410 && Timestamp::now() >= expiry),
        }
        visits += u64::from(answer.is_ok());
        answer.is_err()
    })
    .await;
    assert!(
        a.open("/brief", &[FIREFOX])
            .await
            .body
            .contains("has expired")
    );
    a.stats_at(&link, visits).await;

    let cleared = a.patch(&link, json!({"expires_at": null})).await;
    assert_eq!(cleared["expires_at"], Value::Null);
    assert!(b.visit("brief").await.is_ok());
}

async fn what_the_api_shows_every_redirect_has(fleet: &Fleet) {
    let Fleet {
        a, b, b_to_redis, ..
    } = fleet;
    let link = a.shorten("watched", "https://to.example/0").await;
    b_to_redis.delay_replies(Duration::from_millis(100));
    for round in 1..=2 {
        assert!(b.visit("watched").await.is_ok());
        let target = format!("https://to.example/{round}");
        let watch = async {
            while a.get(&link).await["target"] != target {}
            assert_eq!(b.visit("watched").await.unwrap(), target);
        };
        tokio::join!(a.patch(&link, json!({"target": target})), watch);
    }
    b_to_redis.heal();
}

async fn a_search_takes_its_words_as_text(Fleet { a, b, .. }: &Fleet) {
    for (slug, title) in [
        ("s1", "ÄPFEL 100% 'off'"),
        ("s2", r"Äpfel 1000 a\b"),
        ("s3", "Pears a_b! İstanbul"),
    ] {
        a.create(json!({"slug": slug, "title": title, "group": "Fruit", "target": "https://shop.example/"})).await;
    }
    for (query, slugs, next) in [
        ("q=%C3%A4pfel", "s2 s1", false),
        ("q=100%25+'OFF'", "s1", false),
        ("q=a_b", "s3", false),
        ("q=istanbul", "s3", false),
        ("q=apfel+1000", "s2", false),
        ("q=m%C3%BCnchen.example/stra%C3%9Fe", "🎉", false),
        ("q=a%5Cb", "s2", false),
        ("q=b!", "s3", false),
        ("q=shop.example&group=Crowd", "", false),
        ("group=fruit", "", false),
        ("group=Fruit&limit=2", "s3 s2", true),
    ] {
        let page = b.get(&format!("/links?{query}")).await;
        assert_eq!(
            (&*slugs_of(&page), !page["next"].is_null()),
            (slugs, next),
            "{query}"
        );
        if next {
            let last = b
                .get(&format!("/links?{query}&cursor={}", page["next"]))
                .await;
            assert_eq!(
                (&last["links"][0]["slug"], &last["next"]),
                (&json!("s1"), &Value::Null)
            );
        }
    }
}

fn slugs_of(page: &Value) -> String {
    let links = page["links"].as_array().unwrap().iter();
    let slugs: Vec<_> = links.map(|link| link["slug"].as_str().unwrap()).collect();
    slugs.join(" ")
}

async fn a_search_finds_a_pasted_short_url(Fleet { a, .. }: &Fleet) {
    a.shorten("年/報", "https://to.example/?a=1").await;
    let elsewhere =
        json!({"domain": "bücher.example", "slug": "é", "target": "https://to.example/"});
    a.create(elsewhere).await;
    let home = format!("http://127.0.0.1:{}", a.port);
    for (pasted, slug) in [
        (format!("{home}/年/報/"), "年/報"),
        (
            format!("{home}/%E5%B9%B4/%E5%A0%B1?utm_source=mail#top"),
            "年/報",
        ),
        ("%E5%A0%B1".into(), "年/報"),
        ("https://to.example/?a=1".into(), "年/報"),
        ("HTTPS://Bücher.example/%C3%A9/?x".into(), "é"),
    ] {
        let query = String::from_iter(url::form_urlencoded::byte_serialize(pasted.as_bytes()));
        assert_eq!(
            slugs_of(&a.get(&format!("/links?q={query}")).await),
            slug,
            "{pasted}"
        );
    }
}

async fn pages_go_by_the_time_of_creation(Fleet { a, database, .. }: &Fleet) {
    let dates = [
        ("y3", 2023),
        ("y1a", 2021),
        ("y4", 2024),
        ("y1b", 2021),
        ("y0", 2020),
    ];
    let rows =
        dates.map(|(slug, year)| format!("{slug},https://aged.example/,Aged,{year}-01-01\n"));
    database
        .import(
            format!("slug,target,group,created_at\n{}", rows.concat()),
            &[],
        )
        .ok();
    for filter in ["q=aged.example", "group=Aged"] {
        let first = a.get(&format!("/links?{filter}&limit=3")).await;
        let rest = a
            .get(&format!("/links?{filter}&cursor={}", first["next"]))
            .await;
        assert_eq!([slugs_of(&first), slugs_of(&rest)], ["y4 y3 y1b", "y1a y0"]);
    }
    let last = a.get("/links?group=Aged&limit=3").await["next"].take();
    a.call("DELETE", &format!("/links/{last}"), "")
        .await
        .expect(204);
    let rest = a.get(&format!("/links?group=Aged&cursor={last}")).await;
    assert_eq!(slugs_of(&rest), "y1a y0");
}

async fn imported_links_reach_running_processes(Fleet { a, b, database, .. }: &Fleet) {
    assert_eq!(b.visit("row-1200").await, Err(404));
    let rows = (1..=1200).map(|n| format!("row-{n},https://to.example/{n},{n}\n"));
    let file = format!("slug,target,visits\n{}", String::from_iter(rows));
    assert_eq!(
        database.import(&file, &[]).ok(),
        "1200 added, 0 already there, 0 refused\n"
    );
    eventually("the outbox is relayed", async || {
        database.count("seawall_outbox_v1").await == 0
    })
    .await;
    assert_eq!(a.visit("row-1").await.unwrap(), "https://to.example/1");
    assert_eq!(
        b.visit("row-1200").await.unwrap(),
        "https://to.example/1200"
    );
    let again = database.import(database.run(&["export"]).ok(), &[]).ok();
    assert!(
        again.starts_with("0 added") && again.ends_with(" 0 refused\n"),
        "{again}"
    );
}

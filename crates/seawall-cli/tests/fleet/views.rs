//! What `top`, `cache list` and `cache inspect` find and show.

use std::time::Duration;

use seawall::{Locks, RawBytes};

use super::*;

/// A process with the cache `pages`, once it has reported.
async fn process(url: &str, namespace: &str, version: u32) -> Cache<u64, u64> {
    let wall = Seawall::builder().namespace(namespace).timeout(PATIENCE);
    let wall = wall.connect(url).await.unwrap();
    let loader = async |id: u64| Ok::<_, Infallible>(Some(id));
    let cache = wall.cache("pages").version(version).build(loader).unwrap();
    eventually("a report", async || {
        let processes = wall.fleet().await.unwrap().processes;
        let own = wall.snapshot().process;
        processes.iter().any(|report| report.process == own)
    })
    .await;
    cache
}

async fn output(url: &str, args: &[&str]) -> String {
    let (status, printed) = finish(start(url, args)).await;
    assert_eq!(status, 0, "{printed}");
    printed
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_a_namespace_those_in_use_are_found() {
    let redis = Redis::start();
    let url = &redis.url();
    let _deploy = tokio::join!(process(url, "links:1", 4), process(url, "links:1", 3));
    let all: Value = serde_json::from_str(&output(url, &["top", "--json"]).await).unwrap();
    assert_eq!(all["namespace"], "links:1");
    assert_eq!(all["caches"][0]["versions"], Value::from([3, 4]));

    let _others = tokio::join!(process(url, "shop", 0), process(url, "seawall", 0));
    for args in [["top", "--once"], ["cache", "list"]] {
        let tables = output(url, &args).await;
        for part in ["Namespace links:1\n", "Namespace shop\n", " 3,4\n"] {
            assert_has(&tables, part);
        }
    }
    let printed = output(url, &["cache", "list", "--json"]).await;
    assert_eq!(printed.matches(r#""namespace":"#).count(), 1);
    assert_has(&printed, r#""namespace":"seawall""#);
    assert_has(&printed, "--namespace can name links:1, shop");

    redis.run(&["ACL", "SETUSER", "default", "-pubsub"]);
    let printed = output(url, &["cache", "list"]).await;
    assert_has(&printed, "`PUBSUB CHANNELS` failed");
    assert_has(&printed, "pages");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn namespaces_are_found_on_a_cluster() {
    let cluster = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let url = &cluster.url();
    let _processes = tokio::join!(process(url, "links", 0), process(url, "shop", 0));
    let tables = output(url, &["cache", "list"]).await;
    assert_has(&tables, "Namespace links\n");
    assert_has(&tables, "Namespace shop\n");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn top_shows_the_share_of_audits_that_found_an_old_value() {
    let shop = Shop::open().await;
    let loader =
        async |version: Arc<AtomicU64>, _: u64| Ok::<_, Infallible>(Some(version.load(SeqCst)));
    let settings = shop.wall.cache("audited").audit(10);
    let cache = settings.build_with(shop.version.clone(), loader).unwrap();
    cache.get(&1).await.unwrap();
    shop.version.store(1, SeqCst);
    eventually("a reported mismatch", async || {
        cache.get(&1).await.unwrap();
        let caches = shop.wall.fleet().await.unwrap().caches();
        caches.iter().any(|cache| cache.total.audit_mismatches > 0)
    })
    .await;
    let tables = shop.run(&["top", "--once"]).await;
    assert_has(&tables, "AUDIT");
    assert_has(&tables, "% old");
    assert!(!tables.contains(" 0% old"), "{tables}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn top_shows_no_holder_whose_lease_has_run_out() {
    let shop = Shop::open().await;
    let proxy = shop.redis.proxy();
    let url = testkit::without_restart_wait(&shop.redis.url_via(&proxy));
    let locks = Locks::builder().lease(Duration::from_secs(5));
    let locks = locks.connect(&url).await.unwrap();
    let _guard = locks.mutex("stock").lock().await.unwrap();
    assert_eq!(shop.json(&["top"]).await["locks"][0]["name"], "stock");

    proxy.refuse();
    proxy.cut();
    eventually("no holder", async || {
        shop.json(&["top"]).await["locks"] == Value::Array(Vec::new())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn inspect_cuts_a_long_value_and_shows_a_custom_codecs_bytes() {
    let shop = Shop::open().await;
    let long = async |_: (u8, String)| Ok::<_, Infallible>(Some("é".repeat(50_000)));
    let texts = shop.wall.cache("texts").build(long).unwrap();
    texts.get(&(7, "en".to_owned())).await.unwrap();
    let raw = async |_: u8| Ok::<_, Infallible>(Some(b"PNG\x1b\xff".to_vec()));
    let images = shop.wall.cache("images").codec(RawBytes);
    let images: Cache<u8, Vec<u8>> = images.build(raw).unwrap();
    images.get(&1).await.unwrap();

    let (text, image) = (
        ["cache", "inspect", "texts", "7, en"],
        ["cache", "inspect", "images", "1"],
    );
    eventually("both entries", async || {
        !shop.json(&text).await.is_null() && !shop.json(&image).await.is_null()
    })
    .await;
    let printed = shop.run(&text).await;
    assert_has(&printed, "é… (cut short");
    assert!(printed.len() < 3000);
    assert_eq!(shop.json(&text).await["value"], "é".repeat(50_000));
    assert_has(&shop.run(&image).await, r#"b"PNG\x1b\xff""#);
    let entry = shop.json(&image).await;
    assert_eq!(entry["codec"], "custom");
    assert_eq!(entry["value_hex"], "504e471bff");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_error_gives_its_cause_once() {
    let redis = Redis::start();
    let (url, absent) = (redis.url(), "sqlite:///no/such/folder/locks.db");
    redis.run(&["ACL", "SETUSER", "default", "-hscan"]);
    let (status, printed) = finish(start(&url, &["lock", "list"])).await;
    assert_eq!(status, 1, "{printed}");
    assert_eq!(printed.matches("lacks or forbids").count(), 1, "{printed}");

    let (_, printed) = finish(start(absent, &["lock", "list"])).await;
    assert_eq!(printed.matches("unable to open").count(), 1, "{printed}");
}

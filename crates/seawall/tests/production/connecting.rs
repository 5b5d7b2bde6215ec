//! URLs, users and passwords.

use std::sync::{Arc, Mutex};

use seawall::{ConnectError, Credentials, Locks, Seawall};
use testkit::{Access, Deployment, Redis, Topology, eventually};

use crate::{assert_has, connect_error, works};

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause() {
    for (rest, cause) in [
        (
            "+sentinel://:hunter2@127.0.0.1:1,127.0.0.1:2",
            "name the primary",
        ),
        ("+sentinel://127.0.0.1:1/main/first", "database"),
        ("+cluster://:hunter2@127.0.0.1:1/3", "database 0"),
        ("+cluster://127.0.0.1:1,127.0.0.1:port", "port"),
        ("+cluster://127.0.0.1:1,", "host"),
        ("://127.0.0.1:1?password=hunter2", "unknown parameter"),
        ("://127.0.0.1:1?ca=ca.pem", "unknown parameter"),
        ("s://127.0.0.1:1#insecure", "has a #"),
    ] {
        let message = connect_error(&format!("redis{rest}")).await;
        assert_has(&message, "bad URL");
        assert_has(&message, cause);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_database_number_keeps_the_keys_there() {
    let redis = Redis::start();
    works(&format!("{}/5", redis.url())).await;
    assert!(redis.info("db0").is_none() && redis.info("db5").is_some());
    assert_has(
        &connect_error(&format!("{}/99", redis.url())).await,
        "database",
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_unix_socket_works_with_a_password_and_a_database() {
    let redis = Redis::start_with(&["--unixsocket", "socket", "--requirepass", "right"]);
    let directory: Vec<String> = redis.query(&["CONFIG", "GET", "dir"]);
    let url = format!("redis+unix://{}/socket", directory[1]);
    works(&format!("{url}?db=2&pass=right")).await;
    assert!(redis.info("db2").is_some());
    assert_has(
        &connect_error(&format!("{url}?pass=hunter2")).await,
        "password",
    );
}

#[tokio::test]
#[ignore = "needs redis-server, and IPv6 on loopback"]
async fn an_ipv6_address_works() {
    let redis = Redis::start_with(&["--bind", "127.0.0.1", "::1"]);
    works(&format!("redis://[::1]:{}", redis.port())).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn rotated_credentials_are_fetched_for_the_next_connection() {
    let redis = Redis::start_with(&["--requirepass", "admin"]);
    redis.run(&["ACL", "SETUSER", "app", "on", ">first", "~*", "&*", "+@all"]);
    let vault = Arc::new(Mutex::new(Ok("first")));
    let fetch = {
        let vault = vault.clone();
        move || {
            let password: Result<_, &str> = *vault.lock().unwrap();
            async move { password.map(|password| Credentials::new("app", password)) }
        }
    };
    let url = format!("redis://127.0.0.1:{}?restart_wait=off", redis.port());
    let wall = Seawall::builder().credentials(fetch.clone()).connect(&url);
    let invalidator = wall.await.unwrap().invalidator("rows").unwrap();
    let builder = Locks::builder().credentials(fetch);
    let locks = builder.clone().connect(&url).await.unwrap();
    let guard = locks.mutex("m").lock().await.unwrap();

    redis.run(&["ACL", "SETUSER", "app", "resetpass", ">second"]);
    redis.run(&["CLIENT", "KILL", "USER", "app"]);
    let refusal = builder.clone().connect(&url).await;
    assert!(matches!(refusal, Err(ConnectError::Credentials { .. })));
    *vault.lock().unwrap() = Err("the vault is sealed");
    let failure = builder.connect(&url).await.unwrap_err();
    assert_has(&failure.to_string(), "the vault is sealed");

    *vault.lock().unwrap() = Ok("second");
    eventually("it is back", async || locks.inspect("m").await.is_ok()).await;
    guard.unlock().await.unwrap();
    eventually("the cache too", async || invalidator.clear().await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sentinels_have_passwords_of_their_own_and_one_is_enough() {
    let mut deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let at = |node: &testkit::Node| format!("redis://127.0.0.1:{}", node.public_port);
    assert_has(
        &connect_error(&at(&deployment.sentinels[0])).await,
        "redis+sentinel://",
    );
    assert_has(
        &connect_error(&at(&deployment.nodes[1])).await,
        "is a replica",
    );
    let url = deployment.url();
    assert_has(
        &connect_error(&url.replace("/main", "/other")).await,
        "called other",
    );

    deployment.sentinels[0].redis.freeze();
    deployment.sentinels[1].redis.stop();
    let rule = ["ACL", "SETUSER", "default", "resetpass", ">watcher"];
    deployment.sentinels[2].redis.run(&rule);
    let primary = &deployment.nodes[0].redis;
    primary.run(&["ACL", "SETUSER", "app", "on", ">a/b", "~*", "&*", "+@all"]);

    let url = url.replace("://", "://app:a%2Fb@") + "/4?sentinel_password=";
    assert_has(
        &connect_error(&format!("{url}hunter2")).await,
        "no Sentinel",
    );
    works(&format!("{url}watcher")).await;
    assert!(primary.info("db4").is_some());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_wrong_scheme_for_a_cluster_is_named() {
    let (single, cluster) = (
        Redis::start(),
        Deployment::start(Topology::Cluster, Access::Direct),
    );
    assert_has(
        &connect_error(&cluster.nodes[0].redis.url()).await,
        "redis+cluster://",
    );
    let url = single.url().replace("redis:", "redis+cluster:");
    assert_has(&connect_error(&url).await, "cluster support disabled");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_that_joins_a_full_server_has_its_channels_once_there_is_room() {
    let redis = Redis::start_with(&["--maxmemory", "1"]);
    let wall = Seawall::connect(&redis.url()).await.unwrap();
    wall.invalidator("rows").unwrap().clear().await.unwrap();
    redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    let channels = || redis.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]);
    eventually("it subscribes", async || channels().len() == 2).await;
}

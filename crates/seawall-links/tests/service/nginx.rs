//! `deploy/nginx.conf`, in front of two processes.

use std::fs;
use std::time::Instant;

use serde_json::json;
use testkit::{Daemon, eventually};

use crate::fixture::{Client, Engine, FIREFOX, Fleet};

const SHIPPED: &str = include_str!("../../../../deploy/nginx.conf");

fn start(fleet: &Fleet, settings: &str) -> (Daemon, Client) {
    let settings = settings
        .replace("127.0.0.1:8081", &format!("127.0.0.1:{}", fleet.a.port))
        .replace("127.0.0.1:8082", &format!("127.0.0.1:{}", fleet.b.port))
        .replace("/var/lib/nginx/", "");
    // With no workers, so that ending one process ends it all.
    let nginx = Daemon::start("getrlimit", move |directory, port| {
        let site = settings.replace("listen 80;", &format!("listen 127.0.0.1:{port};"));
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let paths = paths
            .map(|name| format!("{name}_temp_path {name};\n"))
            .concat();
        let whole = format!(
            "daemon off; master_process off; pid pid; error_log stderr notice; events {{}}\n\
             http {{ access_log off;\n{paths}{site}}}"
        );
        fs::write(directory.join("nginx.conf"), whole).unwrap();
        let mut command = testkit::program("nginx", "nginx-light");
        command
            .arg("-p")
            .arg(directory)
            .args(["-c", "nginx.conf", "-e", "stderr"]);
        command
    });
    let client = Client::new(nginx.port(), &fleet.a.key);
    (nginx, client)
}

#[tokio::test]
#[ignore = "needs redis-server and nginx"]
async fn nginx_passes_everything_on_through_a_rolling_restart() {
    let mut fleet = Fleet::start(Engine::Sqlite);
    let (_nginx, front) = start(&fleet, SHIPPED);
    let longest = format!("https://to.example/{}", "x".repeat(4077));
    let link = front.shorten("a", &longest).await;
    let query = format!("?{}", "%2f".repeat(2000));
    assert_eq!(
        front.visit(&format!("a{query}")).await.unwrap(),
        longest + &query
    );
    front
        .patch(&link, json!({"target": "https://to.example/"}))
        .await;
    assert_eq!(front.open("/metrics", &[]).await.status, 404);
    assert_eq!(front.open("/admin", &[]).await.status, 200);

    assert!(fleet.a.process.terminate().success());
    for _ in 0..4 {
        assert_eq!(front.visit("a").await.unwrap(), "https://to.example/");
    }
    // The first process is back before nginx would try it again, and then the second stops.
    fleet.a.process.restart();
    assert!(fleet.b.process.terminate().success());
    for _ in 0..4 {
        assert_eq!(front.visit("a").await.unwrap(), "https://to.example/");
    }
    front.stats_at(&link, 9).await;
}

#[tokio::test]
#[ignore = "needs redis-server and nginx"]
async fn the_cache_hides_visits_and_changes_for_a_moment() {
    let fleet = Fleet::start(Engine::Sqlite);
    let (_nginx, front) = start(
        &fleet,
        &SHIPPED.replace("\n#cache ", "\n").replace(" #cache ", " "),
    );
    let link = front.shorten("a", "https://to.example/old").await;
    assert_eq!(front.request("HEAD /a", &[FIREFOX], "").await.status, 302);
    let began = Instant::now();
    assert_eq!(front.visit_often("a", 500).await, 500);
    let found = r#"requests_total{outcome="found"}"#;
    let passed_on = fleet.a.metric(found).await + fleet.b.metric(found).await - 1;
    assert!(
        (1..=began.elapsed().as_secs() + 2).contains(&passed_on),
        "{passed_on}"
    );
    front.stats_at(&link, passed_on).await;
    assert_eq!(
        front.visit("a?own").await.unwrap(),
        "https://to.example/old?own"
    );

    front
        .patch(&link, json!({"target": "https://to.example/new"}))
        .await;
    assert_eq!(front.get(&link).await["target"], "https://to.example/new");
    Client::new(front.port, "")
        .call("GET", &link, "")
        .await
        .expect(401);
    eventually("the copy has ended", async || {
        front.visit("a?own").await.unwrap().contains("new")
    })
    .await;
}

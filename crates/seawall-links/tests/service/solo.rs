//! One process on SQLite, with no Redis: what a new user starts.

use std::process::Command;

use serde_json::json;
use testkit::eventually;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{Database, Engine, Run, Service};

#[test]
fn with_no_settings_the_data_goes_into_the_current_directory() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall-links"));
    let key = Run::of(
        command
            .env_clear()
            .current_dir(&directory)
            .args(["key", "create", "me"]),
    )
    .ok();
    assert_eq!((key.len(), key.lines().count()), (37, 1));
    let stored = std::fs::read(directory.path().join("links.db")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains(key.trim()));
}

#[tokio::test]
async fn a_second_process_is_refused_and_a_silent_client_dropped() {
    let database = Database::start(Engine::Sqlite);
    let service = Service::start(&database, &[]);
    let mut slow = service.connect().await;
    slow.write_all(b"GET /half HTTP/1.1\r\nHo").await.unwrap();
    let second = database.run(&["serve", "--listen=127.0.0.1:0"]);
    second.fails_with("give every process the same --redis URL");
    let hung_up = testkit::in_time("the end", slow.read(&mut [0])).await;
    assert_eq!(hung_up.unwrap(), 0);
}

#[tokio::test]
async fn imported_links_reach_it() {
    let database = Database::start(Engine::Sqlite);
    let service = Service::start(&database, &[]);
    assert_eq!(service.visit("late").await, Err(404));
    service.wait_for_gate().await;
    database
        .import("slug,target\nlate,https://to.example/\n", &[])
        .ok();
    eventually("the outbox is relayed", async || {
        database.count("seawall_outbox_v1").await == 0
    })
    .await;
    assert!(service.visit("late").await.is_ok());
}

#[tokio::test]
async fn a_call_under_way_finishes_before_the_next_process_serves() {
    let database = Database::start(Engine::Sqlite);
    let mut service = Service::start(&database, &[]);
    let (client, body) = (
        service.client.clone(),
        r#"{"slug": "late", "target": "https://to.example/"}"#,
    );
    let mut call = client.connect().await;
    let head = format!(
        "POST /api/v1/links HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
         Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        client.key,
        body.len()
    );
    call.write_all(head.as_bytes()).await.unwrap();
    call.read_exact(&mut [0; 12]).await.unwrap();

    let stopping = std::thread::spawn(move || service.process.terminate());
    let is_closed = async || std::net::TcpStream::connect(("127.0.0.1", client.port)).is_err();
    eventually("the port is closed", is_closed).await;
    let next = std::thread::spawn(move || (Service::start(&database, &[]), database));
    // Long enough to start, were it not kept waiting.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(!next.is_finished());
    call.write_all(body.as_bytes()).await.unwrap();
    let mut reply = String::new();
    call.read_to_string(&mut reply).await.unwrap();
    assert!(reply.contains("HTTP/1.1 201"), "{reply}");
    assert!(stopping.join().unwrap().success());
    let (next, _database) = next.join().unwrap();
    assert!(next.visit("late").await.is_ok());
}

#[tokio::test]
async fn the_public_url_and_the_not_found_url_apply() {
    let database = Database::start(Engine::Sqlite);
    let public = "--public-url=https://go.example";
    let looping = database.run(&[
        "serve",
        "--listen=127.0.0.1:0",
        public,
        "--not-found-url=https://go.example/x",
    ]);
    looping.fails_with("leads back");
    let service = Service::start(&database, &[public, "--not-found-url=https://www.example/"]);
    let link = json!({"slug": "old", "domain": "go.example", "target": "https://to.example/", "expires_at": "2020-01-01T00:00:00Z"});
    let link = service.post(link).await.expect(201);
    assert_eq!(
        (&link["short_url"], &link["domain"]),
        (&json!("https://go.example/old"), &json!(null))
    );
    for slug in ["", "old", "unknown?a"] {
        assert_eq!(service.visit(slug).await.unwrap(), "https://www.example/");
    }
    assert_eq!(service.open("/", &["Host: www.example"]).await.status, 404);
    let found = service.get("/links?q=https://go.example/old").await;
    assert_eq!(found["links"][0]["id"], link["id"]);
    let import = database.import("slug,target\nloop,http://go.example/loop\n", &[]);
    import.fails_with("in a loop");
}

#[tokio::test]
async fn a_newer_schema_is_left_alone() {
    let database = Database::start(Engine::Sqlite);
    database.run(&["key", "create", "me"]).ok();
    database
        .execute("UPDATE link_state SET schema_version = 3")
        .await;
    database.run(&["export"]).fails_with("schema version 3");
}

#[tokio::test]
async fn no_link_takes_over_anothers_url_unnoticed() {
    let database = Database::start(Engine::Sqlite);
    let mut service = Service::start(&database, &[]);
    service.shorten("twin", "https://www.example/twin").await;
    let same_url = json!({"domain": "127.0.0.1", "slug": "twin", "target": "https://to.example/"});
    service.post(same_url).await.refuses(409, "taken");
    let import = database.import(
        "domain,slug,target\ngo.example,twin,https://to.example/\n",
        &[],
    );
    assert!(
        import.err.contains("line 2: on its domain, it now answers"),
        "{import:?}"
    );
    assert!(service.process.terminate().success());

    for (host, cause) in [
        ("go", "/twin is a link both on"),
        ("www", "would lead round in a loop"),
    ] {
        let public = format!("--public-url=https://{host}.example");
        database
            .run(&["serve", "--listen=127.0.0.1:0", &public])
            .fails_with(cause);
    }
    for host in ["mistaken", "right"] {
        let public = format!("--public-url=https://{host}.example");
        assert!(
            Service::start(&database, &[&public])
                .process
                .terminate()
                .success()
        );
    }
    database
        .import("slug,target\nfree,https://mistaken.example/\n", &[])
        .ok();
}

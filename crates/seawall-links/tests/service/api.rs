//! What the API takes and refuses.

use futures_util::future::select_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{Client, Database, Engine, Service};

const TARGET: &str = "https://to.example/";

fn start() -> (Service, Database) {
    let database = Database::start(Engine::Sqlite);
    (Service::start(&database, &[]), database)
}

#[tokio::test]
async fn a_link_is_created_followed_and_changed() {
    let (service, _database) = start();
    let link = service
        .post(json!({"target": TARGET, "title": "Home", "group": "Web"}))
        .await
        .expect(201);
    let slug = link["slug"].as_str().unwrap();
    assert_eq!(
        link["short_url"],
        format!("http://127.0.0.1:{}/{slug}", service.port)
    );
    for (path, status) in [(&*format!("/{slug}"), 302), ("/other", 404)] {
        let reply = service.open(path, &[]).await;
        assert_eq!(
            (reply.status, reply.header("cache-control")),
            (status, Some("no-store"))
        );
    }
    assert_eq!(
        service
            .request(&format!("POST /{slug}"), &[], "")
            .await
            .status,
        405
    );
    assert_eq!(
        service.metric(r#"requests_total{outcome="found"}"#).await,
        1
    );

    let changed = service.patch("/links/1", json!({"group": null})).await;
    assert_eq!(
        (&changed["title"], &changed["group"]),
        (&json!("Home"), &Value::Null)
    );
    service.shorten("taken", TARGET).await;
    service
        .call("PATCH", "/links/1", json!({"slug": "taken"}))
        .await
        .refuses(409, "taken");
    service
        .call("PATCH", "/links/1", json!({"enabled": null}))
        .await
        .refuses(400, "enabled");
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause() {
    let (service, _database) = start();
    for (link, cause) in [
        (json!({}), "missing field `target`"),
        (
            json!({"target": "javascript:alert(1)"}),
            "must begin with http",
        ),
        (
            json!({"target": format!("{TARGET}{}", "x".repeat(4078))}),
            "4096 bytes",
        ),
        (json!({"target": TARGET, "slug": "admin"}), "reserved"),
        (json!({"target": TARGET, "slug": "a?b"}), "only letters"),
        (
            json!({"target": null}),
            "target: invalid type: null, expected a string\"",
        ),
        (
            json!({"target": TARGET, "expires_at": "0027-01-01T00:00:00Z"}),
            "2000 or later",
        ),
        (json!([TARGET]), "a JSON object is expected"),
        (
            json!({"target": TARGET, "domain": "a.example/b"}),
            "host name alone",
        ),
        (
            json!({"target": TARGET, "expires_at": "2030-01-01"}),
            "expires_at: it must be a date and a time with an offset",
        ),
        (json!({"target": TARGET, "expires": 1}), "unknown field"),
    ] {
        service.post(link).await.refuses(400, cause);
    }
    for (path, status, cause) in [
        ("/links?limit=501", 400, "1 to 500"),
        ("/links?cursor=x", 400, "\"cursor: invalid digit"),
        ("/links?cursor=7", 400, "out of date"),
        ("/links/1/stats?from=x", 400, "from: it must be a day"),
        ("/links/x", 404, "number"),
        ("/links/1/stats", 404, "no such link"),
        ("/nothing", 404, "no such path"),
    ] {
        service.call("GET", path, "").await.refuses(status, cause);
    }
    service
        .call("PUT", "/links/1", "")
        .await
        .refuses(405, "method");
    service
        .call("POST", "/links", "{")
        .await
        .refuses(400, "JSON");
    service
        .call("POST", "/links", " ".repeat((8 << 20) + 1))
        .await
        .refuses(413, "8 MiB");
    assert_eq!(
        service.get("/links").await,
        json!({"links": [], "next": null})
    );

    let link = service.shorten("a", TARGET).await;
    let years = format!("{link}/stats?from=2020-01-01&to=2021-01-01");
    service
        .call("GET", &years, "")
        .await
        .refuses(400, "366 days");
}

#[tokio::test]
async fn a_key_has_a_role_and_ends_when_it_is_revoked() {
    let (service, database) = start();
    for key in ["", "secret", &format!("swl_{}", "x".repeat(32))] {
        Client::new(service.port, key)
            .call("GET", "/links", "")
            .await
            .refuses(401, "Bearer");
    }
    let key = database
        .run(&["key", "create", "viewer", "--read-only"])
        .ok();
    let viewer = Client::new(service.port, key.trim());
    assert_eq!(viewer.get("/key").await["role"], "read-only");
    viewer
        .post(json!({"target": TARGET}))
        .await
        .refuses(403, "only read");
    assert!(
        database
            .run(&["key", "list"])
            .ok()
            .contains("viewer\tread-only")
    );
    database
        .run(&["key", "create", "viewer"])
        .fails_with("is taken");

    database.run(&["key", "revoke", "viewer"]).ok();
    viewer.call("GET", "/links", "").await.expect(401);
    database
        .run(&["key", "revoke", "viewer"])
        .fails_with("no such key");
}

#[tokio::test]
async fn a_batch_answers_for_each_link() {
    let (service, _database) = start();
    let good = json!({"slug": "one", "target": TARGET});
    let links = json!({"links": [{"target": 5}, good, good, {"target": "x"}, {"target": TARGET}]});
    let results = service
        .call("POST", "/links/batch", links)
        .await
        .expect(200)["results"]
        .take();
    let statuses: Vec<_> = (0..5).map(|n| &results[n]["status"]).collect();
    assert_eq!(statuses, [400, 201, 409, 400, 201]);
    assert!(
        service
            .visit(results[4]["link"]["slug"].as_str().unwrap())
            .await
            .is_ok()
    );

    let batch = |size| json!({"links": vec![json!({"target": TARGET}); size]});
    service
        .call("POST", "/links/batch", batch(1001))
        .await
        .refuses(400, "at most 1000");
    let full = service
        .call("POST", "/links/batch", batch(1000))
        .await
        .expect(200);
    assert_eq!(full["results"][999]["link"]["id"], 1002);
}

#[tokio::test]
async fn a_group_is_renamed_and_deleted_around_its_links() {
    let (service, _database) = start();
    let name = |name| json!({"name": name});
    service
        .call("POST", "/groups", name("Empty"))
        .await
        .expect(201);
    let link = service
        .create(json!({"target": TARGET, "group": "Old"}))
        .await;
    service
        .call("PATCH", "/groups/2", name("Empty"))
        .await
        .refuses(409, "taken");
    assert_eq!(service.patch("/groups/2", name("New")).await["links"], 1);
    assert_eq!(service.get(&link).await["group"], "New");
    service.call("DELETE", "/groups/2", "").await.expect(204);
    assert_eq!(service.get(&link).await["group"], Value::Null);
    service
        .call("GET", "/groups/2/stats", "")
        .await
        .refuses(404, "no such group");
}

#[tokio::test]
async fn each_call_in_the_openapi_document_exists_and_needs_a_key() {
    let (service, _database) = start();
    let reply = service.open("/api/v1/openapi.json", &[]).await;
    let (document, mut calls) = (reply.expect(200), 0);
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace("{id}", "1"));
            service.request(&line, &[], "").await.expect(401);
            calls += 1;
        }
    }
    assert_eq!(calls, 14);
    for reference in reply.body.split("\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[tokio::test]
async fn a_call_that_is_sent_again_with_its_idempotency_key_creates_nothing_new() {
    let (service, _database) = start();
    let authorization = format!("Authorization: Bearer {}", service.key);
    let post = async |path: &str, key: &str, body: &Value| {
        let (line, key) = (
            format!("POST /api/v1{path}"),
            format!("Idempotency-Key: {key}"),
        );
        service
            .request(&line, &[&authorization, &key], &body.to_string())
            .await
    };
    let link = json!({"target": TARGET});
    let first = post("/links", "1", &link).await.expect(201);
    assert_eq!(post("/links", "1", &link).await.expect(201), first);
    assert_eq!(post("/links", "2", &link).await.expect(201)["id"], 2);

    let batch = json!({"links": [link, {"target": "x"}, {"slug": "own", "target": TARGET}, link]});
    let first = post("/links/batch", "1", &batch).await.expect(200);
    assert_eq!(post("/links/batch", "1", &batch).await.expect(200), first);
    assert_eq!(
        service.get("/links").await["links"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
}

#[tokio::test]
async fn large_bodies_wait_for_memory_and_small_ones_do_not() {
    let (service, _database) = start();
    let head = format!(
        "POST /api/v1/links/batch HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
         Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        service.key,
        8 << 20
    );
    // The service says "100 Continue" when it begins to read a body.
    let upload = async || {
        let mut stream = service.connect().await;
        stream.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 100");
        stream
    };
    let mut reading = Vec::new();
    for _ in 0..8 {
        reading.push(upload().await);
    }
    let mut waiting = select_all((0..3).map(|_| Box::pin(upload())));
    let small_writes = async {
        for number in 0..20 {
            service.shorten(&format!("small-{number}"), TARGET).await;
        }
    };
    tokio::select! {
        _ = &mut waiting => panic!("more than 64 MiB are being read at once"),
        () = small_writes => {}
    }
    reading.pop();
    testkit::in_time("the next body is read", waiting).await;
}

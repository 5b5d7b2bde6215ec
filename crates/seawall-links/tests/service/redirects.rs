//! Which requests reach which targets.

use serde_json::json;

use crate::fixture::{Client, Database, Engine, FIREFOX, Service};

async fn location(client: &Client, host: &str, path: &str) -> Result<String, u16> {
    let reply = client
        .open(path, &[&format!("Host: {host}"), FIREFOX])
        .await;
    reply.header("location").map(Into::into).ok_or(reply.status)
}

#[tokio::test]
async fn slugs_with_slashes_contacts_and_raw_utf_8_redirect() {
    let database = Database::start(Engine::Sqlite);
    let file = "shortCode,shortUrl,longUrl\n\
        c/7Wysn,https://go.example.org/c/7Wysn,https://www.example.com/\n\
        mail,,mailto:help@example.org?subject=Hi\n\
        年度,,tel:+44 20 7946 0000\n";
    database.import(file, &[]).ok();
    let service = Service::start(&database, &[]);
    for (path, target) in [
        ("/c/7Wysn", "https://www.example.com/"),
        ("/c/7Wysn/?q=中", "https://www.example.com/?q=%E4%B8%AD"),
        (
            "/mail?bcc=spy@example.org",
            "mailto:help@example.org?subject=Hi",
        ),
        ("/年度", "tel:+44%2020%207946%200000"),
    ] {
        assert_eq!(
            location(&service, "go.example.org", path).await.unwrap(),
            target
        );
    }
    service.patch("/links/2", json!({"enabled": false})).await;
    let page = service.open("/mail", &[]).await.body;
    assert!(page.contains("turned off or removed"), "{page}");
}

#[tokio::test]
async fn a_request_needs_exactly_one_host() {
    let database = Database::start(Engine::Sqlite);
    let service = Service::start(&database, &[]);
    service.shorten("a", "https://to.example/").await;
    for path in ["/a", "/healthz"] {
        for hosts in ["", "Host: a\r\nHost: b\r\n", "Host:\r\n", "Host: a/b c\r\n"] {
            let request = format!("GET {path} HTTP/1.1\r\n{hosts}Connection: close\r\n\r\n");
            let reply = service.exchange(&request).await;
            assert!(
                reply.starts_with("HTTP/1.1 400") && reply.contains("Host header"),
                "{reply}"
            );
        }
    }
    let old_client = service.exchange("GET /a HTTP/1.0\r\n\r\n").await;
    assert!(old_client.starts_with("HTTP/1.0 302"), "{old_client}");
}

#[tokio::test]
async fn a_link_may_lead_to_another_in_whichever_order_they_come() {
    let rows = [
        "https://go.example.org/new,https://www.example.com/\n",
        "https://go.example.org/old,https://go.example.org/new?from=old#top\n",
        "https://former.example/new,https://go.example.org/new\n",
    ];
    let reversed = rows.iter().rev().copied().collect();
    for rows in [rows.concat(), reversed] {
        let database = Database::start(Engine::Sqlite);
        let file = format!("shortUrl,longUrl\n{rows}");
        database.import(&file, &["--dry-run"]).ok();
        database.import(&file, &[]).ok();
        let service = Service::start(&database, &[]);
        let old = location(&service, "GO.example.org", "/old?x").await;
        assert_eq!(old.unwrap(), "https://www.example.com/?from=old&x#top");
        let former = location(&service, "former.example", "/new").await;
        assert_eq!(former.unwrap(), "https://go.example.org/new");

        let new = service.get("/links?q=www.example.com").await["links"][0]["id"].take();
        service.stats_at(&format!("/links/{new}"), 1).await;
        let back = json!({"target": "https://former.example/new"});
        let closing = service.call("PATCH", &format!("/links/{new}"), back).await;
        closing.refuses(400, "in a loop");
    }
}

#[tokio::test]
async fn no_kind_of_change_closes_a_loop() {
    let database = Database::start(Engine::Sqlite);
    let file = "shortUrl,longUrl\n\
        a.example/1,https://b.example/1\n\
        b.example/1,https://A.example./1/\n\
        a.example/self,http://a.example/self\n";
    for options in [&["--dry-run"][..], &[]] {
        let run = database.import(file, options);
        assert!(run.out.ends_with("0 already there, 2 refused\n"), "{run:?}");
        run.fails_with("line 3: refused: the target \"https://a.example./1/\" leads round");
    }

    let service = Service::start(&database, &[]);
    let on_c = |slug| json!({"domain": "c.example", "slug": slug, "target": "https://to.example/"});
    service.shorten("x", "https://c.example/x").await;
    // The default domain's /x would answer on the new domain, and lead to itself.
    service
        .post(on_c("y"))
        .await
        .refuses(400, "if c.example were a domain");
    let covering = service.create(on_c("x")).await;
    service.create(on_c("y")).await;
    let deletion = service.call("DELETE", &covering, "").await;
    deletion.refuses(400, "would then answer on c.example");
    let renaming = service.call("PATCH", &covering, json!({"slug": "z"})).await;
    renaming.refuses(400, "would then answer on c.example");
}

#[tokio::test]
async fn a_loop_through_a_name_that_it_never_knew_is_stopped() {
    let database = Database::start(Engine::Sqlite);
    let file = "slug,target\na,http://alias.example/b\nb,http://alias.example/a\n";
    database.import(file, &[]).ok();
    let service = Service::start(&database, &[]);
    for host in ["alias.example", "ALIAS.Example", "alias.example.:80"] {
        assert_eq!(location(&service, host, "/a").await, Err(508), "{host}");
    }
    assert!(location(&service, "alias.ex", "/a").await.is_ok());
}

#[tokio::test]
async fn the_public_url_may_have_a_path() {
    let database = Database::start(Engine::Sqlite);
    let with_slug = "shortCode,shortUrl,longUrl\na,https://example.org/go/a,https://to.example/a\n";
    let run = database.import(with_slug, &[]);
    assert!(
        run.err.contains("--public-url \"https://example.org/go\""),
        "{run:?}"
    );
    let service = Service::start(
        &database,
        &[
            "--public-url=https://example.org/go/",
            "--not-found-url=https://example.org/404",
        ],
    );
    database
        .import(
            "shortUrl,longUrl\nexample.org/go/b,https://to.example/b\n",
            &[],
        )
        .ok();
    let found = service.get("/links?q=https://example.org/go/b").await;
    assert_eq!(found["links"][0]["slug"], "b");
    assert_eq!(found["links"][0]["short_url"], "https://example.org/go/b");

    // The rest of the host belongs to another site, so this is no loop.
    service.shorten("about", "https://example.org/about").await;
    let own = json!({"slug": "self", "target": "https://example.org/go/self"});
    service.post(own).await.refuses(400, "in a loop");
    for (path, target) in [
        ("/go/a", "https://to.example/a"),
        ("/a", "https://to.example/a"),
        ("/go/about", "https://example.org/about"),
        ("/go/metrics", "https://example.org/404"),
    ] {
        assert_eq!(
            location(&service, "example.org", path).await.unwrap(),
            target
        );
    }
    service.open("/go/api/v1/key", &[]).await.expect(401);
}

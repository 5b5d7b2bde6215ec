//! Runs the catalog example, and talks HTTP to it.

use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Redis, eventually, in_time};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout, Command};

struct Catalog {
    process: Child,
    output: BufReader<ChildStdout>,
    address: String,
}

impl Catalog {
    async fn start(settings: &[(&str, &str)]) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_catalog"))
            .env_remove("REDIS_URL")
            .env("PORT", "0")
            .envs(settings.iter().copied())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let mut line = String::new();
        in_time("the server starts", output.read_line(&mut line))
            .await
            .unwrap();
        let address = line
            .trim()
            .strip_prefix("listening on ")
            .unwrap()
            .to_owned();
        Self {
            process,
            output,
            address,
        }
    }

    /// The response's status and body.
    async fn request(&self, action: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        let request = format!(
            "{action} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        in_time("a response", stream.read_to_string(&mut response))
            .await
            .unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.to_owned(),
        )
    }

    async fn page(&self, id: u32) -> Value {
        let (status, body) = self.request(&format!("GET /products/{id}"), "").await;
        assert_eq!(status, 200);
        serde_json::from_str(&body).unwrap()
    }

    async fn rename_brand(&self, id: u32, name: &str) -> u16 {
        self.request(&format!("PUT /brands/{id}/name"), name)
            .await
            .0
    }

    async fn stop_and_list_loads(mut self) -> Vec<String> {
        self.process.kill().await.unwrap();
        let mut output = String::new();
        self.output.read_to_string(&mut output).await.unwrap();
        output
            .lines()
            .map(|line| line.replace("loading ", ""))
            .collect()
    }
}

fn new_database() -> (String, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (
        format!("sqlite://{}/shop.db?mode=rwc", directory.path().display()),
        directory,
    )
}

#[tokio::test]
async fn renaming_a_brand_renews_its_pages_and_loads_only_the_brand_again() {
    let (database, _directory) = new_database();
    let catalog = Catalog::start(&[("DATABASE_URL", &database)]).await;
    for _ in 0..10 {
        let page = catalog.page(1).await;
        assert_eq!(page["brand"], "Acme");
        assert_eq!(
            page["categories"],
            json!(["Electronics", "Phones", "Mobile phones"])
        );
    }
    assert_eq!(catalog.rename_brand(99, "Nothing").await, 404);
    assert_eq!(catalog.rename_brand(1, "").await, 422);
    assert_eq!(catalog.rename_brand(1, "Acme's").await, 204);
    assert_eq!(catalog.page(1).await["brand"], "Acme's");
    assert_eq!(
        catalog.stop_and_list_loads().await,
        ["product 1", "brand 1", "the tree", "brand 1"]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_writers_change_shows_in_every_process() {
    let (redis, (database, _directory)) = (Redis::start(), new_database());
    let settings = [("REDIS_URL", &*redis.url()), ("DATABASE_URL", &database)];
    let (editor, reader) = (
        Catalog::start(&settings).await,
        Catalog::start(&settings).await,
    );
    assert_eq!(reader.page(1).await["brand"], "Acme");
    assert_eq!(editor.rename_brand(1, "Apex").await, 204);
    assert_eq!(reader.page(1).await["brand"], "Apex");

    let db = sqlx::SqlitePool::connect(&database).await.unwrap();
    let sql = "UPDATE product SET price = 179; UPDATE category SET name = 'Gadgets' WHERE id = 1";
    sqlx::raw_sql(sql).execute(&db).await.unwrap();
    eventually("the page has both changes", async || {
        let page = reader.page(1).await;
        page["price"] == 179 && page["categories"][0] == "Gadgets"
    })
    .await;
}

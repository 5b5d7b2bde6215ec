//! Runs the catalog example, and talks HTTP to it.

use std::process::Stdio;

use serde_json::Value;
use testkit::{Redis, in_time};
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
            .env_remove("DATABASE_URL")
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

    async fn first_leaf(&self) -> Value {
        let (status, body) = self.request("GET /categories", "").await;
        assert_eq!(status, 200);
        let tree: Value = serde_json::from_str(&body).unwrap();
        tree[0]["children"][0]["children"][0]["name"].clone()
    }

    async fn rename(&self, id: u32, name: &str) -> u16 {
        self.request(&format!("PUT /categories/{id}/name"), name)
            .await
            .0
    }

    async fn stop_and_count_loads(mut self) -> usize {
        self.process.kill().await.unwrap();
        let mut output = String::new();
        self.output.read_to_string(&mut output).await.unwrap();
        output.matches("loading the tree").count()
    }
}

#[tokio::test]
async fn the_tree_is_loaded_once_and_again_after_an_edit() {
    let catalog = Catalog::start(&[]).await;
    for _ in 0..10 {
        assert_eq!(catalog.first_leaf().await, "Mobile phones");
    }
    assert_eq!(catalog.rename(99, "Nothing").await, 404);
    assert_eq!(catalog.rename(3, "").await, 422);
    assert_eq!(catalog.rename(3, "Kid's phones").await, 204);
    for _ in 0..10 {
        assert_eq!(catalog.first_leaf().await, "Kid's phones");
    }
    assert_eq!(catalog.stop_and_count_loads().await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_edit_shows_at_once_in_another_process() {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let database = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
    let settings = [("REDIS_URL", &*redis.url()), ("DATABASE_URL", &database)];
    let (editor, reader) = (
        Catalog::start(&settings).await,
        Catalog::start(&settings).await,
    );
    assert_eq!(reader.first_leaf().await, "Mobile phones");
    assert_eq!(editor.rename(3, "Smartphones").await, 204);
    assert_eq!(reader.first_leaf().await, "Smartphones");
}

use serde_json::{Value, json};
use testkit::{eventually, in_time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const FIREFOX: &str = "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Firefox/128.0";

/// Writes its requests by hand, so that no library tidies them.
#[derive(Clone)]
pub struct Client {
    pub port: u16,
    pub key: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        Some(headers.find(|(own, _)| own.eq_ignore_ascii_case(name))?.1)
    }

    /// The body as JSON, if the status is this one.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, cause: &str) {
        let error = self.expect(status)["error"].to_string();
        assert!(error.contains(cause), "{error}");
    }
}

impl Client {
    pub fn new(port: u16, key: &str) -> Self {
        let key = key.to_owned();
        Self { port, key }
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.port)).await.unwrap()
    }

    /// Sends `text`, and reads until the service hangs up.
    pub async fn exchange(&self, text: &str) -> String {
        let (mut reader, mut writer) = self.connect().await.into_split();
        let mut reply = String::new();
        let both = async {
            // A refusal may cut either short.
            tokio::join!(
                writer.write_all(text.as_bytes()),
                reader.read_to_string(&mut reply)
            )
        };
        let _ = in_time("a reply", both).await;
        reply
    }

    /// `line` is the method and the path.
    pub async fn request(&self, line: &str, headers: &[&str], body: &str) -> Reply {
        let mut text = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            text += &format!("Host: 127.0.0.1:{}\r\n", self.port);
        }
        text.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
        let reply = self.exchange(&format!("{text}\r\n{body}")).await;
        let (head, body) = reply.split_once("\r\n\r\n").expect("no reply");
        Reply {
            status: head[9..12].parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }

    pub async fn open(&self, path: &str, headers: &[&str]) -> Reply {
        self.request(&format!("GET {path}"), headers, "").await
    }

    /// Where a browser is sent, or else the status.
    pub async fn visit(&self, slug: &str) -> Result<String, u16> {
        let reply = self.open(&format!("/{slug}"), &[FIREFOX]).await;
        match reply.status {
            302 => Ok(reply.header("location").unwrap().into()),
            status => Err(status),
        }
    }

    /// Visits on one connection. Returns how many were redirected.
    pub async fn visit_often(&self, slug: &str, times: usize) -> usize {
        let head = format!("GET /{slug} HTTP/1.1\r\nHost: localhost\r\n{FIREFOX}\r\n");
        let all = format!("{head}\r\n").repeat(times - 1) + &head + "Connection: close\r\n\r\n";
        self.exchange(&all).await.matches("HTTP/1.1 302").count()
    }

    pub async fn call(&self, method: &str, path: &str, body: impl ToString) -> Reply {
        let key = format!("Authorization: Bearer {}", self.key);
        let line = format!("{method} /api/v1{path}");
        self.request(&line, &[&key], &body.to_string()).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path, "").await.expect(200)
    }

    pub async fn post(&self, link: Value) -> Reply {
        self.call("POST", "/links", link).await
    }

    /// Returns the link's path in the API.
    pub async fn create(&self, link: Value) -> String {
        format!("/links/{}", self.post(link).await.expect(201)["id"])
    }

    pub async fn shorten(&self, slug: &str, target: &str) -> String {
        self.create(json!({"slug": slug, "target": target})).await
    }

    pub async fn patch(&self, path: &str, change: Value) -> Value {
        self.call("PATCH", path, change).await.expect(200)
    }

    /// The statistics of a link or group, once they have this many visits and no more.
    pub async fn stats_at(&self, path: &str, visits: u64) -> Value {
        let (path, mut stats) = (format!("{path}/stats"), Value::Null);
        eventually("the visits are written", async || {
            stats = self.get(&path).await;
            stats["visits"].as_u64() >= Some(visits)
        })
        .await;
        assert_eq!(stats["visits"], visits);
        stats
    }

    pub async fn metric(&self, name: &str) -> u64 {
        let page = self.open("/metrics", &[]).await.body;
        let series = format!("seawall_links_{name} ");
        let value = page.lines().find_map(|line| line.strip_prefix(&series));
        value.expect(name).parse().unwrap()
    }

    /// Returns once the gate answers for unknown slugs.
    pub async fn gate_closed(&self) {
        let (before, mut number) = (self.metric("cache_gate_denials_total").await, 0);
        eventually("the gate is built", async || {
            number += 1;
            assert_eq!(self.visit(&format!("probe-{number}")).await, Err(404));
            self.metric("cache_gate_denials_total").await > before
        })
        .await;
    }
}

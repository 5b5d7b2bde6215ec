//! Each route, one request at a time, each on a new connection.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use harness::{Sheet, Size, Target, Unit, bare};
use serde_json::{Value, json};
use testkit::Daemon;

use crate::service::Service;

const BROWSER: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0";

/// With their statuses.
const PAGES: [(&str, u16); 8] = [
    ("GET /admin", 200),
    ("GET /admin/links.js", 200),
    ("GET /healthz", 200),
    ("GET /readyz", 200),
    ("GET /metrics", 200),
    ("GET /robots.txt", 200),
    ("GET /favicon.ico", 204),
    ("GET /no-such-slug", 404),
];
/// Under `/api/v1`, with remarks for their labels.
const READS: [(&str, &str); 14] = [
    ("/links/1", ""),
    ("/links/1/stats", ""),
    ("/links", ""),
    ("/links?limit=500", ""),
    ("/links?q=harbour+guide", ", with many matches"),
    ("/links?q=h%C3%A1rbour", ", with an accent"),
    ("/links?q=nowhere", ", with no match"),
    ("/links?q=nowhere&group=group-7", ""),
    ("/groups", ""),
    ("/groups/1", ""),
    ("/groups/1/stats", ""),
    ("/groups/1/stats?days=366", ""),
    ("/key", ""),
    ("/openapi.json", ""),
];

pub fn round(sheet: &mut Sheet, services: [&Service; 2], nginx: &Daemon) {
    for service in services {
        let mut client = Client {
            sheet,
            service,
            nginx,
            headers: String::new(),
        };
        client.visit();
        client.read();
        client.write_links();
        client.write_groups();
    }
}

struct Client<'a> {
    sheet: &'a mut Sheet,
    service: &'a Service,
    nginx: &'a Daemon,
    /// Further lines for the head of each request.
    headers: String,
}

impl Client<'_> {
    fn visit(&mut self) {
        let slug = &self.service.links.slugs[0];
        for method in ["GET", "HEAD"] {
            self.time(
                &format!("`{method} /SLUG`"),
                &format!("{method} /{slug}"),
                None,
                302,
            );
        }
        for (request, status) in PAGES {
            self.time(&format!("`{request}`"), request, None, status);
        }
    }

    fn read(&mut self) {
        for (path, remark) in READS {
            self.time(
                &format!("`GET {path}`{remark}"),
                &format!("GET /api/v1{path}"),
                None,
                200,
            );
        }
        let slug = &self.service.links.slugs[0];
        let search = format!("GET /api/v1/links?q=http://go.example.org/{slug}/");
        self.time("`GET /links?q=SHORT_URL`", &search, None, 200);
    }

    fn write_links(&mut self) {
        let link = json!({"target": "https://www.example.org/new"});
        let new = self.time(
            "`POST /links`",
            "POST /api/v1/links",
            Some(link.clone()),
            201,
        );
        self.headers = format!("Idempotency-Key: {}\r\n", fastrand::u64(..));
        for label in ["… with an `Idempotency-Key`", "… sent again"] {
            self.time(label, "POST /api/v1/links", Some(link.clone()), 201);
        }
        self.headers.clear();
        let batch = json!({"links": vec![link; 100 * self.service.size as usize]});
        self.time(
            "`POST /links/batch`, of 100",
            "POST /api/v1/links/batch",
            Some(batch),
            200,
        );
        let (path, edit) = (
            format!("/api/v1/links/{}", new["id"]),
            json!({"title": "Edited"}),
        );
        self.time(
            "`PATCH /links/ID`",
            &format!("PATCH {path}"),
            Some(edit),
            200,
        );
        self.time("`DELETE /links/ID`", &format!("DELETE {path}"), None, 204);
    }

    fn write_groups(&mut self) {
        let name = || Some(json!({"name": format!("new-{}", fastrand::u64(..))}));
        self.time("`POST /groups`", "POST /api/v1/groups", name(), 201);
        // The last of the imported groups that is left, which has a fiftieth of the links.
        let (_, list) = self.send(self.service.process.port(), "GET /api/v1/groups", "", 200);
        let full = list["groups"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|group| group["links"] != 0);
        let spare = full.filter(|group| group["id"] != 1 && group["name"] != "group-7");
        let id = spare
            .map(|group| &group["id"])
            .next_back()
            .expect("too many rounds");
        self.time(
            "`PATCH /groups/ID`",
            &format!("PATCH /api/v1/groups/{id}"),
            name(),
            200,
        );
        self.time(
            "`DELETE /groups/ID`",
            &format!("DELETE /api/v1/groups/{id}"),
            None,
            204,
        );
    }

    /// Records the request's time, and gives its answer.
    fn time(&mut self, label: &str, request: &str, body: Option<Value>, status: u16) -> Value {
        let body = body.map_or(String::new(), |body| body.to_string());
        let (seconds, answer) = self.send(self.service.process.port(), request, &body, status);
        let limit = (self.service.size == Size::Usual).then(|| match request.split(' ').next() {
            Some("GET" | "HEAD") => ("nginx", self.send(self.nginx.port(), request, "", 302).0),
            _ => ("a synced write", bare::synced_write()),
        });
        let row = self.sheet.row(label, Unit::Seconds, Target::None);
        row.record_at(self.service.size, seconds);
        if let Some((name, seconds)) = limit {
            row.record_limit(name, seconds);
        }
        answer
    }

    fn send(&self, port: u16, request: &str, body: &str, status: u16) -> (f64, Value) {
        let text = format!(
            "{request} HTTP/1.0\r\nHost: go.example.org\r\nUser-Agent: {BROWSER}\r\n\
             Authorization: Bearer {}\r\n{}Content-Length: {}\r\n\r\n{body}",
            self.service.key,
            self.headers,
            body.len()
        );
        let (began, mut reply) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let seconds = began.elapsed().as_secs_f64();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert_eq!(
            head.split(' ').nth(1),
            Some(&*status.to_string()),
            "{request}: {reply}"
        );
        (seconds, serde_json::from_str(body).unwrap_or_default())
    }
}

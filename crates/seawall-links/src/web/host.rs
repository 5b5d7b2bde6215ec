//! The host that a request was sent to.

use axum::http::header::HOST;
use axum::http::{HeaderMap, Request, Uri, Version};

/// Applies the rule of RFC 9112, section 3.2. With two `Host` headers, a cache in front of us
/// might store one domain's answer as the other's.
pub fn check<B>(request: &Request<B>) -> Result<(), &'static str> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~%:[]".contains(byte);
    let mut hosts = request.headers().get_all(HOST).into_iter();
    match (hosts.next(), hosts.next()) {
        (Some(_), Some(_)) => Err("the request has more than one Host header"),
        (Some(host), None) if !host.is_empty() && host.as_bytes().iter().all(is_allowed) => Ok(()),
        (Some(_), None) => Err("the Host header names no host"),
        // HTTP/1.0 doesn't require the header, and some health checks leave it out.
        (None, _) if request.version() == Version::HTTP_10 => Ok(()),
        (None, _) => Err("the request has no Host header"),
    }
}

/// The host and port that a request was sent to. It is empty if the request doesn't say.
pub fn authority<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> &'a str {
    let in_request_line = uri.authority().map(|authority| authority.as_str());
    let authority = in_request_line.or_else(|| headers.get(HOST)?.to_str().ok());
    authority.unwrap_or_default()
}

/// A host without its final dot, and a port that is empty if it is a default one.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub host: &'a str,
    port: &'a str,
}

impl<'a> Authority<'a> {
    pub fn new(text: &'a str) -> Self {
        let without_digits = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let (host, port) = match without_digits.strip_suffix(':') {
            Some(host) => (host, &text[without_digits.len()..]),
            None => (text, ""),
        };
        Self {
            host: host.trim_end_matches('.'),
            port: if matches!(port, "80" | "443") {
                ""
            } else {
                port
            },
        }
    }

    /// If `url` is on this host and port, what follows them in it.
    pub fn strip_from(self, url: &str) -> Option<&str> {
        let rest = (url.strip_prefix("https://")).or_else(|| url.strip_prefix("http://"))?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let other = Authority::new(authority.rsplit('@').next()?);
        (other.host.eq_ignore_ascii_case(self.host) && other.port == self.port).then_some(rest)
    }
}

#[test]
fn a_host_is_the_same_in_any_case_and_with_a_default_port() {
    for same in ["A.example", "a.example.", "a.example:443", "a.EXAMPLE.:80"] {
        let rest = Authority::new(same).strip_from("https://user@a.example/x?y");
        assert_eq!(rest, Some("/x?y"), "{same}");
    }
    for other in ["a.example:8080", "a.ex", "user", ""] {
        let rest = Authority::new(other).strip_from("https://user@a.example/x");
        assert_eq!(rest, None, "{other}");
    }
    let hosts = ["[::1]:80", "[::1]", "192.0.2.1"].map(|text| Authority::new(text).host);
    assert_eq!(hosts, ["[::1]", "[::1]", "192.0.2.1"]);
}

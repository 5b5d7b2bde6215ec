//! The answer to a visitor. It takes no lock in the database, and waits for no write.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::body::Body;
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_TYPE, LOCATION, REFERER, RETRY_AFTER, USER_AGENT,
};
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use axum::response::Response;
use percent_encoding::percent_decode_str;

use super::{NO_STORE, Proxies};
use crate::link::{Target, field};
use crate::routes::RouteCache;
use crate::stats::{Recorder, Visitor};
use crate::time::Moment;

macro_rules! page {
    ($title:literal, $text:literal) => {
        concat!(
            "<!doctype html><html lang=en><meta charset=utf-8>",
            "<meta name=viewport content='width=device-width,initial-scale=1'>",
            "<meta name=color-scheme content='light dark'><title>",
            $title,
            "</title><body style='font:1.1rem/1.5 system-ui,sans-serif;text-align:center;",
            "margin:25vh 1.5rem 0'><h1>",
            $title,
            "</h1><p>",
            $text,
            "</p>\n"
        )
    };
}

pub struct Redirects {
    pub(super) routes: RouteCache,
    pub(super) recorder: Arc<Recorder>,
    proxies: Proxies,
    not_found_url: Option<Target>,
    /// Requests, by [`Outcome`].
    counts: [AtomicU64; Outcome::ALL.len()],
}

#[derive(Clone, Copy)]
enum Outcome {
    Found,
    Unknown,
    Expired,
    Loop,
    Unavailable,
    WrongMethod,
}

impl Redirects {
    pub fn new(
        routes: RouteCache,
        recorder: Arc<Recorder>,
        proxies: Proxies,
        not_found_url: Option<Target>,
    ) -> Self {
        Self {
            routes,
            recorder,
            proxies,
            not_found_url,
            counts: Default::default(),
        }
    }

    pub async fn answer<B: Sync>(&self, mut request: Request<B>, peer: IpAddr) -> Response {
        let (outcome, location) = match self.follow(&request, peer).await {
            Ok(location) => (Outcome::Found, Some(location)),
            Err(dead @ (Outcome::Unknown | Outcome::Expired)) => (dead, self.way_out(&request)),
            Err(outcome) => (outcome, None),
        };
        self.counts[outcome as usize].fetch_add(1, Relaxed);

        // hyper reads the next request into the response's map, so one serves a whole connection.
        let mut headers = std::mem::take(request.headers_mut());
        headers.clear();
        headers.insert(CACHE_CONTROL, NO_STORE);
        let (status, page) = match location {
            Some(location) => {
                headers.insert(LOCATION, location);
                (StatusCode::FOUND, Body::empty())
            }
            None => outcome.explain(&mut headers),
        };
        let mut response = Response::new(page);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }

    /// The not-found URL, unless the request is on its host, where it would lead to itself.
    fn way_out<B>(&self, request: &Request<B>) -> Option<HeaderValue> {
        let url = &self.not_found_url.as_ref()?.url;
        let is_here = is_on(url, super::authority(request.uri(), request.headers()));
        location(url, None).filter(|_| !is_here)
    }

    /// Counts the visit, and gives its destination.
    async fn follow<B>(&self, request: &Request<B>, peer: IpAddr) -> Result<HeaderValue, Outcome> {
        let (method, uri, headers) = (request.method(), request.uri(), request.headers());
        if !matches!(*method, Method::GET | Method::HEAD) {
            return Err(Outcome::WrongMethod);
        }
        let path = uri.path().strip_prefix('/').unwrap_or_default();
        let slug = percent_decode_str(path.strip_suffix('/').unwrap_or(path)).decode_utf8();
        let slug = slug.ok().filter(|slug| field::is_slug(slug));
        let slug = slug.ok_or(Outcome::Unknown)?;

        let routes = self.routes.get(&*slug).await;
        let routes = routes.or(Err(Outcome::Unavailable))?;
        let routes = routes.ok_or(Outcome::Unknown)?;
        let authority = super::authority(uri, headers);
        let route = routes.on(host(authority)).ok_or(Outcome::Unknown)?;
        let target = route.target.as_deref().ok_or(Outcome::Unknown)?;
        let now = Moment::now();
        if route.expires_at.is_some_and(|expiry| expiry <= now) {
            return Err(Outcome::Expired);
        }
        // A name of ours that was unknown when the link was stored.
        if is_on(target, authority) {
            return Err(Outcome::Loop);
        }
        let location = location(target, uri.query()).ok_or(Outcome::Unknown)?;

        if method == Method::GET {
            let header = |name| headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
            let visitor = Visitor {
                address: self.proxies.visitor(peer, headers),
                user_agent: header(USER_AGENT),
                referrer: header(REFERER),
            };
            (self.recorder).record(route.id, route.group, now.day(), &visitor);
        }
        Ok(location)
    }

    /// How many requests had each outcome.
    pub(super) fn counts(&self) -> impl Iterator<Item = (&str, u64)> {
        let counts = self.counts.iter().map(|count| count.load(Relaxed));
        Outcome::ALL.into_iter().zip(counts)
    }
}

impl Outcome {
    const ALL: [&str; 6] = [
        "found",
        "unknown",
        "expired",
        "loop",
        "unavailable",
        "wrong_method",
    ];

    fn explain(self, headers: &mut HeaderMap) -> (StatusCode, Body) {
        const HTML: HeaderValue = HeaderValue::from_static("text/html; charset=utf-8");
        headers.insert(CONTENT_TYPE, HTML);
        let (status, page) = match self {
            Self::Found | Self::Unknown => (
                StatusCode::NOT_FOUND,
                page!(
                    "Link not found",
                    "Check the address: capital letters count."
                ),
            ),
            Self::Expired => (
                StatusCode::GONE,
                page!("This link has expired", "Ask its sender for a new one."),
            ),
            Self::Loop => (
                StatusCode::LOOP_DETECTED,
                page!(
                    "This link leads back here",
                    "Its owner has to give it another target."
                ),
            ),
            Self::Unavailable => {
                headers.insert(RETRY_AFTER, HeaderValue::from_static("5"));
                let page = page!("Back in a moment", "Please try this link again shortly.");
                (StatusCode::SERVICE_UNAVAILABLE, page)
            }
            Self::WrongMethod => {
                headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
                let page = page!("Method not allowed", "A short link takes GET and HEAD.");
                (StatusCode::METHOD_NOT_ALLOWED, page)
            }
        };
        (status, page.into())
    }
}

fn host(authority: &str) -> &str {
    let without_digits = authority.trim_end_matches(|c: char| c.is_ascii_digit());
    let host = without_digits.strip_suffix(':').unwrap_or(authority);
    host.trim_end_matches('.')
}

fn is_on(target: &str, authority: &str) -> bool {
    let rest = target
        .strip_prefix("https://")
        .or(target.strip_prefix("http://"));
    let path = rest.and_then(|rest| rest.strip_prefix(authority));
    path.is_some_and(|path| path.is_empty() || path.starts_with(['/', '?', '#']))
}

/// The visitor's query goes after the target's own, and before its fragment.
fn location(target: &str, query: Option<&str>) -> Option<HeaderValue> {
    let Some(query) = query.filter(|query| !query.is_empty()) else {
        return HeaderValue::from_str(target).ok();
    };
    let (start, fragment) = target.split_at(target.find('#').unwrap_or(target.len()));
    let joint = match start.split_once('?') {
        None => "?",
        Some((_, own)) if own.is_empty() || own.ends_with('&') => "",
        Some(_) => "&",
    };
    HeaderValue::try_from([start, joint, query, fragment].concat()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_query_is_added_without_a_change() {
        for (target, joined) in [
            ("http://a.example", "http://a.example?x=%2f+&y"),
            ("http://a.example/?", "http://a.example/?x=%2f+&y"),
            (
                "http://a.example/?x=1#top",
                "http://a.example/?x=1&x=%2f+&y#top",
            ),
            (
                "http://a.example/#/app?tab",
                "http://a.example/?x=%2f+&y#/app?tab",
            ),
        ] {
            assert_eq!(location(target, Some("x=%2f+&y")).unwrap(), joined);
        }
    }

    #[test]
    fn a_host_has_no_port_and_no_final_dot() {
        let hosts = ["a.example.:80", "[::1]:80", "[::1]", "192.0.2.1"].map(host);
        assert_eq!(hosts, ["a.example", "[::1]", "[::1]", "192.0.2.1"]);
    }
}

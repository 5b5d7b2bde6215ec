//! The answer to a visitor. It takes no lock in the database, and waits for no write.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, LOCATION};
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use axum::response::Response;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use super::host::{self, Authority};
use super::outcome::Outcome;
use super::{NO_STORE, Proxies};
use crate::link::{DefaultDomain, MOST_HOPS, Target};
use crate::routes::RouteCache;
use crate::stats::{Recorder, Visitor};
use crate::time::Moment;

pub struct Redirects {
    pub(super) routes: RouteCache,
    pub(super) recorder: Arc<Recorder>,
    proxies: Proxies,
    default_domain: DefaultDomain,
    not_found_url: Option<Target>,
    /// The number of requests with each [`Outcome`].
    counts: [AtomicU64; Outcome::NAMES.len()],
}

impl Redirects {
    pub fn new(
        routes: RouteCache,
        recorder: Arc<Recorder>,
        proxies: Proxies,
        default_domain: DefaultDomain,
        not_found_url: Option<Target>,
    ) -> Self {
        Self {
            routes,
            recorder,
            proxies,
            default_domain,
            not_found_url,
            counts: Default::default(),
        }
    }

    pub async fn answer<B: Sync>(&self, mut request: Request<B>, peer: IpAddr) -> Response {
        let authority = Authority::new(host::authority(request.uri(), request.headers()));
        let (outcome, location) = match self.follow(&request, authority, peer).await {
            Ok(location) => (Outcome::Found, Some(location)),
            Err(dead @ (Outcome::Unknown | Outcome::Expired)) => {
                (dead, self.not_found_location(authority))
            }
            Err(outcome) => (outcome, None),
        };
        self.counts[outcome as usize].fetch_add(1, Relaxed);

        // hyper reads the next request into the response's map. So by reusing the request's map
        // here, one allocation serves a whole connection.
        let mut headers = std::mem::take(request.headers_mut());
        headers.clear();
        headers.insert(CACHE_CONTROL, NO_STORE);
        let (status, page) = match location.and_then(|url| HeaderValue::try_from(url).ok()) {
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

    /// How many requests had each outcome.
    pub(super) fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counts = self.counts.iter().map(|count| count.load(Relaxed));
        Outcome::NAMES.into_iter().zip(counts)
    }

    /// Counts the visit, and returns the URL to send the visitor to.
    ///
    /// A link that leads to another on the same host is followed here. That saves the visitor a
    /// round trip, and stops a loop through a name of ours that no check of a write knew of.
    async fn follow<B>(
        &self,
        request: &Request<B>,
        authority: Authority<'_>,
        peer: IpAddr,
    ) -> Result<String, Outcome> {
        let (method, uri) = (request.method(), request.uri());
        if !matches!(*method, Method::GET | Method::HEAD) {
            return Err(Outcome::WrongMethod);
        }
        let (now, query) = (Moment::now(), uri.query().unwrap_or_default());
        let (id, mut location) = self.find(authority, uri.path(), query, now).await?;
        let mut links = SmallVec::<i64, 2>::from([id]);
        while let Some(own) = self.own_part(&location, authority) {
            let (own, fragment) = split_fragment(own);
            let (path, query) = own.split_once('?').unwrap_or((own, ""));
            // It is boxed so that this rare case doesn't enlarge the future of every request.
            let (id, mut next) = match Box::pin(self.find(authority, path, query, now)).await {
                Ok(_) if links.len() == MOST_HOPS => return Err(Outcome::Loop),
                Ok(next) => next,
                // The visitor goes there, and learns what is wrong with that link.
                Err(_) => break,
            };
            // A browser keeps the fragment across a redirect that has none.
            if !next.contains('#') {
                next.push_str(fragment);
            }
            location = next;
            links.push(id);
        }

        if method == Method::GET {
            let visitor = self.visitor(request.headers(), peer);
            (links.iter()).for_each(|id| self.recorder.record(*id, now.day(), &visitor));
        }
        Ok(location)
    }

    /// The id of the link at `path`, and its target with `query` added.
    async fn find(
        &self,
        authority: Authority<'_>,
        path: &str,
        query: &str,
        now: Moment,
    ) -> Result<(i64, String), Outcome> {
        for slug in self.default_domain.slugs(path) {
            let routes = self.routes.get(&*slug).await;
            let routes = routes.or(Err(Outcome::Unavailable))?;
            let Some(route) = routes.as_ref().and_then(|routes| routes.on(authority.host)) else {
                continue;
            };
            let target = route.target.ok_or(Outcome::Unknown)?;
            return match route.expires_at.is_some_and(|expiry| expiry <= now) {
                true => Err(Outcome::Expired),
                false => Ok((route.id, with_query(target, query))),
            };
        }
        Err(Outcome::Unknown)
    }

    /// If `url` would bring the visitor back to this service, the part of it after the host.
    fn own_part<'a>(&self, url: &'a str, authority: Authority<'_>) -> Option<&'a str> {
        let rest = authority.strip_from(url)?;
        let path = rest.split(['?', '#']).next()?;
        (!self.default_domain.is_outside(authority.host, path)).then_some(rest)
    }

    /// The not-found URL, unless it would bring the visitor back here, again and again.
    fn not_found_location(&self, authority: Authority<'_>) -> Option<String> {
        let url = &self.not_found_url.as_ref()?.url;
        self.own_part(url, authority).is_none().then(|| url.clone())
    }

    fn visitor<'a>(&self, headers: &'a HeaderMap, peer: IpAddr) -> Visitor<'a> {
        let mut visitor = Visitor {
            address: self.proxies.visitor(peer, headers),
            user_agent: b"",
            referrer: b"",
            is_prefetch: false,
        };
        // One pass over the headers is quicker than six look-ups.
        for (name, value) in headers {
            match name.as_str() {
                "user-agent" => visitor.user_agent = value.as_bytes(),
                "referer" => visitor.referrer = value.as_bytes(),
                // Their values are "prefetch", "prefetch;prerender", "preview" and the like.
                "sec-purpose" | "purpose" | "x-purpose" | "x-moz" => {
                    visitor.is_prefetch |= value.as_bytes().starts_with(b"pre");
                }
                _ => {}
            }
        }
        visitor
    }
}

/// Puts the visitor's query after the target's own, and before its fragment.
fn with_query(target: &str, query: &str) -> String {
    // A query would spoil a telephone number, and could add recipients to a mail.
    if query.is_empty() || !target.starts_with("http") {
        return target.into();
    }
    let (start, fragment) = split_fragment(target);
    let separator = match start.split_once('?') {
        None => "?",
        Some((_, own)) if own.is_empty() || own.ends_with('&') => "",
        Some(_) => "&",
    };
    // Some clients send raw UTF-8, which has no agreed meaning in a header.
    let query = utf8_percent_encode(query, CONTROLS);
    format!("{start}{separator}{query}{fragment}")
}

/// The fragment keeps its `#`.
fn split_fragment(url: &str) -> (&str, &str) {
    url.split_at(url.find('#').unwrap_or(url.len()))
}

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
        ("tel:+441234", "tel:+441234"),
    ] {
        assert_eq!(with_query(target, "x=%2f+&y"), joined);
    }
}

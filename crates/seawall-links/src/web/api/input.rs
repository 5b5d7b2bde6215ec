//! The parts of a call. Each refuses with a [`Problem`], which axum's own extractors don't.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use url::{Position, Url};

use super::{Answer, Problem};
use crate::link::{Draft, Target, sites};
use crate::web::{self, App};

/// Room for a full batch of the longest links.
pub const LARGEST_BODY: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// JSON, whatever `Content-Type` says.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let read = timeout(BODY_TIMEOUT, Bytes::from_request(request, state)).await;
        let bytes = read
            .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took over 30 s"))?
            .map_err(|fault| match fault.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => {
                    Problem::new(status, "the body is larger than 8 MiB")
                }
                status => Problem::new(status, fault.body_text()),
            })?;
        match Json::from_bytes(&bytes) {
            Ok(Json(value)) => Ok(Self(value)),
            Err(fault) => Err(Problem::invalid(fault.body_text())),
        }
    }
}

pub struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(params)) => Ok(Self(params)),
            Err(fault) => Err(Problem::invalid(fault.body_text())),
        }
    }
}

pub struct Id(pub i64);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(id)) => Ok(Self(id)),
            Err(_) => Err(Problem::new(StatusCode::NOT_FOUND, "an id is a number")),
        }
    }
}

/// Where the default domain's links are: at the public URL, or else where the call was sent.
pub struct Home {
    url: Url,
    scheme_elsewhere: &'static str,
}

impl FromRequestParts<Arc<App>> for Home {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let public = app.public_url.as_ref();
        let called = || {
            let authority = web::authority(&parts.uri, &parts.headers);
            Url::parse(&format!("http://{authority}")).ok()
        };
        let url = public.cloned().or_else(called);
        let is_plain = public.is_some_and(|url| url.scheme() == "http");
        Ok(Self {
            url: url.ok_or_else(|| Problem::invalid("the Host header names no host"))?,
            scheme_elsewhere: if is_plain { "http" } else { "https" },
        })
    }
}

impl Home {
    pub fn short_url(&self, link: &Draft) -> String {
        match link.domain.as_str() {
            "" => format!("{}/{}", self.url.origin().ascii_serialization(), link.slug),
            domain => format!("{}://{domain}/{}", self.scheme_elsewhere, link.slug),
        }
    }

    pub fn host(&self) -> &str {
        sites::host(&self.url)
    }

    /// Cuts pasted short URLs down to what the default domain's links are found by.
    pub fn shorten_words(&self, text: &str) -> String {
        let start = &self.url[Position::BeforeHost..Position::AfterPort];
        let words = text.split_whitespace().map(|word| {
            let bare = word.split_once("://").map_or(word, |(_, rest)| rest);
            let path = bare
                .strip_prefix(start)
                .filter(|path| path.starts_with('/'));
            path.unwrap_or(word)
        });
        words.collect::<Vec<_>>().join(" ")
    }

    /// Also refuses a name of ours that only this call reveals.
    pub fn target(&self, text: &str) -> crate::error::Result<Target> {
        let target = Target::parse(text)?;
        match target.site() == Some(sites::site(&self.url)) {
            true => Err(target.loop_error()),
            false => Ok(target),
        }
    }
}

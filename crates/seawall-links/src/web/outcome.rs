//! How a request for a short link can end, and the page that says so.

use axum::body::Body;
use axum::http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, StatusCode};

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

#[derive(Clone, Copy)]
pub enum Outcome {
    Found,
    /// There is no such link, or it is disabled.
    Unknown,
    Expired,
    Loop,
    Unavailable,
    WrongMethod,
}

impl Outcome {
    /// The labels in the metrics, in the order of the variants.
    pub const NAMES: [&str; 6] = [
        "found",
        "unknown",
        "expired",
        "loop",
        "unavailable",
        "wrong_method",
    ];

    /// The status and page for a visitor who is not redirected.
    pub fn explain(self, headers: &mut HeaderMap) -> (StatusCode, Body) {
        const HTML: HeaderValue = HeaderValue::from_static("text/html; charset=utf-8");
        headers.insert(CONTENT_TYPE, HTML);
        let (status, page) = match self {
            Self::Found | Self::Unknown => (
                StatusCode::NOT_FOUND,
                page!(
                    "Link not found",
                    "It may have been turned off or removed, or its address may be mistyped."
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

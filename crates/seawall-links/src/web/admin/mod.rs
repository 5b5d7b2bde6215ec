//! The admin page: static files, which call the API.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::response::Redirect;
use axum::routing::get;

const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($name:literal: $kind:expr,)+) => {
        [
            ("/admin", HTML, include_str!("index.html")),
            $((concat!("/admin/", $name), $kind, include_str!($name)),)+
        ]
    };
}

/// Each file's path, content type and text.
const FILES: &[(&str, &str, &str)] = &files! {
    "style.css": "text/css",
    "actions.js": SCRIPT,
    "address.js": SCRIPT,
    "api.js": SCRIPT,
    "changes.js": SCRIPT,
    "create.js": SCRIPT,
    "dom.js": SCRIPT,
    "edit.js": SCRIPT,
    "fields.js": SCRIPT,
    "groups.js": SCRIPT,
    "links.js": SCRIPT,
    "loader.js": SCRIPT,
    "main.js": SCRIPT,
    "notices.js": SCRIPT,
    "stats.js": SCRIPT,
};

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let add = |router: Router<S>, &(path, kind, text): &(_, &'static str, &'static str)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (REFERRER_POLICY, "no-referrer"),
        ];
        router.route(path, get((headers, text)))
    };
    // The page's URLs are relative, and would be wrong after a final slash.
    let router = Router::new().route("/admin/", get(Redirect::temporary("../admin")));
    FILES.iter().fold(router, add)
}

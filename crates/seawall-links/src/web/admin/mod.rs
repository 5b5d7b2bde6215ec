//! The admin page: static files, which call the API.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;

const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const FILES: [(&str, &str, &str); 9] = [
    ("/admin", HTML, include_str!("index.html")),
    ("/admin/", HTML, include_str!("index.html")),
    ("/admin/style.css", "text/css", include_str!("style.css")),
    ("/admin/api.js", SCRIPT, include_str!("api.js")),
    ("/admin/groups.js", SCRIPT, include_str!("groups.js")),
    ("/admin/links.js", SCRIPT, include_str!("links.js")),
    ("/admin/main.js", SCRIPT, include_str!("main.js")),
    ("/admin/page.js", SCRIPT, include_str!("page.js")),
    ("/admin/stats.js", SCRIPT, include_str!("stats.js")),
];
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let add = |router: Router<S>, (path, kind, text): (_, &'static str, &'static str)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (REFERRER_POLICY, "no-referrer"),
        ];
        router.route(path, get((headers, text)))
    };
    FILES.into_iter().fold(Router::new(), add)
}

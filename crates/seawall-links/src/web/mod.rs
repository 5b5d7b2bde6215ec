//! Everything that speaks HTTP.

mod admin;
mod api;
mod host;
mod monitoring;
mod outcome;
mod proxies;
mod redirect;
mod server;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;

pub use self::monitoring::Metrics;
pub use self::proxies::Proxies;
pub use self::redirect::Redirects;
pub use self::server::{DRAIN_TIMEOUT, Server};
use crate::database::Database;
use crate::editor::Editor;
use crate::link::PublicUrl;

const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");

pub struct App {
    pub database: Database,
    pub editor: Editor,
    pub redirects: Redirects,
    pub metrics: Metrics,
    pub public_url: Option<PublicUrl>,
}

/// Answers the reserved paths. Redirects don't pass through this router, which saves them time.
fn router(app: Arc<App>) -> Router {
    Router::new()
        .merge(api::router(&app))
        .merge(admin::router())
        .merge(monitoring::router())
        .route("/robots.txt", get("User-agent: *\nDisallow: /admin$\n"))
        .route("/favicon.ico", get(StatusCode::NO_CONTENT))
        .fallback(async || api::Problem::new(StatusCode::NOT_FOUND, "there is no such path"))
        .method_not_allowed_fallback(async || {
            let message = "this path doesn't take that method";
            api::Problem::new(StatusCode::METHOD_NOT_ALLOWED, message)
        })
        .layer(map_response(async |mut response: Response| {
            let headers = response.headers_mut();
            headers.insert(CACHE_CONTROL, NO_STORE);
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            response
        }))
        .with_state(app)
}

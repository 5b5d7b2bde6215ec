//! `/api/v1`. The OpenAPI document is made from the handlers and their types.

mod access;
mod body;
mod groups;
mod home;
mod input;
mod links;
mod problem;
mod shapes;

use std::sync::Arc;

use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::problem::Problem;
use super::App;

type Answer<T> = Result<T, Problem>;
type AppState = axum::extract::State<Arc<App>>;

#[derive(OpenApi)]
#[openapi(info(title = "seawall-links"), security(("key" = [])))]
struct Document;

pub fn router(app: &Arc<App>) -> Router<Arc<App>> {
    let access = Arc::new(access::Access::new(app.database.clone()));
    let body_memory = Arc::new(body::memory_limit());
    let version_1 = OpenApiRouter::new()
        .routes(routes!(links::create, links::search))
        .routes(routes!(links::create_many))
        .routes(routes!(links::read, links::edit, links::delete))
        .routes(routes!(links::stats))
        .routes(routes!(groups::create, groups::list))
        .routes(routes!(groups::read, groups::rename, groups::delete))
        .routes(routes!(groups::stats))
        .routes(routes!(access::own_key))
        // The last layer runs first, so no body is read before its key has been checked.
        .route_layer(from_fn_with_state(body_memory, body::receive))
        .route_layer(from_fn_with_state(access, access::authorize));
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .nest("/api/v1", version_1)
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("key", bearer);
    let document = Arc::new(document);
    let describe = async move || axum::response::IntoResponse::into_response(Json(&*document));
    router.route("/api/v1/openapi.json", get(describe))
}

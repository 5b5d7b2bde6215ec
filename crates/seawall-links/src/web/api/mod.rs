//! `/api/v1`. The OpenAPI document is made from the handlers and their types.

mod access;
mod groups;
mod input;
mod links;
mod problem;
mod shapes;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::access::Door;
pub use self::problem::Problem;
use super::App;

type Answer<T> = Result<T, Problem>;
type AppState = axum::extract::State<Arc<App>>;

#[derive(OpenApi)]
#[openapi(info(title = "seawall-links"), security(("key" = [])))]
struct Document;

pub fn router(app: &Arc<App>) -> Router<Arc<App>> {
    let door = Arc::new(Door::new(app.database.clone()));
    let version_1 = OpenApiRouter::new()
        .routes(routes!(links::create, links::search))
        .routes(routes!(links::create_many))
        .routes(routes!(links::read, links::edit, links::delete))
        .routes(routes!(links::stats))
        .routes(routes!(groups::create, groups::list))
        .routes(routes!(groups::read, groups::rename, groups::delete))
        .routes(routes!(groups::stats))
        .routes(routes!(access::own_key))
        .route_layer(from_fn_with_state(door, access::admit))
        .layer(DefaultBodyLimit::max(input::LARGEST_BODY));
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

//! Who may call, and how many at once.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use tokio::sync::Semaphore;

use super::{Answer, Problem};
use crate::database::Database;
use crate::key::{self, Key, Role};

const MOST_CALLS: usize = 1024;

pub struct Access {
    database: Database,
    calls: Semaphore,
}

impl Access {
    pub fn new(database: Database) -> Self {
        let calls = Semaphore::new(MOST_CALLS);
        Self { database, calls }
    }
}

/// Middleware that refuses a call unless its key may make it.
pub async fn authorize(
    State(access): State<Arc<Access>>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let unknown = || {
        let message = "send a valid key, as in `Authorization: Bearer KEY`";
        Problem::new(StatusCode::UNAUTHORIZED, message)
    };
    let secret = bearer(request.headers()).ok_or_else(unknown)?;
    let _call = access.calls.try_acquire().map_err(|_| {
        let message = format!("{MOST_CALLS} calls are under way already");
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, message)
    })?;
    let key = key::find(&mut access.database.connection().await?, secret).await?;
    let key = key.ok_or_else(unknown)?;
    if key.role != Role::Admin && !request.method().is_safe() {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "this key may only read",
        ));
    }
    request.extensions_mut().insert(key);
    Ok(next.run(request).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let secret = secret.trim();
    (scheme.eq_ignore_ascii_case("bearer") && key::is_well_formed(secret)).then_some(secret)
}

/// Describe the caller's key
#[utoipa::path(get, path = "/key", tag = "keys", responses((status = 200, body = Key), Problem))]
pub async fn own_key(Extension(key): Extension<Key>) -> Json<Key> {
    Json(key)
}

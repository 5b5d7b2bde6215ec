//! Receives the bodies of calls, within a limit on the memory that all of them take together.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Answer, Problem};
use crate::key::Key;
use crate::link::idempotency::RequestId;

/// Room for a full batch of the longest links.
const LARGEST_BODY: usize = 8 << 20;
const MOST_BYTES_AT_ONCE: usize = 64 << 20;
/// A body this small never waits, so that slow uploads cannot hold up the writing of one link.
/// The limit on calls bounds these.
const SMALL_BODY: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);

/// A semaphore with one permit for each byte.
pub fn memory_limit() -> Semaphore {
    Semaphore::new(MOST_BYTES_AT_ONCE)
}

/// Middleware that waits until there is room for the body, and keeps that room until the call has
/// ended. It also gives the call its `Option<RequestId>`, which depends on the body.
pub async fn receive(
    State(memory): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let (mut parts, body) = request.into_parts();
    let size = body
        .size_hint()
        .exact()
        .map_or(LARGEST_BODY, |size| size.try_into().unwrap_or(usize::MAX));
    let permits = match size {
        ..=SMALL_BODY => None,
        size if size > LARGEST_BODY => return Err(too_large()),
        size => Some(timeout(TIMEOUT, memory.acquire_many(size as u32)).await),
    };
    let _permits = permits.transpose().map_err(|_| {
        let message = "too many large bodies are being sent at once";
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, message)
    })?;
    let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took over 30 s");
    let bytes = timeout(TIMEOUT, read(body, size))
        .await
        .map_err(too_slow)??;

    let caller = parts.extensions.get::<Key>();
    let request_id = (caller.zip(parts.headers.get("idempotency-key")))
        .map(|(caller, key)| RequestId::of(&[caller.name.as_bytes(), key.as_bytes(), &bytes]));
    parts.extensions.insert(request_id);
    Ok(next.run(Request::from_parts(parts, bytes.into())).await)
}

async fn read(mut body: Body, size: usize) -> Answer<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Problem::invalid("the body was cut off"))?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > size {
            return Err(too_large());
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

fn too_large() -> Problem {
    let message = "the body is larger than 8 MiB";
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

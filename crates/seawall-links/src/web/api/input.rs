//! The parts of a call. Unlike axum's extractors, these refuse with a [`Problem`] in plain words.

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::{Answer, Problem};
use crate::error::{Error, Result, invalid, require};

/// JSON, whatever `Content-Type` says.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        // The middleware has received the body already, within its limits.
        let bytes = to_bytes(request.into_body(), usize::MAX).await;
        Ok(Self(parse_json(&bytes.unwrap_or_default())?))
    }
}

pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    require!(
        bytes.trim_ascii_start().starts_with(b"{"),
        "a JSON object is expected"
    );
    let not_json = |fault| invalid!("the body is not valid JSON: {fault}");
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|fault| {
        let cause = fault.inner().to_string();
        match cause.rsplit_once(" at line ") {
            // The field's name says more than its line and column do.
            Some((cause, _)) if fault.inner().is_data() => field_error(fault.path(), cause),
            _ => not_json(cause),
        }
    })?;
    json.end().map_err(|fault| not_json(fault.to_string()))?;
    Ok(value)
}

fn field_error(path: &serde_path_to_error::Path, cause: &str) -> Error {
    match path.iter().next() {
        Some(_) => invalid!("{path}: {cause}"),
        None => invalid!("{cause}"),
    }
}

/// The query string.
pub struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
            .map(Self)
            .map_err(|fault| field_error(fault.path(), &fault.inner().to_string()).into())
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

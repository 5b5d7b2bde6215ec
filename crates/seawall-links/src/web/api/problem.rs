use std::collections::BTreeMap;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::openapi::{self, Content, RefOr};
use utoipa::{IntoResponses, PartialSchema, ToSchema};

use crate::error::{Error, with_causes};

/// Why a call failed.
#[derive(Serialize, ToSchema)]
pub struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let error = message.into();
        Self { status, error }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Taken(_) | Error::Repeated(_) => StatusCode::CONFLICT,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Database(_) | Error::Lock(_) | Error::Cache(_) => {
                tracing::warn!("an API call failed: {}", with_causes(&error));
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self::new(status, error.to_string())
    }
}

impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let hint = match self.status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "5")),
            _ => None,
        };
        let hint = hint.map(|(name, value)| [(name, HeaderValue::from_static(value))]);
        (self.status, hint, Json(self)).into_response()
    }
}

impl IntoResponses for Problem {
    fn responses() -> BTreeMap<String, RefOr<openapi::Response>> {
        let refused = "400 bad input, 401 no valid key, 403 a read-only key, 404 no such thing, \
                       408 a slow body, 409 taken, 413 too large a body. Nothing was changed.";
        let failed = "503: the database failed, or too many calls are under way.";
        let describe = |(status, meaning): (&str, &str)| {
            let response = openapi::ResponseBuilder::new().description(meaning);
            let response = response.content("application/json", Content::new(Some(Self::schema())));
            (status.to_owned(), response.into())
        };
        [("4XX", refused), ("5XX", failed)].map(describe).into()
    }
}

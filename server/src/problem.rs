//! Errors as RFC 9457 problem documents.

use std::borrow::Cow;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use oda::ErrorKind;
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// A refusal, which is sent as an RFC 9457 problem document.
#[derive(Debug, Clone, Serialize, JsonSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// The name of the HTTP status.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// A stable name for the cause.
    pub(crate) code: &'static str,
    /// One line for a person.
    pub(crate) detail: Cow<'static, str>,
}

impl Problem {
    /// A problem with a stable `code` for programs and a `detail` for people.
    pub fn new(
        status: StatusCode,
        code: &'static str,
        detail: impl Into<Cow<'static, str>>,
    ) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { title, status: status.as_u16(), code, detail: detail.into() }
    }

    /// A 401: nobody is signed in.
    pub fn unauthorized(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
    }

    /// A 403: the user may not do this.
    pub fn forbidden(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::of(ErrorKind::Forbidden, detail)
    }

    pub(crate) fn malformed(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", detail)
    }

    pub(crate) fn timeout(detail: &'static str) -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "timeout", detail)
    }

    pub(crate) fn invalid(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::of(ErrorKind::Invalid, detail)
    }

    pub(crate) fn not_found(detail: &'static str) -> Self {
        Self::of(ErrorKind::NotFound, detail)
    }

    pub(crate) fn of(kind: ErrorKind, detail: impl Into<Cow<'static, str>>) -> Self {
        let status = match kind {
            ErrorKind::Invalid | ErrorKind::CommandRefused | ErrorKind::KeyReused => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::TooMany => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Overloaded | ErrorKind::Unavailable | ErrorKind::ShuttingDown => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, kind.code(), detail)
    }

    pub(crate) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).expect("it was made from a status")
    }

    /// Whether the same request may succeed in a moment.
    pub(crate) fn is_retryable(&self) -> bool {
        matches!(self.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a problem is plain data")
    }
}

impl From<oda::Error> for Problem {
    /// A store's error can name its paths and hosts, so only the log gets its text.
    fn from(error: oda::Error) -> Self {
        let detail = match error.kind() {
            ErrorKind::Unavailable => {
                "The store or the chat is unavailable. Try again under the same Idempotency-Key."
            }
            ErrorKind::Damaged => "The stored data is damaged. The server's log has the cause.",
            kind => return Self::of(kind, error.to_string()),
        };
        tracing::warn!(%error, "a request failed");
        Self::of(error.kind(), detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let media_type = [(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE))];
        let mut response = (self.status(), media_type, self.to_json()).into_response();
        let headers = response.headers_mut();
        if self.is_retryable() {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        } else if self.status() == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

//! Errors, as RFC 9457 problem documents.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::master::Rejection;
use crate::model::{FieldError, JsonError, Problem, Refusal};

/// An error for a client. The response that is made from it also carries it as an extension.
#[derive(Clone)]
pub(crate) struct ApiError {
    status: StatusCode,
    pub(super) detail: String,
    /// Whether the same request is likely to succeed later.
    is_passing: bool,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), is_passing: status == StatusCode::TOO_MANY_REQUESTS }
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection {
            Rejection::Refused(Refusal::Invalid(_)) => StatusCode::UNPROCESSABLE_ENTITY,
            Rejection::Refused(Refusal::Forbidden(_)) => StatusCode::FORBIDDEN,
            Rejection::Refused(Refusal::Full(_)) => StatusCode::TOO_MANY_REQUESTS,
            Rejection::Refused(Refusal::Conflict(_)) => StatusCode::CONFLICT,
            Rejection::NotFound(_) => StatusCode::NOT_FOUND,
            Rejection::Stopping | Rejection::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let error = Self::new(status, &rejection);
        Self { is_passing: error.is_passing || matches!(rejection, Rejection::Unavailable(_)), ..error }
    }
}

impl From<FieldError> for ApiError {
    fn from(error: FieldError) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, error)
    }
}

impl From<JsonError> for ApiError {
    fn from(error: JsonError) -> Self {
        match error {
            JsonError::Syntax(_) => Self::new(StatusCode::BAD_REQUEST, format!("the body is {error}")),
            JsonError::Field(error) => error.into(),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, detail, is_passing } = self.clone();
        let problem = Problem::new(status, detail);
        let mut response = (status, [(header::CONTENT_TYPE, Problem::CONTENT_TYPE)], Json(problem)).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ if is_passing => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.extensions_mut().insert(self);
        response
    }
}

//! The errors of the routes that write. They are JSON, so that a program can find the wrong field.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::spec::{self, EditError};

#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// The reason, for people.
    error: String,
    /// That of the first of `errors`.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    pub(super) errors: Vec<FieldError>,
}

/// One mistake. Its table may be another than the one that was written, if the write would break it.
#[derive(Serialize, JsonSchema)]
pub struct FieldError {
    /// `streams` or `alerts`.
    pub(super) section: String,
    pub(super) name: String,
    /// In a request with a list of streams, this one's position, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) index: Option<usize>,
    /// The key, such as `lines.door.points`; empty if the mistake is in the table as a whole.
    field: String,
    /// The parts of `field`, since a rule's name may hold a dot.
    path: Vec<String>,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self {
            status,
            error: reason.into(),
            field: None,
            errors: Vec::new(),
        }
    }
}

impl From<Vec<spec::Error>> for Refusal {
    fn from(errors: Vec<spec::Error>) -> Self {
        let field_error = |error: &spec::Error| {
            let (section, name) = error.table().unwrap_or_default();
            FieldError {
                section: section.to_owned(),
                name: name.to_owned(),
                index: None,
                field: error.field().join("."),
                path: error.field().to_vec(),
                message: error.problem().to_owned(),
            }
        };
        let first = errors.first();
        Self {
            status: StatusCode::UNPROCESSABLE_ENTITY,
            error: first.map(spec::Error::without_location).unwrap_or_default(),
            field: first.map(|error| error.field().join(".")),
            errors: errors.iter().map(field_error).collect(),
        }
    }
}

impl From<EditError> for Refusal {
    fn from(error: EditError) -> Self {
        match error {
            EditError::NotFound => Self::new(StatusCode::NOT_FOUND, "nothing has this name"),
            EditError::PreconditionMissing => Self::new(
                StatusCode::PRECONDITION_REQUIRED,
                "this name exists; to replace it, GET it and send its `ETag` as `If-Match`",
            ),
            EditError::PreconditionFailed(reason) => {
                Self::new(StatusCode::PRECONDITION_FAILED, reason)
            }
            EditError::Conflict(reason) => Self::new(StatusCode::CONFLICT, reason),
            EditError::Invalid(errors) => errors.into(),
            EditError::Unavailable(reason) => Self::new(StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

/// A JSON body, whatever its `Content-Type`. Unlike those of axum's `Json`, its errors repeat no
/// value, which may be a password.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|error| Refusal::new(error.status(), error.body_text()))?;
        // RFC 8259 lets a parser ignore the byte order mark that Windows editors write.
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        serde_json::from_slice(json).map(Self).map_err(|error| {
            let reason = if error.is_data() {
                let (line, column) = (error.line(), error.column());
                format!("the body is not the JSON object that this route takes, at line {line} column {column}")
            } else {
                format!("the body is not JSON: {error}")
            };
            Refusal::new(StatusCode::BAD_REQUEST, reason)
        })
    }
}

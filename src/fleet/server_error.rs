//! What NATS holds against a client. It says so apart from the request, which merely fails.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::{ClientError, ConnectErrorKind, Event, ServerError};

use super::Error;
use crate::sync::lock;

/// Longer than a request waits for its answer.
const MAX_AGE: Duration = Duration::from_secs(4);

/// The latest one, and when it came.
#[derive(Clone, Default)]
pub(super) struct LastServerError(Arc<Mutex<Option<(Error, Instant)>>>);

impl LastServerError {
    pub fn note(&self, event: Event) {
        let server_error = match event {
            // The client tells of a failed reconnect by its kind's text alone.
            Event::ClientError(ClientError::Other(kind))
                if kind == ConnectErrorKind::AuthorizationViolation.to_string() =>
            {
                refused_login("NATS")
            }
            Event::ServerError(ServerError::Other(text)) if text.starts_with("Permissions") => {
                Error::Refused(format!("NATS restricts this user too far: {text:?}"))
            }
            _ => return,
        };
        *lock(&self.0) = Some((server_error, Instant::now()));
    }

    /// The complaint, if it is fresh enough to be the cause of `error`.
    pub fn or(&self, error: Error) -> Error {
        match &*lock(&self.0) {
            Some((server_error, when)) if when.elapsed() < MAX_AGE => server_error.clone(),
            _ => error,
        }
    }
}

pub(super) fn refused_login(place: &str) -> Error {
    Error::Refused(format!(
        "{place} refused the login; see `username` and `password` in [fleet]"
    ))
}

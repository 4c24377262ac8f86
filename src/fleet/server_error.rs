//! Login and permission errors. NATS reports them asynchronously, while the request itself fails
//! without a cause.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::{ClientError, ConnectErrorKind, Event, ServerError};

use super::Error;
use crate::sync::lock;

/// How long an error can explain a failed request. It is longer than a request's timeout.
const MAX_AGE: Duration = Duration::from_secs(4);

/// The latest such error, and when it arrived.
#[derive(Clone, Default)]
pub(super) struct LastServerError(Arc<Mutex<Option<(Error, Instant)>>>);

impl LastServerError {
    pub fn record(&self, event: Event) {
        let server_error = match (&event, permission_violation(&event)) {
            // The client reports a failed reconnect only by the text of its kind.
            (Event::ClientError(ClientError::Other(kind)), _)
                if *kind == ConnectErrorKind::AuthorizationViolation.to_string() =>
            {
                refused_login("NATS")
            }
            (_, Some(text)) => {
                Error::Refused(format!("NATS restricts this user too far: {text:?}"))
            }
            _ => return,
        };
        *lock(&self.0) = Some((server_error, Instant::now()));
    }

    /// The latest server error if it is recent enough to be the cause of `error`, or else `error`.
    pub fn or(&self, error: Error) -> Error {
        match &*lock(&self.0) {
            Some((server_error, when)) if when.elapsed() < MAX_AGE => server_error.clone(),
            _ => error,
        }
    }
}

/// The server's text, if `event` says that it has denied a publication or a subscription.
pub(super) fn permission_violation(event: &Event) -> Option<&str> {
    match event {
        Event::ServerError(ServerError::Other(text)) if text.starts_with("Permissions") => {
            Some(text)
        }
        _ => None,
    }
}

pub(super) fn refused_login(servers: &str) -> Error {
    Error::Refused(format!(
        "{servers} refused the login; see `username` and `password` in [fleet]"
    ))
}

//! GStreamer's failures, as text for users.

use gstreamer::{self as gst, glib};

use crate::secret::redact;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MediaError {
    /// GStreamer or one of its elements is not installed as it should be.
    #[error("{0}")]
    Installation(String),
    /// Elements could not be linked or started.
    #[error("{0}")]
    Pipeline(String),
}

impl From<glib::BoolError> for MediaError {
    fn from(error: glib::BoolError) -> Self {
        Self::Pipeline(error.message.into_owned())
    }
}

/// An error message as one line without secrets. It includes the last line of the debug text, which
/// often has the real cause.
pub fn describe(error: &gst::message::Error) -> String {
    let message = error.error().to_string();
    let debug = error.debug().unwrap_or_default();
    let line = match debug.lines().skip(1).last() {
        Some(detail) => format!("{} ({detail})", message.trim_end_matches('.')),
        None => message,
    };
    redact(&line).replace(char::is_control, " ")
}

//! Initialises GStreamer, and takes over its log.

use std::sync::LazyLock;

use gstreamer as gst;

use super::error::MediaError;
use crate::secret::redact;

/// The log target of sources and decoders, so that one filter shows all that a connection does.
pub const LOG_TARGET: &str = "sightd::ingest";

pub fn init() -> Result<(), MediaError> {
    static STARTED: LazyLock<Result<(), MediaError>> = LazyLock::new(|| {
        gst::init().map_err(|error| {
            MediaError::Installation(format!("GStreamer did not start: {error}"))
        })?;
        take_over_log();
        Ok(())
    });
    STARTED.clone()
}

/// What `GST_DEBUG` asks for goes to sightd's own log, with secrets masked.
fn take_over_log() {
    gst::log::remove_default_log_function();
    gst::log::add_log_function(|category, level, _, _, _, _, message| {
        // A hex dump would spell a secret in a way that cannot be masked.
        if level > category.threshold() || level == gst::DebugLevel::Memdump {
            return;
        }
        let Some(text) = message.get() else { return };
        let (category, text) = (category.name(), redact(&text));
        match level {
            gst::DebugLevel::Error | gst::DebugLevel::Warning => {
                tracing::warn!(target: "gstreamer", category, "{text}");
            }
            _ => tracing::info!(target: "gstreamer", category, "{text}"),
        }
    });
}

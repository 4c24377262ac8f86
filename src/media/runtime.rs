//! Initialises GStreamer, and takes over its log.

use std::sync::{LazyLock, Once};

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

/// nvcodec takes seconds to probe the GPUs as it loads. That is better spent before a camera is
/// connected than while its packets pile up. A failure shows when a decoder is created.
pub fn load_nvdec() {
    static LOADED: Once = Once::new();
    if init().is_ok() {
        LOADED.call_once(|| {
            let _ = gst::Plugin::load_by_name("nvcodec");
        });
    }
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

//! Starts GStreamer, takes over its log, and says what an installation lacks.

use std::sync::{LazyLock, Once};

use gstreamer as gst;

use super::DisconnectReason;
use crate::secret::redact;

const BASE: &str = "gstreamer1.0-plugins-base";
const GOOD: &str = "gstreamer1.0-plugins-good";
const BAD: &str = "gstreamer1.0-plugins-bad";
const UGLY: &str = "gstreamer1.0-plugins-ugly";
const LIBAV: &str = "gstreamer1.0-libav";

/// An element that is not installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingPlugin {
    pub element: &'static str,
    /// The Debian or Ubuntu package that has it.
    pub package: &'static str,
    pub needed_for: &'static str,
    /// Whether streams need it, and not just one command or one kind of file.
    pub required: bool,
}

const ELEMENTS: [(&str, &str, &str, bool); 15] = [
    ("appsink", BASE, "all video", true),
    ("videoconvert", BASE, "all video", true),
    ("parsebin", BASE, "files", true),
    ("videoflip", GOOD, "videos from phones", false),
    ("qtdemux", GOOD, "MP4 files", true),
    ("rtspsrc", GOOD, "cameras", true),
    ("rtpbin", GOOD, "cameras", true),
    ("rtph264depay", GOOD, "cameras", true),
    ("jpegdec", GOOD, "MJPEG", true),
    ("h264parse", BAD, "H.264", true),
    ("h265parse", BAD, "H.265", true),
    ("avdec_h264", LIBAV, "H.264", true),
    ("avdec_h265", LIBAV, "H.265", true),
    ("x264enc", UGLY, "analyze --annotate", false),
    ("mp4mux", GOOD, "clips, and analyze --annotate", false),
];

/// The state of the GStreamer installation.
#[derive(Clone, Debug)]
pub struct Installation {
    pub version: String,
    pub missing: Vec<MissingPlugin>,
    /// Whether nvcodec found a GPU that decodes H.264.
    pub nvdec: bool,
    /// A known fault of this version.
    pub warning: Option<&'static str>,
}

pub fn check_plugins() -> Result<Installation, DisconnectReason> {
    init()?;
    let has = |element| gst::ElementFactory::find(element).is_some();
    let missing = ELEMENTS
        .into_iter()
        .filter(|(element, ..)| !has(element))
        .map(|(element, package, needed_for, required)| MissingPlugin {
            element,
            package,
            needed_for,
            required,
        });
    let (major, minor, micro, _) = gst::version();
    let races = (major, minor, micro) < (1, 22, 11) || (major, minor, micro) == (1, 24, 0);
    Ok(Installation {
        version: format!("{major}.{minor}.{micro}"),
        missing: missing.collect(),
        nvdec: has("nvh264dec"),
        warning: races.then_some(
            "this version can, very rarely, crash while closing a camera; 1.22.11 and 1.24.1 mend that",
        ),
    })
}

pub(super) fn init() -> Result<(), DisconnectReason> {
    static STARTED: LazyLock<Result<(), DisconnectReason>> = LazyLock::new(|| {
        gst::init()
            .map_err(|error| DisconnectReason::Host(format!("GStreamer did not start: {error}")))?;
        take_over_log();
        Ok(())
    });
    STARTED.clone()
}

/// nvcodec takes seconds to probe the GPUs as it loads. That is better spent before a camera is
/// connected than while its packets pile up. Whether it loaded shows when a decoder is made.
pub(super) fn load_nvdec() {
    static LOADED: Once = Once::new();
    if init().is_ok() {
        LOADED.call_once(|| drop(gst::Plugin::load_by_name("nvcodec")));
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

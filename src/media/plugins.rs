//! Says which GStreamer elements an installation lacks.

use gstreamer as gst;

use super::error::MediaError;
use super::runtime::init;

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

const ELEMENTS: [(&str, &str, &str, bool); 14] = [
    ("appsink", BASE, "all video", true),
    ("videoconvert", BASE, "all video", true),
    ("parsebin", BASE, "files", true),
    ("qtdemux", GOOD, "MP4 files", true),
    ("rtspsrc", GOOD, "cameras", true),
    ("rtpbin", GOOD, "cameras", true),
    ("rtpjpegdepay", GOOD, "MJPEG", true),
    ("jpegdec", GOOD, "MJPEG", true),
    ("h264parse", BAD, "H.264", true),
    ("h265parse", BAD, "H.265", true),
    ("avdec_h264", LIBAV, "H.264", true),
    ("avdec_h265", LIBAV, "H.265", true),
    (
        "x264enc",
        UGLY,
        "masked clips, and analyze --annotate",
        false,
    ),
    ("mp4mux", GOOD, "clips, and analyze --annotate", false),
];

/// The state of the GStreamer installation.
#[derive(Clone, Debug)]
pub struct Installation {
    pub version: String,
    pub missing: Vec<MissingPlugin>,
    /// A known bug of this version.
    pub warning: Option<&'static str>,
}

pub fn check_plugins() -> Result<Installation, MediaError> {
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
        warning: races.then_some(
            "this version can, very rarely, crash while closing a camera; 1.22.11 and 1.24.1 mend that",
        ),
    })
}

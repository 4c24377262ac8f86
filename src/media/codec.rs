//! What caps say about a codec.

use std::time::Duration;

use gstreamer as gst;

/// The frame interval to assume until timestamps have shown one.
pub const DEFAULT_FRAME_INTERVAL: Duration = Duration::from_millis(40);

/// The media type of `caps`, such as `video/x-h264`.
pub fn media_type(caps: &gst::CapsRef) -> &str {
    caps.structure(0).map_or("", |kind| kind.name().as_str())
}

/// `h264` or `h265`, as in GStreamer's element names. `None` for a codec without NAL units.
pub fn nal_codec(media_type: &str) -> Option<&str> {
    media_type
        .strip_prefix("video/x-")
        .filter(|codec| matches!(*codec, "h264" | "h265"))
}

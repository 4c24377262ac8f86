//! Reads how a stream's frames are to be shown, from its rotation tag and its caps.

use gstreamer as gst;
use gstreamer_video::VideoOrientationMethod;

use super::layout::stated_size;
use crate::frame::{Display, Orientation};
use crate::geometry::Size;
use crate::source::StreamFormat;

/// The pixel aspect ratio of the container or the parser comes first, since a decoder need not
/// report a change of it. Only the decoder knows that of some codecs.
pub(super) fn of(stream: &StreamFormat, decoded: &gst::CapsRef) -> Display {
    Display {
        orientation: orientation_of(stream),
        pixel_aspect: pixel_aspect(&stream.caps)
            .or_else(|| pixel_aspect(decoded))
            .unwrap_or(1.0),
    }
}

/// The size of a stream's picture after `rotation`, if that is known without decoding.
pub fn stated_picture_size(stream: &StreamFormat, rotation: Orientation) -> Option<Size> {
    let decoded = stated_size(&stream.caps).filter(|size| size.area() > 0)?;
    Some(rotation.size(of(stream, &stream.caps).size(decoded)))
}

pub fn orientation_of(stream: &StreamFormat) -> Orientation {
    match stream.rotation {
        Some(VideoOrientationMethod::_90r) => Orientation::TURN_90,
        Some(VideoOrientationMethod::_180) => Orientation::TURN_180,
        Some(VideoOrientationMethod::_90l) => Orientation::TURN_270,
        Some(VideoOrientationMethod::Horiz) => Orientation::new(false, true, false),
        Some(VideoOrientationMethod::Vert) => Orientation::new(false, false, true),
        Some(VideoOrientationMethod::UlLr) => Orientation::new(true, false, false),
        Some(VideoOrientationMethod::UrLl) => Orientation::new(true, true, true),
        _ => Orientation::UPRIGHT,
    }
}

fn pixel_aspect(caps: &gst::CapsRef) -> Option<f64> {
    let ratio: gst::Fraction = caps.structure(0)?.get("pixel-aspect-ratio").ok()?;
    Some(f64::from(ratio.numer()) / f64::from(ratio.denom()))
}

//! Pushes buffers into a pipeline from the caller's thread.

use gstreamer::{self as gst, prelude::*};

use super::error::MediaError;
use super::pipeline::pad;

/// A source pad without an element. The pipeline processes each buffer before `push` returns.
///
/// `appsrc` would add a thread and a queue to each pipeline. It also stops for good when a decoder
/// reaches the end of a segment, which an MP4 file with several edits does more than once.
pub struct InputPad {
    pad: gst::Pad,
    /// The last segment that was sent, or `None` before the first and after a flush.
    segment: Option<gst::Segment>,
}

impl InputPad {
    /// Links to `element`. Decoders ask whether their source `is_live`: if not, they hold frames
    /// back to gain throughput (four frames, for NVDEC).
    pub fn new(element: &gst::Element, is_live: bool) -> Result<Self, MediaError> {
        let input = gst::Pad::builder(gst::PadDirection::Src)
            .query_function(move |pad, parent, query| {
                if let gst::QueryViewMut::Latency(latency) = query.view_mut() {
                    latency.set(is_live, gst::ClockTime::ZERO, gst::ClockTime::NONE);
                    return true;
                }
                gst::Pad::query_default(pad, parent, query)
            })
            .build();
        input.set_active(true)?;
        input
            .link(&pad(element, "sink")?)
            .map_err(|error| MediaError::Pipeline(error.to_string()))?;
        Ok(Self {
            pad: input,
            segment: None,
        })
    }

    /// Starts a stream whose timestamps count from zero.
    pub fn start(&mut self, caps: &gst::Caps) {
        let segment = gst::FormattedSegment::<gst::ClockTime>::new();
        self.set_format(caps, segment.upcast_ref());
    }

    /// Sends whichever of the two has changed. If the pipeline refuses it, the next push fails.
    pub fn set_format(&mut self, caps: &gst::Caps, segment: &gst::Segment) {
        if self.pad.stream_id().is_none() {
            self.pad.push_event(gst::event::StreamStart::new("video"));
        }
        if self.pad.current_caps().as_ref() != Some(caps) {
            self.pad.push_event(gst::event::Caps::new(caps));
        }
        if self.segment.as_ref() != Some(segment) {
            self.pad.push_event(gst::event::Segment::new(segment));
            self.segment = Some(segment.clone());
        }
    }

    pub fn push(&self, buffer: gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        self.pad.push(buffer)
    }

    /// Makes each element discard what it holds, as for a seek. It also undoes [`Self::finish`].
    pub fn flush(&mut self) {
        self.pad.push_event(gst::event::FlushStart::new());
        self.pad.push_event(gst::event::FlushStop::new(false));
        self.segment = None;
    }

    /// Sends EOS, which makes each element output what it holds. Returns whether it was accepted.
    pub fn finish(&self) -> bool {
        self.pad.push_event(gst::event::Eos::new())
    }
}

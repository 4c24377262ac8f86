//! Gives a camera's frames their times and their format, and writes them to the `SourceOutput`.

use std::sync::Arc;
use std::time::Instant;

use gstreamer as gst;

use super::clock::CameraClock;
use super::encoded::{EncodedFrame, FrameInfo, Loss, StreamFormat};
use super::output::SourceOutput;

/// A larger frame is dropped, which bounds the memory that a faulty camera can take.
pub(super) const MAX_FRAME_BYTES: usize = 16 << 20;

pub(super) struct FrameWriter {
    pub clock: CameraClock,
    output: Arc<SourceOutput>,
    format: Option<Arc<StreamFormat>>,
    is_format_new: bool,
}

impl FrameWriter {
    pub fn new(output: Arc<SourceOutput>) -> Self {
        Self {
            clock: CameraClock::default(),
            output,
            format: None,
            is_format_new: false,
        }
    }

    /// Sets the caps of the frames that follow.
    pub fn set_caps(&mut self, caps: gst::Caps) {
        if self.format.as_ref().is_none_or(|known| known.caps != caps) {
            self.format = Some(Arc::new(StreamFormat {
                caps,
                segment: gst::FormattedSegment::<gst::ClockTime>::new().upcast(),
                rotation: None,
            }));
            self.is_format_new = true;
        }
    }

    /// `ticks` is on RTP's clock. `recovery_frames` is given if a decoder can start at this frame,
    /// and is zero for a keyframe.
    pub fn write(
        &mut self,
        mut buffer: gst::Buffer,
        ticks: u32,
        recovery_frames: Option<u32>,
        loss: Loss,
    ) {
        let Some(format) = self.format.clone() else {
            return;
        };
        let pts = self.clock.pts(ticks);
        let writable = buffer.make_mut();
        writable.set_pts(gst::ClockTime::try_from(pts).ok());
        if recovery_frames.is_none() {
            writable.set_flags(gst::BufferFlags::DELTA_UNIT);
        }
        self.output.push(EncodedFrame {
            info: FrameInfo {
                pts: Some(pts),
                arrived: Instant::now(),
                is_keyframe: recovery_frames.is_some(),
                recovery_frames: recovery_frames.unwrap_or(0),
                loss,
                is_discontinuity: std::mem::take(&mut self.is_format_new),
            },
            pts_epoch: self.clock.pts_epoch(),
            format,
            buffer,
            parameter_sets: None,
        });
    }
}

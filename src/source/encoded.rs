//! An encoded frame: one access unit, with its times and its loss flags.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gstreamer as gst;
use gstreamer_video::VideoOrientationMethod;

/// How packet loss affects a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    None,
    /// The frame is whole, but packets were lost since the previous frame.
    Before,
    /// A part of the frame may be missing.
    Inside,
}

/// What is known about an encoded frame without reading its bytes.
#[derive(Clone, Copy, Debug)]
pub struct FrameInfo {
    pub pts: Option<Duration>,
    pub arrived: Instant,
    pub is_keyframe: bool,
    /// Above zero for the recovery point of a stream with intra refresh, which counts as a keyframe.
    /// A decoder that starts there gives this many incomplete frames first.
    pub recovery_frames: u32,
    pub loss: Loss,
    /// The frame does not continue the previous one: the source has restarted, or its caps changed.
    pub is_discontinuity: bool,
}

impl FrameInfo {
    /// Whether a decoder can start here.
    pub fn starts_gop(&self) -> bool {
        self.is_keyframe && self.loss != Loss::Inside
    }
}

/// What a consumer needs besides the bytes. Frames share it until it changes.
pub struct StreamFormat {
    pub caps: gst::Caps,
    /// Decoders drop the frames outside it, which is how an MP4's edit list takes effect.
    pub segment: gst::Segment,
    /// How to turn the frames upright, if the file is tagged as rotated.
    pub rotation: Option<VideoOrientationMethod>,
}

/// Clones share the bytes. H.264 and H.265 are in Annex B form.
#[derive(Clone)]
pub struct EncodedFrame {
    pub info: FrameInfo,
    /// The time of day at PTS zero, by the camera's latest RTCP sender report.
    pub pts_epoch: Option<SystemTime>,
    pub format: Arc<StreamFormat>,
    pub(super) buffer: gst::Buffer,
    /// The parameter sets in force, for a keyframe that has none of its own, as in an open GOP.
    pub(super) parameter_sets: Option<gst::Buffer>,
}

impl EncodedFrame {
    /// The frame's buffer. For the first frame of a decoder or a clip, it includes the parameter
    /// sets. The frame's bytes are not copied.
    pub fn buffer(&self, is_first: bool) -> gst::Buffer {
        let mut buffer = self.buffer.clone();
        if is_first
            && let Some(sets) = self
                .parameter_sets
                .as_ref()
                .and_then(|sets| sets.all_memory())
        {
            buffer.make_mut().prepend_memory(sets);
        }
        buffer
    }

    /// The length of the access unit, in bytes.
    pub fn size(&self) -> usize {
        self.buffer.size()
    }

    /// An estimate of the memory that the frame holds.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 512;
        self.size() + OVERHEAD
    }

    #[cfg(test)]
    pub fn blank(bytes: usize, is_keyframe: bool, arrived: Instant) -> Self {
        crate::media::init().unwrap();
        Self {
            info: FrameInfo {
                pts: None,
                arrived,
                is_keyframe,
                recovery_frames: 0,
                loss: Loss::None,
                is_discontinuity: false,
            },
            pts_epoch: None,
            format: Arc::new(StreamFormat {
                caps: gst::Caps::new_empty(),
                segment: gst::Segment::new(),
                rotation: None,
            }),
            buffer: gst::Buffer::with_size(bytes).unwrap(),
            parameter_sets: None,
        }
    }
}

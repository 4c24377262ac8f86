//! Shows each encoded picture to a listener, on its way into the decoder.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use gstreamer::{self as gst, prelude::*};

use super::decoder;
use super::pipeline::PipelineContext;
use crate::sync::lock;

/// Called on the pipeline's own thread, so it must be quick.
pub type EncodedFrameTap = Arc<dyn Fn(EncodedFrame) + Send + Sync>;

/// One picture as the camera encoded it. Clones share its bytes.
#[derive(Clone)]
pub struct EncodedFrame {
    pub(super) buffer: gst::Buffer,
    pub(super) caps: gst::Caps,
    /// For a keyframe that has no parameter sets of its own, as in an open GOP: those in force.
    pub(super) parameter_sets: Option<gst::Buffer>,
    pub arrived: Instant,
    /// It does not follow on from the one before: the pipeline or the format is new.
    pub is_discontinuity: bool,
}

impl EncodedFrame {
    pub fn is_keyframe(&self) -> bool {
        !self.buffer.flags().contains(gst::BufferFlags::DELTA_UNIT)
    }

    pub(super) fn media_type(&self) -> &str {
        (self.caps.structure(0)).map_or("", |kind| kind.name().as_str())
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 512;
        self.buffer.size() + OVERHEAD
    }

    #[cfg(test)]
    pub fn blank(bytes: usize, is_keyframe: bool, arrived: Instant) -> Self {
        super::runtime::init().unwrap();
        let mut buffer = gst::Buffer::with_size(bytes).unwrap();
        if !is_keyframe {
            buffer.make_mut().set_flags(gst::BufferFlags::DELTA_UNIT);
        }
        Self {
            buffer,
            caps: gst::Caps::new_empty(),
            parameter_sets: None,
            arrived,
            is_discontinuity: false,
        }
    }
}

/// What the packets so far have said of the format.
#[derive(Default)]
struct FormatState {
    caps: Option<gst::Caps>,
    parameter_sets: Option<gst::Buffer>,
}

impl FormatState {
    fn packet(&mut self, buffer: &gst::Buffer, caps: gst::Caps) -> EncodedFrame {
        let mut packet = EncodedFrame {
            buffer: buffer.clone(),
            is_discontinuity: self.caps.replace(caps.clone()).as_ref() != Some(&caps),
            caps,
            parameter_sets: None,
            arrived: Instant::now(),
        };
        if packet.is_keyframe()
            && let Some(codec) = decoder::nal_codec(packet.media_type())
            && let Ok(bytes) = buffer.map_readable()
        {
            match parameter_sets(&bytes, codec) {
                own if own.is_empty() => packet.parameter_sets.clone_from(&self.parameter_sets),
                own => self.parameter_sets = Some(gst::Buffer::from_slice(own)),
            }
        }
        packet
    }
}

/// Those before the first slice of a picture in Annex B form, each with its start code.
fn parameter_sets(picture: &[u8], codec: &str) -> Vec<u8> {
    const START: [u8; 3] = [0, 0, 1];
    // From table 7-1 of either standard.
    let (shift, mask, slices, sets) = match codec {
        "h264" => (0, 0x1f, 1..=5, 7..=8),
        _ => (1, 0x3f, 0..=31, 32..=34),
    };
    let windows = picture.windows(START.len() + 1).enumerate();
    let starts = windows.filter(|(_, bytes)| bytes.starts_with(&START));
    let mut units =
        (starts.map(|(at, bytes)| (at, (bytes[START.len()] >> shift) & mask))).peekable();
    let mut found = Vec::new();
    while let Some((at, kind)) = units.next_if(|(_, kind)| !slices.contains(kind)) {
        if sets.contains(&kind) {
            let end = units.peek().map_or(picture.len(), |&(next, _)| next);
            found.extend(&picture[at..end]);
        }
    }
    found
}

/// Probes run in the order of their adding, so this one sees only what the gate has let through.
pub(super) fn install(pictures: &gst::Pad, job: &PipelineContext) {
    let Some(tap) = job.tap.clone() else { return };
    let (channel, known) = (job.channel.clone(), Mutex::new(FormatState::default()));
    pictures.add_probe(gst::PadProbeType::BUFFER, move |pad, probe| {
        // A closed connection may still be running when its successor starts.
        let is_open = channel.state().closed_at.is_none();
        if is_open && let Some((buffer, caps)) = probe.buffer().zip(pad.current_caps()) {
            tap(lock(&known).packet(buffer, caps));
        }
        gst::PadProbeReturn::Ok
    });
}

//! Shows each encoded picture to a listener, on its way into the decoder.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use gstreamer::{self as gst, prelude::*};

use super::lock;
use super::pipeline::Job;

/// Called on the pipeline's own thread, so it must be quick.
pub type Tap = Arc<dyn Fn(Packet) + Send + Sync>;

/// One picture as the camera encoded it. Clones share its bytes.
#[derive(Clone)]
pub struct Packet {
    pub(super) buffer: gst::Buffer,
    pub(super) caps: gst::Caps,
    pub arrived: Instant,
    /// It does not follow on from the one before: the pipeline or the format is new.
    pub starts_anew: bool,
}

impl Packet {
    pub fn is_keyframe(&self) -> bool {
        !self.buffer.flags().contains(gst::BufferFlags::DELTA_UNIT)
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
            arrived,
            starts_anew: false,
        }
    }
}

/// Probes run in the order of their adding, so this one sees only what the gate has let through.
pub(super) fn install(pictures: &gst::Pad, job: &Job) {
    let Some(tap) = job.tap.clone() else { return };
    let (inbox, known) = (job.inbox.clone(), Mutex::new(None));
    pictures.add_probe(gst::PadProbeType::BUFFER, move |pad, probe| {
        // A closed connection may still be running when its successor starts.
        let is_open = inbox.state().closed_at.is_none();
        if is_open && let Some((buffer, caps)) = probe.buffer().zip(pad.current_caps()) {
            tap(Packet {
                buffer: buffer.clone(),
                starts_anew: lock(&known).replace(caps.clone()).as_ref() != Some(&caps),
                caps,
                arrived: Instant::now(),
            });
        }
        gst::PadProbeReturn::Ok
    });
}

//! Times how long a camera's packets wait for its decoder.
//!
//! The jitter buffer in between has no bound. Without this, a decoder that cannot keep up would make
//! it grow for ever, and one that is slow to start would look like a silent camera.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use gstreamer::{self as gst, prelude::*};

use super::channel::FrameChannel;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Writes each packet's time of arrival into its offset, which RTP has no use for.
pub(super) fn stamp_arrivals(
    jitter_buffer: &gst::Element,
    channel: Arc<FrameChannel>,
) -> Option<()> {
    let input = jitter_buffer.static_pad("sink")?;
    input.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        channel.state().run.last_packet = Some(Instant::now());
        if let Some(packet) = probe.buffer_mut() {
            packet
                .make_mut()
                .set_offset(EPOCH.elapsed().as_micros() as u64);
        }
        gst::PadProbeReturn::Ok
    })?;
    Some(())
}

/// Zero for a packet without a stamp, whose offset is all ones.
pub(super) fn waited(packet: &gst::BufferRef) -> Duration {
    EPOCH
        .elapsed()
        .saturating_sub(Duration::from_micros(packet.offset()))
}

//! A video file as RTP packets.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use gstreamer::{self as gst, prelude::*};

use crate::ingest::channel::FrameChannel;
use crate::ingest::pipeline::{PipelineGuard, element, extend, pad};
use crate::ingest::timeline::RTP_CLOCK_RATE;
use crate::ingest::{DisconnectReason, decoder, file, loss_gate, runtime};
use crate::sync::lock;

pub(super) const PAYLOAD_TYPE: u32 = 96;
pub(super) const SSRC: u32 = 1;

pub(super) struct PacketizedFrame {
    /// The RTP timestamp, in the first lap.
    pub ticks: u32,
    pub packets: Vec<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Clip {
    /// As RTP names it.
    pub encoding: String,
    /// In decoding order.
    pub pictures: Vec<PacketizedFrame>,
    pub interval: Duration,
}

impl Clip {
    pub fn read(path: &Path) -> Result<Self> {
        runtime::init()?;
        let (clip, channel) = (
            Arc::<Mutex<Self>>::default(),
            Arc::<FrameChannel>::default(),
        );
        let pipeline = PipelineGuard::default();
        let filling = clip.clone();
        file::add_source(&pipeline, path, channel.clone(), move |pipeline, output| {
            packetise(pipeline, output, filling.clone())
        })?;
        let reporting = channel.clone();
        pipeline.listen(move |error| {
            reporting.report(error.map_or(DisconnectReason::Finished, |error| {
                file::explain(error, &reporting)
            }))
        });
        pipeline.set_state(gst::State::Playing)?;
        let end = channel
            .wait_for_outcome(Duration::MAX)
            .unwrap_or(DisconnectReason::Closed);
        drop(pipeline);

        let mut clip = std::mem::take(&mut *lock(&clip));
        let end = file::classify_end(path, end, !clip.pictures.is_empty(), &channel);
        ensure!(end == DisconnectReason::Finished, end);
        let ticks = || clip.pictures.iter().map(|picture| picture.ticks);
        let span = ticks().max().unwrap_or(0) - ticks().min().unwrap_or(0);
        ensure!(
            span > 0,
            "{} needs at least two pictures with timestamps",
            path.display()
        );
        let steps = (clip.pictures.len() - 1) as f64;
        clip.interval = Duration::from_secs_f64(f64::from(span) / RTP_CLOCK_RATE / steps);
        Ok(clip)
    }

    fn add(&mut self, packet: &gst::BufferRef) -> Option<()> {
        let [_, ticks] = loss_gate::header_words(packet)?;
        if self.pictures.last().is_none_or(|last| last.ticks != ticks) {
            let packets = Vec::new();
            self.pictures.push(PacketizedFrame { ticks, packets });
        }
        let bytes = packet.map_readable().ok()?.to_vec();
        self.pictures.last_mut()?.packets.push(bytes);
        Some(())
    }
}

fn packetise(
    pipeline: &gst::Pipeline,
    output: &gst::Pad,
    clip: Arc<Mutex<Clip>>,
) -> Result<(), DisconnectReason> {
    let media_type = decoder::media_type(output);
    let codec = decoder::nal_codec(&media_type).ok_or_else(|| {
        DisconnectReason::Unsupported(format!("the clip must be H.264 or H.265, not {media_type}"))
    })?;
    lock(&clip).encoding = codec.to_uppercase();
    let (payloader, sink) = (element(&format!("rtp{codec}pay"))?, element("fakesink")?);
    for (name, value) in [
        ("pt", PAYLOAD_TYPE),
        ("ssrc", SSRC),
        ("timestamp-offset", 0),
    ] {
        payloader.set_property(name, value);
    }
    let packets = gst::PadProbeType::BUFFER | gst::PadProbeType::BUFFER_LIST;
    pad(&payloader, "src")?.add_probe(packets, move |_, probe| {
        let listed = probe.buffer_list().into_iter().flat_map(|list| list.iter());
        for packet in listed.chain(probe.buffer().map(|buffer| &**buffer)) {
            lock(&clip).add(packet);
        }
        gst::PadProbeReturn::Ok
    });
    let mut chain = decoder::parser(&media_type)?;
    chain.extend([payloader, sink]);
    extend(pipeline, output, &chain)
}

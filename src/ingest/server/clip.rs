//! A video file as RTP packets.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use gstreamer::{self as gst, prelude::*};

use crate::ingest::inbox::Inbox;
use crate::ingest::pipeline::{Stopping, element, extend, pad};
use crate::ingest::timeline::TICKS_A_SECOND;
use crate::ingest::{End, decoder, file, gate, runtime};
use crate::sync::lock;

pub(super) const PAYLOAD_TYPE: u32 = 96;
pub(super) const SSRC: u32 = 1;

pub(super) struct Picture {
    /// The RTP timestamp, in the first lap.
    pub ticks: u32,
    pub packets: Vec<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Clip {
    /// As RTP names it.
    pub encoding: String,
    /// In decoding order.
    pub pictures: Vec<Picture>,
    pub interval: Duration,
}

impl Clip {
    pub fn read(path: &Path) -> Result<Self> {
        runtime::init()?;
        let (clip, inbox) = (Arc::<Mutex<Self>>::default(), Arc::<Inbox>::default());
        let pipeline = Stopping::default();
        let filling = clip.clone();
        file::add_source(&pipeline, path, inbox.clone(), move |pipeline, output| {
            packetise(pipeline, output, filling.clone())
        })?;
        let reporting = inbox.clone();
        pipeline.listen(move |error| {
            reporting.report(error.map_or(End::Finished, |error| file::explain(error, &reporting)))
        });
        pipeline.set_state(gst::State::Playing)?;
        let end = inbox.wait_for_outcome(Duration::MAX).unwrap_or(End::Closed);
        drop(pipeline);

        let mut clip = std::mem::take(&mut *lock(&clip));
        let end = file::verdict(path, end, !clip.pictures.is_empty(), &inbox);
        ensure!(end == End::Finished, end);
        let ticks = || clip.pictures.iter().map(|picture| picture.ticks);
        let span = ticks().max().unwrap_or(0) - ticks().min().unwrap_or(0);
        ensure!(
            span > 0,
            "{} needs at least two pictures with timestamps",
            path.display()
        );
        let steps = (clip.pictures.len() - 1) as f64;
        clip.interval = Duration::from_secs_f64(f64::from(span) / TICKS_A_SECOND / steps);
        Ok(clip)
    }

    fn add(&mut self, packet: &gst::BufferRef) -> Option<()> {
        let [_, ticks] = gate::words(packet)?;
        if self.pictures.last().is_none_or(|last| last.ticks != ticks) {
            let packets = Vec::new();
            self.pictures.push(Picture { ticks, packets });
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
) -> Result<(), End> {
    let media_type = decoder::media_type(output);
    let codec = decoder::nal_codec(&media_type).ok_or_else(|| {
        End::Unsupported(format!("the clip must be H.264 or H.265, not {media_type}"))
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

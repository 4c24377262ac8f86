//! From rtspsrc's RTP packets to encoded frames with their timestamps and loss flags.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gstreamer::{self as gst, glib, prelude::*};

use super::clock::CameraClock;
use super::loss::{LossDetector, RtpPacket};
use super::signals::argument;
use crate::media::{self, MediaError, rtp};
use crate::source::disconnect::DisconnectReason;
use crate::source::encoded::EncodedFrame;
use crate::source::output::SourceOutput;
use crate::source::parser;
use crate::sync::lock;

/// RTP encoding names, and their depayloaders.
const DEPAYLOADERS: [(&str, &str); 3] = [
    ("H264", "rtph264depay"),
    ("H265", "rtph265depay"),
    ("JPEG", "rtpjpegdepay"),
];

pub(super) fn encoding(caps: &gst::Caps) -> Option<&str> {
    caps.structure(0)?.get("encoding-name").ok()
}

pub(super) fn depayloader(caps: &gst::Caps) -> Option<&'static str> {
    let encoding = encoding(caps)?;
    let known = DEPAYLOADERS.iter().find(|(name, _)| *name == encoding);
    known.map(|(_, factory)| *factory)
}

pub(super) struct RtpReceiver {
    output: Arc<SourceOutput>,
    clock: Mutex<CameraClock>,
    losses: Mutex<LossDetector>,
}

impl RtpReceiver {
    /// Sends the video of `source`, an rtspsrc in `pipeline`, to `output`.
    pub fn install(pipeline: &gst::Pipeline, source: &gst::Element, output: Arc<SourceOutput>) {
        let receiver = Arc::new(Self {
            output,
            clock: Mutex::default(),
            losses: Mutex::default(),
        });
        let watcher = receiver.clone();
        on_jitter_buffer(source, move |buffer| watcher.watch_jitter_buffer(buffer));

        let (pipeline, linked) = (pipeline.downgrade(), AtomicBool::new(false));
        source.connect_pad_added(move |_, packets| {
            let factory = packets.current_caps().and_then(|caps| depayloader(&caps));
            let (Some(pipeline), Some(factory)) = (pipeline.upgrade(), factory) else {
                return;
            };
            if linked.swap(true, Ordering::Relaxed) {
                // The encoder restarted under a new SSRC, and the first pad will stay silent.
                receiver.output.end(DisconnectReason::Closed);
            } else if let Err(error) = receiver.attach(&pipeline, packets, factory) {
                receiver.output.end(error.into());
            }
        });
    }

    fn watch_jitter_buffer(self: &Arc<Self>, buffer: &gst::Element) {
        // Holding the first packets back would release them as a burst that overflows the queue.
        buffer.set_property("faststart-min-packets", 2_u32);
        if let Some(input) = buffer.static_pad("sink") {
            // Arrivals are noted here, so that a reader that blocks the source is not taken for silence.
            let output = self.output.clone();
            input.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
                output.note_packet();
                gst::PadProbeReturn::Ok
            });
        }
        // The jitter buffer emits this for each RTCP sender report that fits the stream.
        let receiver = self.clone();
        buffer.connect("handle-sync", false, move |arguments| {
            let report = argument::<gst::Structure>(arguments, 1)
                .and_then(|sync| sync.get::<gst::Buffer>("sr-buffer").ok())
                .and_then(|report| rtp::header_words(&report));
            if let Some(report) = report {
                lock(&receiver.clock).note_report(report);
            }
            None
        });
    }

    fn attach(
        self: &Arc<Self>,
        pipeline: &gst::Pipeline,
        packets: &gst::Pad,
        factory: &str,
    ) -> Result<(), MediaError> {
        let depayloader = media::element(factory)?;
        media::extend(pipeline, packets, std::slice::from_ref(&depayloader))?;
        let receiver = self.clone();
        packets.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
            if let Some(packet) = probe.buffer_mut() {
                receiver.on_packet(packet.make_mut());
            }
            gst::PadProbeReturn::Ok
        });
        let receiver = self.clone();
        parser::attach(
            pipeline,
            &media::pad(&depayloader, "src")?,
            move |_, frame| {
                receiver.on_frame(frame);
                Ok(gst::FlowSuccess::Ok)
            },
        )
    }

    /// Replaces the packet's PTS, which its frame inherits, and looks for a gap before it.
    fn on_packet(&self, packet: &mut gst::BufferRef) {
        const MARKER: u32 = 1 << 23;
        let Some([head, ticks]) = rtp::header_words(packet) else {
            return;
        };
        let arrived = packet.pts().map(Duration::from).unwrap_or_default();
        let pts = lock(&self.clock).pts(ticks, arrived);
        packet.set_pts(gst::ClockTime::try_from(pts).ok());
        let lost = lock(&self.losses).note_packet(RtpPacket {
            sequence: head as u16,
            pts,
            ends_frame: head & MARKER != 0,
        });
        if lost > 0 {
            self.output.count_lost_packets(lost.into());
        }
    }

    fn on_frame(&self, mut frame: EncodedFrame) {
        frame.info.loss = lock(&self.losses).note_frame(frame.info.pts, frame.info.is_keyframe);
        frame.pts_epoch = lock(&self.clock).pts_epoch();
        self.output.push(frame);
    }
}

fn on_jitter_buffer(
    source: &gst::Element,
    handle: impl Fn(&gst::Element) + Clone + Send + Sync + 'static,
) {
    const SIGNAL: &str = "new-jitterbuffer";
    source.connect("new-manager", false, move |arguments| {
        // Without rtpbin, rtspsrc falls back to a manager that has no jitter buffer.
        if let Some(manager) = argument::<gst::Element>(arguments, 1)
            && glib::subclass::SignalId::lookup(SIGNAL, manager.type_()).is_some()
        {
            let handle = handle.clone();
            manager.connect(SIGNAL, false, move |arguments| {
                if let Some(buffer) = argument::<gst::Element>(arguments, 1) {
                    handle(&buffer);
                }
                None
            });
        }
        None
    });
}

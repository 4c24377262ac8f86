//! An RTSP session: its transport, its certificate, the choice of its track, and its teardown.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use gstreamer::{self as gst, MessageView, glib, prelude::*};

use super::receiver::{self, RtpReceiver};
use super::signals::argument;
use super::{auth, errors};
use crate::media::PipelineGuard;
use crate::source::disconnect::DisconnectReason;
use crate::source::output::SourceOutput;
use crate::source::settings::{Fingerprint, RtspSettings, Transport};
use crate::sync::lock;

/// How long to wait for a UDP packet that is out of order. Packets in order never wait.
const REORDER_MILLISECONDS: u32 = 200;
/// Room for a keyframe that arrives in one burst. The kernel caps it at `net.core.rmem_max`.
const UDP_BUFFER_BYTES: i32 = 4 << 20;

/// rtspsrc frees its streams without a lock, after a TEARDOWN or a failed SETUP, and crashes if it
/// is stopped just then. So it gets time to finish either by itself. Its default for TEARDOWN is
/// 100 ms, which real cameras often take.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Receives one camera's video. Dropping it sends TEARDOWN, and can block for seconds.
pub struct RtspSession {
    shared: Arc<Shared>,
    _pipeline: PipelineGuard,
}

/// What rtspsrc's callbacks share.
struct Shared {
    output: Arc<SourceOutput>,
    /// The encodings that the camera offered, if none of them can be decoded.
    unusable_tracks: Mutex<Vec<String>>,
    /// Set while rtspsrc sets its streams up, or frees them because that failed: the time allowed.
    setup: Mutex<Option<Duration>>,
    setup_ended: Condvar,
}

impl RtspSession {
    /// Connects in the background. From then on, failures end `output`.
    pub fn start(
        settings: &RtspSettings,
        output: Arc<SourceOutput>,
    ) -> Result<Self, DisconnectReason> {
        let source = auth::rtspsrc(settings, output.clone())?;
        configure(&source, settings);
        check_certificate(&source, settings.tls_fingerprint, output.clone());
        let shared = Arc::new(Shared {
            output: output.clone(),
            unusable_tracks: Mutex::default(),
            setup: Mutex::default(),
            setup_ended: Condvar::new(),
        });
        select_video(&source, shared.clone());
        watch_setup(&source, settings.packet_timeout, shared.clone());

        let listener = shared.clone();
        let pipeline = PipelineGuard::new(move |message| listener.on_message(message));
        pipeline.add(&source)?;
        RtpReceiver::install(&pipeline, &source, output);
        if let Err(error) = pipeline.play() {
            shared.output.end(error.into());
        }
        Ok(Self {
            shared,
            _pipeline: pipeline,
        })
    }
}

impl Drop for RtspSession {
    /// Lets a SETUP that is under way succeed or fail before the pipeline stops.
    fn drop(&mut self) {
        let shared = &self.shared;
        shared.output.end(DisconnectReason::Closed);
        let setup = lock(&shared.setup);
        let timeout = setup.unwrap_or_default();
        let waited = shared
            .setup_ended
            .wait_timeout_while(setup, timeout, |setup| setup.is_some());
        drop(waited);
    }
}

impl Shared {
    fn on_message(&self, message: &gst::Message) {
        match message.view() {
            MessageView::Error(error) => {
                let had_packets = self.output.last_packet().is_some();
                let reason = errors::explain(error, &lock(&self.unusable_tracks), had_packets);
                self.output.end(reason);
            }
            MessageView::Eos(_) => self.output.end(DisconnectReason::Closed),
            MessageView::Progress(progress) if ends_setup(progress) => {
                *lock(&self.setup) = None;
                self.setup_ended.notify_all();
            }
            _ => {}
        }
    }
}

fn configure(source: &gst::Element, settings: &RtspSettings) {
    source.set_property("location", settings.url.location());
    source.set_property("user-agent", concat!("sightd/", env!("CARGO_PKG_VERSION")));
    source.set_property("teardown-timeout", TEARDOWN_TIMEOUT.as_nanos() as u64);
    // Over UDP the video of an rtsps session would travel outside its TLS.
    if settings.transport == Transport::Udp && !settings.url.tls {
        source.set_property_from_str("protocols", "udp");
        source.set_property("latency", REORDER_MILLISECONDS);
        source.set_property("udp-buffer-size", UDP_BUFFER_BYTES);
        // Otherwise rtspsrc reconnects by itself, and hides a reboot until the packet timeout.
        source.set_property("udp-reconnect", false);
    } else {
        source.set_property_from_str("protocols", "tcp");
        source.set_property("latency", 0_u32);
    }
}

/// rtspsrc asks only about certificates that the system does not trust.
fn check_certificate(
    source: &gst::Element,
    expected: Option<Fingerprint>,
    output: Arc<SourceOutput>,
) {
    source.connect("accept-certificate", false, move |arguments| {
        let seen = argument::<glib::Object>(arguments, 2)
            .and_then(|certificate| certificate.property::<Option<glib::ByteArray>>("certificate"))
            .map(|der| Fingerprint::of(&der));
        let accepted = seen.is_some() && seen == expected;
        if !accepted && let Some(seen) = seen {
            output.end(DisconnectReason::Untrusted(seen));
        }
        Some(accepted.to_value())
    });
}

/// Sets up the first video track that can be decoded, and no other track.
fn select_video(source: &gst::Element, shared: Arc<Shared>) {
    let chosen = Arc::new(AtomicBool::new(false));
    let chosen_before = chosen.clone();
    // A redirect brings a second SDP.
    source.connect("on-sdp", false, move |_| {
        chosen_before.store(false, Ordering::Relaxed);
        None
    });
    source.connect("select-stream", false, move |arguments| {
        let caps = argument::<gst::Caps>(arguments, 2).unwrap_or_else(gst::Caps::new_empty);
        let usable = receiver::depayloader(&caps).is_some();
        let selected = usable && !chosen.swap(true, Ordering::Relaxed);
        let mut unusable_tracks = lock(&shared.unusable_tracks);
        if selected {
            unusable_tracks.clear();
        } else if !chosen.load(Ordering::Relaxed) {
            unusable_tracks.push(receiver::encoding(&caps).unwrap_or("unnamed").to_owned());
        }
        Some(selected.to_value())
    });
}

/// The setup starts with the SDP, since rtspsrc has streams from then on.
fn watch_setup(source: &gst::Element, packet_timeout: Duration, shared: Arc<Shared>) {
    // Just after sightd's own timeout, which gives the better cause.
    let timeout = packet_timeout + Duration::from_secs(1);
    source.connect("on-sdp", false, move |arguments| {
        let source = argument::<gst::Element>(arguments, 0)?;
        source.set_property("tcp-timeout", timeout.as_micros() as u64);
        *lock(&shared.setup) = Some(timeout + TEARDOWN_TIMEOUT);
        None
    });
}

fn ends_setup(progress: &gst::message::Progress) -> bool {
    use gst::ProgressType::{Canceled, Complete, Error};
    // `Progress::get` would leak a copy of the code and of the text.
    progress.structure().is_some_and(|fields| {
        matches!(fields.get("type"), Ok(Complete | Canceled | Error))
            && matches!(fields.get("code"), Ok("open"))
    })
}

//! One rtspsrc, which tries one transport: its settings, its packets, its keep-alives and its
//! teardown.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use gstreamer::{self as gst, MessageView, glib, prelude::*};
use gstreamer_sdp::SDPMessageRef;

use super::exchange::{Exchange, Failure};
use super::extension::{self, Listener, Message};
use super::signals::argument;
use crate::media::PipelineGuard;
use crate::source::connect::check_certificate;
use crate::source::disconnect::DisconnectReason;
use crate::source::output::SourceOutput;
use crate::source::rtp::RtpReceiver;
use crate::source::settings::{CameraSettings, Transport, USER_AGENT};
use crate::sync::lock;

/// How long to wait for a UDP packet that is out of order. Packets in order never wait.
const REORDER_TIME: Duration = Duration::from_millis(200);
/// Room for a keyframe that arrives in one burst. The kernel caps it at `net.core.rmem_max`.
const UDP_BUFFER_BYTES: i32 = 4 << 20;

/// rtspsrc frees its streams without a lock, after a TEARDOWN or a failed SETUP, and crashes if it
/// is stopped just then. So it gets time to finish either by itself. Its default for TEARDOWN is
/// 100 ms, which real cameras often take.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// With any name, rtspsrc repeats a request that was challenged. `gst_rtsp_connection_set_auth`
/// refuses this one, so rtspsrc adds no `Authorization` of its own.
const PLACEHOLDER_USER: &str = ":";

type OnFailure = Box<dyn FnOnce(Failure) + Send>;

/// Dropping it sends TEARDOWN, and can block for seconds.
pub(super) struct Attempt {
    shared: Arc<Shared>,
    _pipeline: PipelineGuard,
}

/// What rtspsrc's callbacks share.
struct Shared {
    output: Arc<SourceOutput>,
    transport: Transport,
    exchange: Mutex<Exchange>,
    receiving: Mutex<Option<Receiving>>,
    /// The first failure takes it.
    on_failure: Mutex<Option<OnFailure>>,
    /// How long a request may take from the SDP on.
    request_timeout: Duration,
    /// rtspsrc is setting its streams up, or freeing them because that failed.
    is_in_setup: Mutex<bool>,
    setup_ended: Condvar,
}

struct Receiving {
    receiver: RtpReceiver,
    keep_alive_interval: Duration,
    kept_alive: Instant,
    has_started_reports: bool,
}

impl Attempt {
    /// Connects in the background. `on_failure` runs on one of GStreamer's threads.
    pub fn start(
        settings: &CameraSettings,
        transport: Transport,
        output: Arc<SourceOutput>,
        on_failure: impl FnOnce(Failure) + Send + 'static,
    ) -> Result<Self, DisconnectReason> {
        let shared = Arc::new(Shared {
            output: output.clone(),
            transport,
            exchange: Mutex::new(Exchange::new(settings, transport)?),
            receiving: Mutex::default(),
            on_failure: Mutex::new(Some(Box::new(on_failure))),
            // Just after sightd's own timeout, which gives the better cause.
            request_timeout: settings.packet_timeout + Duration::from_secs(1),
            is_in_setup: Mutex::default(),
            setup_ended: Condvar::new(),
        });
        let source = extension::rtspsrc(shared.clone())?;
        configure(&source, settings, transport);
        let pinned = settings.tls_fingerprint;
        // rtspsrc asks only about certificates that the system does not trust.
        source.connect("accept-certificate", false, move |arguments| {
            let is_accepted =
                argument::<gio::TlsCertificate>(arguments, 2).is_some_and(|certificate| {
                    let checked = check_certificate(&certificate, pinned);
                    checked.map_err(|reason| output.end(reason)).is_ok()
                });
            Some(is_accepted.to_value())
        });
        let selector = shared.clone();
        source.connect("select-stream", false, move |arguments| {
            let video = lock(&selector.exchange)
                .selection
                .as_ref()
                .map(|video| video.index);
            Some((video == argument::<u32>(arguments, 1)).to_value())
        });
        take_packets(&source, shared.clone());

        let listener = shared.clone();
        let pipeline = PipelineGuard::new(move |message| listener.on_message(message));
        pipeline.add(&source)?;
        if let Err(error) = pipeline.play() {
            shared.output.end(error.into());
        }
        Ok(Self {
            shared,
            _pipeline: pipeline,
        })
    }
}

impl Drop for Attempt {
    /// Lets a SETUP that is under way succeed or fail before the pipeline stops.
    fn drop(&mut self) {
        let shared = &self.shared;
        lock(&shared.on_failure).take();
        let timeout = shared.request_timeout + TEARDOWN_TIMEOUT;
        let waited = shared.setup_ended.wait_timeout_while(
            lock(&shared.is_in_setup),
            timeout,
            |is_in_setup| *is_in_setup,
        );
        drop(waited);
    }
}

impl Listener for Shared {
    fn before_request(&self, request: &mut Message) {
        lock(&self.exchange).before_request(request);
    }

    fn after_response(&self, source: &gst::Element, response: &mut Message) {
        let repeats = lock(&self.exchange).after_response(response);
        let repeats = repeats.unwrap_or_else(|failure| {
            self.fail(failure);
            false
        });
        source.set_property("user-id", repeats.then_some(PLACEHOLDER_USER));
    }

    fn before_setup(&self, source: &gst::Element, sdp: &mut SDPMessageRef) {
        source.set_property("tcp-timeout", self.request_timeout.as_micros() as u64);
        *lock(&self.is_in_setup) = true;
        let noted = lock(&self.exchange).note_sdp(sdp);
        if let Err(reason) = noted {
            self.fail(Failure::Final(reason));
        }
    }
}

impl Shared {
    fn fail(&self, failure: Failure) {
        let on_failure = lock(&self.on_failure).take();
        if let Some(on_failure) = on_failure {
            on_failure(failure);
        }
    }

    fn on_message(&self, message: &gst::Message) {
        match message.view() {
            MessageView::Error(_) => {
                let exchange = lock(&self.exchange);
                let failure = match self.output.last_packet() {
                    None => exchange.failure(),
                    // Some cameras never answer one. If the connection has broken, EOS follows.
                    Some(_) if exchange.awaits_keep_alive() => return,
                    Some(_) => Failure::Final(DisconnectReason::Closed),
                };
                drop(exchange);
                self.fail(failure);
            }
            MessageView::Progress(progress) if ends_setup(progress) => {
                *lock(&self.is_in_setup) = false;
                self.setup_ended.notify_all();
            }
            _ => {}
        }
    }

    /// Handles what is about to enter rtpbin.
    fn on_data(
        &self,
        probe: &mut gst::PadProbeInfo,
        is_rtcp: bool,
        source: &glib::WeakRef<gst::Element>,
    ) -> gst::PadProbeReturn {
        let Some(buffer) = probe.buffer_mut() else {
            if probe
                .event()
                .is_some_and(|event| event.type_() == gst::EventType::Eos)
            {
                self.fail(Failure::Final(DisconnectReason::Closed));
            }
            return gst::PadProbeReturn::Ok;
        };
        let (now, mut receiving) = (Instant::now(), lock(&self.receiving));
        if receiving.is_none() {
            *receiving = self.start_receiving(now);
            // The answer to one of rtspsrc's own keep-alives could be taken for that to sightd's.
            if let Some(source) = source.upgrade() {
                source.set_property("do-rtsp-keep-alive", false);
            }
        }
        let Some(receiving) = receiving.as_mut() else {
            return gst::PadProbeReturn::Handled;
        };
        match buffer.map_readable() {
            Ok(bytes) if is_rtcp => receiving.receiver.receive_rtcp(&bytes, now),
            Ok(bytes) => receiving.receiver.receive_rtp(&bytes, now),
            Err(_) => {}
        }
        if now - receiving.kept_alive >= receiving.keep_alive_interval {
            receiving.kept_alive = now;
            self.send_keep_alive(source);
        }
        if is_rtcp || std::mem::replace(&mut receiving.has_started_reports, true) {
            return gst::PadProbeReturn::Handled;
        }
        // rtpbin sends receiver reports, which some cameras take as a sign of life, only after it has
        // had a buffer. One that is not RTP does that, and creates no jitter buffer.
        *buffer = gst::Buffer::from_slice([0_u8; 12]);
        gst::PadProbeReturn::Ok
    }

    fn start_receiving(&self, now: Instant) -> Option<Receiving> {
        let exchange = lock(&self.exchange);
        let track = exchange.selection.as_ref()?.track.clone();
        let max_wait = match self.transport {
            Transport::Tcp => Duration::ZERO,
            Transport::Udp => REORDER_TIME,
        };
        Some(Receiving {
            receiver: RtpReceiver::new(track, exchange.ssrc, max_wait, self.output.clone()),
            keep_alive_interval: exchange.session_timeout / 2,
            kept_alive: now,
            has_started_reports: false,
        })
    }

    /// rtspsrc's own keep-alives bypass the extension, so they would lack the credentials. Before
    /// 1.26.7 it also sends none over TCP.
    fn send_keep_alive(&self, source: &glib::WeakRef<gst::Element>) {
        let is_busy =
            lock(&self.exchange).awaits_keep_alive() || self.output.end_reason().is_some();
        if !is_busy && let Some(source) = source.upgrade() {
            source.emit_by_name::<bool>(
                "get-parameter",
                &[&"none", &None::<&str>, &gst::Promise::new()],
            );
        }
    }
}

fn configure(source: &gst::Element, settings: &CameraSettings, transport: Transport) {
    source.set_property("location", settings.url.location());
    source.set_property("user-agent", USER_AGENT);
    source.set_property("user-pw", "");
    source.set_property("teardown-timeout", TEARDOWN_TIMEOUT.as_nanos() as u64);
    source.set_property("do-retransmission", false);
    match transport {
        Transport::Tcp => source.set_property_from_str("protocols", "tcp"),
        Transport::Udp => {
            source.set_property_from_str("protocols", "udp");
            source.set_property("udp-buffer-size", UDP_BUFFER_BYTES);
            // Otherwise rtspsrc reconnects by itself, and hides a reboot until the packet timeout.
            source.set_property("udp-reconnect", false);
        }
    }
}

/// Takes the packets at the inputs of rtspsrc's rtpbin.
fn take_packets(source: &gst::Element, shared: Arc<Shared>) {
    let weak_source = source.downgrade();
    source.connect("new-manager", false, move |arguments| {
        let (shared, source) = (shared.clone(), weak_source.clone());
        argument::<gst::Element>(arguments, 1)?.connect_pad_added(move |_, pad| {
            if pad.direction() == gst::PadDirection::Sink {
                let is_rtcp = pad.name().starts_with("recv_rtcp");
                let (shared, source) = (shared.clone(), source.clone());
                let kinds = gst::PadProbeType::BUFFER | gst::PadProbeType::EVENT_DOWNSTREAM;
                pad.add_probe(kinds, move |_, probe| {
                    shared.on_data(probe, is_rtcp, &source)
                });
            }
        });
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

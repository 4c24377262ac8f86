//! The camera's end of a pipeline: the RTSP session, and the choice of its video track.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gstreamer::{self as gst, glib, prelude::*};

use super::channel::FrameChannel;
use super::pipeline::{PipelineContext, describe, element, extend, pad};
use super::{
    CameraUrl, DisconnectReason, Fingerprint, Transport, auth, backlog, decoder, loss_gate, tap,
};
use crate::secret::redact;

/// RTP encoding names, and the elements that unpack them.
const DEPAYLOADERS: [(&str, &str); 3] = [
    ("H264", "rtph264depay"),
    ("H265", "rtph265depay"),
    ("JPEG", "rtpjpegdepay"),
];

/// How long a UDP packet that is out of order is waited for. Packets in order never wait.
const REORDER_MILLISECONDS: u32 = 200;
/// Room for a keyframe that arrives in one burst. The kernel caps it at `net.core.rmem_max`.
const UDP_BUFFER_BYTES: i32 = 4 << 20;

/// rtspsrc frees its streams without a lock, after a TEARDOWN or a SETUP that fails, and crashes if
/// it is stopped just then. So it is left to finish either by itself. Its default for TEARDOWN is
/// 100 ms, which is a time that cameras do take.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn add_source(
    pipeline: &gst::Pipeline,
    url: &CameraUrl,
    job: &PipelineContext,
) -> Result<(), DisconnectReason> {
    let source = auth::rtspsrc(url, job)?;
    source.set_property("location", url.location());
    source.set_property("user-agent", concat!("sightd/", env!("CARGO_PKG_VERSION")));
    source.set_property("teardown-timeout", TEARDOWN_TIMEOUT.as_nanos() as u64);
    // Over UDP the video of an rtsps session would travel outside its TLS.
    if job.settings.transport == Transport::Udp && !url.tls {
        source.set_property_from_str("protocols", "udp");
        source.set_property("latency", REORDER_MILLISECONDS);
        source.set_property("udp-buffer-size", UDP_BUFFER_BYTES);
        // Otherwise rtspsrc reconnects by itself, and hides a reboot until the deadline.
        source.set_property("udp-reconnect", false);
    } else {
        source.set_property_from_str("protocols", "tcp");
        source.set_property("latency", 0_u32);
    }
    check_certificate(&source, job);
    select_video(&source, job.channel.clone());
    watch_setup(&source, job);
    watch_jitter_buffer(&source, job.channel.clone());
    pipeline.add(&source)?;

    let (pipeline, job) = (pipeline.downgrade(), job.clone());
    let linked = AtomicBool::new(false);
    source.connect_pad_added(move |_, output| {
        let Some(pipeline) = pipeline.upgrade() else {
            return;
        };
        let Some(depayloader) = output.current_caps().and_then(|caps| depayloader(&caps)) else {
            return;
        };
        if linked.swap(true, Ordering::Relaxed) {
            // The encoder restarted under a new SSRC, and the first pad will stay silent.
            job.channel.report(DisconnectReason::Closed);
        } else if let Err(end) = attach(&pipeline, output, depayloader, &job) {
            job.channel.report(end);
        }
    });
    Ok(())
}

/// rtspsrc asks only about certificates that the system does not trust.
fn check_certificate(source: &gst::Element, job: &PipelineContext) {
    let (expected, channel) = (job.settings.tls_fingerprint, job.channel.clone());
    source.connect("accept-certificate", false, move |arguments| {
        let seen = argument::<glib::Object>(arguments, 2)
            .and_then(|certificate| certificate.property::<Option<glib::ByteArray>>("certificate"))
            .map(|der| Fingerprint::of(&der));
        let accepted = seen.is_some() && seen == expected;
        if let Some(seen) = seen.filter(|_| !accepted) {
            channel.report(DisconnectReason::Untrusted(seen));
        }
        Some(accepted.to_value())
    });
}

/// Sets up the first video track that can be decoded, and no other track.
fn select_video(source: &gst::Element, channel: Arc<FrameChannel>) {
    let chosen = Arc::new(AtomicBool::new(false));
    let chosen_before = chosen.clone();
    // A redirect brings a second description.
    source.connect("on-sdp", false, move |_| {
        chosen_before.store(false, Ordering::Relaxed);
        None
    });
    source.connect("select-stream", false, move |arguments| {
        let caps = argument::<gst::Caps>(arguments, 2).unwrap_or_else(gst::Caps::new_empty);
        let usable = depayloader(&caps).is_some();
        let selected = usable && !chosen.swap(true, Ordering::Relaxed);
        let mut state = channel.state();
        if selected {
            state.run.unusable_tracks.clear();
        } else if !chosen.load(Ordering::Relaxed) {
            let name = encoding(&caps).unwrap_or("unnamed");
            state.run.unusable_tracks.push(name.to_owned());
        }
        Some(selected.to_value())
    });
}

/// rtspsrc has streams from the description on. [`note_progress`] sees the end of their setup.
fn watch_setup(source: &gst::Element, job: &PipelineContext) {
    // Just after sightd's own deadline, which gives the better cause.
    let timeout = job.settings.timeouts.packets + Duration::from_secs(1);
    let channel = job.channel.clone();
    source.connect("on-sdp", false, move |arguments| {
        let source = argument::<gst::Element>(arguments, 0)?;
        source.set_property("tcp-timeout", timeout.as_micros() as u64);
        channel.expect_setup(Some(timeout + TEARDOWN_TIMEOUT));
        None
    });
}

pub(super) fn note_progress(progress: &gst::message::Progress, channel: &FrameChannel) {
    use gst::ProgressType::{Canceled, Complete, Error};
    // `Progress::get` would leak a copy of the code and of the text.
    if let Some(fields) = progress.structure()
        && let Ok(Complete | Canceled | Error) = fields.get("type")
        && let Ok("open") = fields.get("code")
    {
        channel.expect_setup(None);
    }
}

fn encoding(caps: &gst::Caps) -> Option<&str> {
    caps.structure(0)?.get("encoding-name").ok()
}

fn depayloader(caps: &gst::Caps) -> Option<&'static str> {
    let encoding = encoding(caps)?;
    let known = DEPAYLOADERS.iter().find(|(name, _)| *name == encoding);
    known.map(|(_, factory)| *factory)
}

fn attach(
    pipeline: &gst::Pipeline,
    output: &gst::Pad,
    factory: &str,
    job: &PipelineContext,
) -> Result<(), DisconnectReason> {
    let depayloader = element(factory)?;
    extend(pipeline, output, std::slice::from_ref(&depayloader))?;
    let parsed = decoder::attach(pipeline, &pad(&depayloader, "src")?, job)?;
    loss_gate::install(output, &parsed, job.channel.clone(), job.mode);
    tap::install(&parsed, job);
    Ok(())
}

/// The jitter buffer is where packets wait, and it announces each RTCP sender report that fits.
fn watch_jitter_buffer(source: &gst::Element, channel: Arc<FrameChannel>) {
    source.connect("new-manager", false, move |arguments| {
        let channel = channel.clone();
        let manager = argument::<gst::Element>(arguments, 1)?;
        // Without rtpbin, rtspsrc falls back to a manager that has no jitter buffer.
        glib::subclass::SignalId::lookup("new-jitterbuffer", manager.type_())?;
        manager.connect("new-jitterbuffer", false, move |arguments| {
            let (channel, buffer) = (channel.clone(), argument::<gst::Element>(arguments, 1)?);
            // Holding the first packets back would release them as a burst that overflows the queue.
            buffer.set_property("faststart-min-packets", 2_u32);
            backlog::stamp_arrivals(&buffer, channel.clone());
            buffer.connect("handle-sync", false, move |arguments| {
                let sync = argument::<gst::Structure>(arguments, 1)?;
                let report = loss_gate::header_words(&*sync.get::<gst::Buffer>("sr-buffer").ok()?)?;
                channel.state().run.camera_clock.note_report(report);
                None
            });
            None
        });
        None
    });
}

pub(super) fn argument<'a, T: glib::value::FromValue<'a>>(
    values: &'a [glib::Value],
    at: usize,
) -> Option<T> {
    values.get(at)?.get().ok()
}

/// The code and the reason with which the camera refused a request.
fn status(error: &gst::message::Error) -> Option<(u32, String)> {
    if let Some(details) = error.details()
        && let Ok(code) = details.get("rtsp-status-code")
    {
        return Some((code, details.get("rtsp-status-reason").unwrap_or_default()));
    }
    // For SETUP, which is where a camera says that it has too many viewers, there is only text.
    let text = error.debug()?;
    let (code, reason) = text
        .lines()
        .last()?
        .strip_prefix("Error (")?
        .split_once("): ")?;
    Some((code.parse().ok()?, reason.to_owned()))
}

/// A camera's reason phrase may quote any part of the requested path, and so a password.
fn plain_words(reason: &str) -> String {
    let reason = redact(reason);
    let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    let words: Vec<_> = reason.split_whitespace().filter(is_plain).collect();
    words.join(" ")
}

pub(super) fn explain(error: &gst::message::Error, channel: &FrameChannel) -> DisconnectReason {
    let status = status(error);
    let state = channel.state();
    // Any trouble of the decoder's is about decoding, whatever its kind.
    let from_decoder = error
        .src()
        .is_some_and(|source| source.name() == decoder::NAME);
    let kind = error
        .error()
        .kind::<gst::ResourceError>()
        .filter(|_| !from_decoder);
    match (status, kind) {
        (Some((401 | 403, _)), _) | (_, Some(gst::ResourceError::NotAuthorized)) => {
            DisconnectReason::Unauthorized
        }
        (Some((code, reason)), _) => {
            DisconnectReason::Rejected(format!("{code} {}", plain_words(&reason)))
        }
        _ if !state.run.unusable_tracks.is_empty() => DisconnectReason::Unsupported(format!(
            "the camera offers {}, but no H.264, H.265 or MJPEG video",
            state.run.unusable_tracks.join(" and ")
        )),
        (_, Some(_)) if state.run.last_packet.is_some() => DisconnectReason::Closed,
        (_, Some(_)) => DisconnectReason::Unreachable(describe(error)),
        (_, None) => DisconnectReason::Decoding(describe(error)),
    }
}

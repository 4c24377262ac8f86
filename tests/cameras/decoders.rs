//! A decoder that fails, hangs, stops or moves, while the RTSP session stays.

use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::Duration;

use gstreamer::{self as gst, glib, prelude::*, subclass::prelude::*};
use sightd::internals::frame::Location;
use sightd::internals::ingest::{Connection, DisconnectReason, ReadMode, SourceSettings};
use sightd::internals::rtsp_server::ClipServer;

use crate::clips::{Clip, H264, PATTERN};
use crate::pinned::{self, open_pinned};
use crate::reading::{
    SHORT_TIMEOUT, file_settings, frames, in_own_process, open, rerun_in_own_process, settings,
};
use crate::support::proxy::{Action, Message, proxy};
use crate::support::{TIMEOUT, succeeds, wait_until};

/// A camera behind a proxy that relays one connection only, so a second session would get no video.
pub fn single_session(server: &ClipServer) -> SourceSettings {
    settings(&proxy(server.address().port(), "0", |_| Action::Pass))
}

glib::wrapper! {
    pub struct FailingDecoder(ObjectSubclass<FailingDecoderBin>) @extends gst::Bin, gst::Element, gst::Object;
}

/// An H.264 decoder that fails on its fourth frame.
#[derive(Default)]
pub struct FailingDecoderBin;

#[glib::object_subclass]
impl ObjectSubclass for FailingDecoderBin {
    const NAME: &'static str = "FailingDecoder";
    type Type = FailingDecoder;
    type ParentType = gst::Bin;
}

impl ObjectImpl for FailingDecoderBin {
    fn constructed(&self) {
        self.parent_constructed();
        wrap(
            self.obj().upcast_ref(),
            "avdec_h264 ! identity error-after=4",
        );
    }
}

/// Makes `bin` an element that does what `description` says.
pub fn wrap(bin: &gst::Bin, description: &str) {
    let inner = gst::parse::bin_from_description(description, true).unwrap();
    bin.add(&inner).unwrap();
    for pad in inner.pads() {
        bin.add_pad(&gst::GhostPad::with_target(&pad).unwrap())
            .unwrap();
    }
}

impl GstObjectImpl for FailingDecoderBin {}

impl ElementImpl for FailingDecoderBin {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: LazyLock<gst::subclass::ElementMetadata> = LazyLock::new(|| {
            gst::subclass::ElementMetadata::new("Failing", "Codec/Decoder/Video", "Fails", "sightd")
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            let pads = [
                ("sink", gst::PadDirection::Sink, "video/x-h264"),
                ("src", gst::PadDirection::Src, "video/x-raw"),
            ];
            pads.map(|(name, direction, media_type)| {
                let caps = gst::Caps::new_empty_simple(media_type);
                gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &caps).unwrap()
            })
        });
        &*TEMPLATES
    }
}

impl BinImpl for FailingDecoderBin {}

#[test]
fn a_decoder_that_fails_is_replaced_at_the_next_keyframe() {
    // The failing decoder outranks all others, for the whole process.
    if in_own_process().is_none() {
        assert!(succeeds(&mut rerun_in_own_process("")).contains("1 passed"));
        return;
    }
    let clip = Clip::plain();
    let server = clip.serve();
    let rank = gst::Rank::PRIMARY + 100;
    gst::Element::register(None, "failingdec", rank, FailingDecoder::static_type()).unwrap();
    let connection = open(&single_session(&server));
    let frames = frames(&connection, 7);
    let losses = connection.take_losses();
    assert!(losses.damaged >= 2 * 22, "{losses:?}");
    let times: Vec<_> = frames
        .iter()
        .map(|frame| (frame.time.as_secs_f64() * 25.0).round())
        .collect();
    assert_eq!(times, [0.0, 1.0, 2.0, 25.0, 26.0, 27.0, 50.0]);

    gst::ElementFactory::find("failingdec")
        .unwrap()
        .set_rank(gst::Rank::NONE);
    assert_eq!(clip.positions(&frames), [0, 1, 2, 0, 1, 2, 0]);
}

#[test]
fn a_decoder_moves_to_another_target_at_a_keyframe() {
    let clip = Clip::plain();
    let server = clip.serve();
    let connection = open_pinned(
        single_session(&server),
        pinned::target(|| Ok(())),
        ReadMode::Offline,
    );
    let before = frames(&connection, 2);
    assert!(matches!(before[1].frame.location(), Location::Pinned(_)));
    connection.start_decoder(None);
    let after = frames(&connection, 3);
    assert!(
        after
            .iter()
            .all(|each| matches!(each.frame.location(), Location::Pageable(_)))
    );
    assert_eq!(clip.positions(&after), [0, 1, 2]);
    assert!(after[0].time > before[1].time);
    assert_eq!(connection.take_losses().damaged, 0);
}

#[test]
fn a_live_cameras_new_decoder_waits_for_no_keyframe_and_repeats_no_frame() {
    let pattern = "-f lavfi -i testsrc2=size=96x64:rate=5:duration=120";
    let clip = Clip::encode("a.mp4", &format!("{pattern} {H264} -g 1000"));
    let server = clip.serve();
    let connection = Connection::open(&single_session(&server), None, ReadMode::Live);
    let mut received = frames(&connection, 2);
    connection.stop_decoder();
    // The keyframe becomes older than a backlog may be.
    let until = server.frames_sent() + 12;
    wait_until("frames to pass", || server.frames_sent() >= until);
    for _ in 0..2 {
        connection.start_decoder(None);
        received.extend(frames(&connection, 2));
    }
    let positions = clip.positions(&received);
    assert!(positions.is_sorted_by(|a, b| a < b), "{positions:?}");
    assert_eq!(connection.take_losses().damaged, 0);
}

#[test]
fn a_closed_connection_frees_its_decoder_before_it_waits_for_the_camera() {
    let server = Clip::plain().serve();
    let target = pinned::target(|| Ok(()));
    let allocator = Arc::downgrade(&target.pinned);
    let (sender, responses) = mpsc::channel();
    let url = proxy(server.address().port(), "0", move |message| {
        if matches!(message, Message::Response(_)) {
            let _ = sender.send(allocator.strong_count() == 0);
        }
        Action::Pass
    });
    let connection = open_pinned(settings(&url), target, ReadMode::Live);
    frames(&connection, 1);
    drop(connection);
    // The last response is to TEARDOWN.
    let is_freed = std::iter::from_fn(|| responses.recv_timeout(TIMEOUT).ok());
    assert_eq!(is_freed.last(), Some(true));
}

#[test]
fn a_stopped_decoder_frees_its_target_and_outlasts_the_picture_timeout() {
    let clip = Clip::plain();
    let server = clip.serve();
    let mut settings = single_session(&server);
    settings.timeouts.picture = SHORT_TIMEOUT;
    let (allocations, is_freed) = mpsc::channel();
    let target = pinned::target(move || Ok(allocations.send(())?));
    let connection = open_pinned(settings, target, ReadMode::Live);
    frames(&connection, 1);

    connection.stop_decoder();
    wait_until("the target to be freed", || {
        is_freed.try_iter().count();
        is_freed.try_recv() == Err(mpsc::TryRecvError::Disconnected)
    });
    let until = server.frames_sent() + 25 * (SHORT_TIMEOUT.as_secs() + 1);
    wait_until("the timeout to pass", || server.frames_sent() >= until);
    connection.start_decoder(None);
    clip.positions(&frames(&connection, 2));
}

#[test]
fn a_file_plays_on_after_its_decoder_was_stopped() {
    let clip = Clip::encode("a.mp4", &format!("{PATTERN} -frames:v 5 {H264}"));
    let connection = Connection::open(&file_settings(&clip), None, ReadMode::Live);
    let mut time = Duration::ZERO;
    for _ in 0..4 {
        connection.stop_decoder();
        connection.start_decoder(None);
        let frames = frames(&connection, 2);
        clip.positions(&frames);
        assert!(frames[1].time > time);
        time = frames[1].time;
    }
}

#[test]
fn a_decoder_that_hangs_ends_the_connection() {
    let server = Clip::plain().serve();
    let mut settings = settings(&server.url(0));
    settings.timeouts.picture = SHORT_TIMEOUT;
    let (_release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let hanging = pinned::target(move || Ok(released.lock().unwrap().recv()?));
    let end = open_pinned(settings, hanging, ReadMode::Live)
        .next_blocking()
        .err();
    assert!(
        matches!(end, Some(DisconnectReason::NoPicture { .. })),
        "{end:?}"
    );
}

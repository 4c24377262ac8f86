//! Cameras that fall silent, vanish, reboot or offer the wrong track.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use gstreamer as gst;
use gstreamer_rtsp_server::prelude::*;
use sightd::internals::geometry::Size;
use sightd::internals::ingest::{Connection, DisconnectReason, ReadMode, Transport};

use crate::clips::Clip;
use crate::quirks::assert_cause;
use crate::reading::{
    SHORT_TIMEOUT, end_of, first, frames, open, settings, until_end, with_short_timeouts,
};
use crate::support::camera::{Camera, H264, ball};
use crate::support::proxy::{Action, Message, proxy};
use crate::support::wait_until;

const AUDIO: &str = "audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay0";

#[test]
fn a_camera_that_keeps_its_session_but_stops_its_video_is_given_up() {
    let server = Clip::plain().serve();
    let url = proxy(server.address().port(), "0", |message| match message {
        Message::Rtp { picture: 10.., .. } => Action::Drop,
        _ => Action::Pass,
    });
    let (frames, end) = until_end(&open(&with_short_timeouts(&url)));
    assert_eq!(
        (frames.len(), end),
        (10, DisconnectReason::Silent(SHORT_TIMEOUT))
    );
}

#[test]
fn a_udp_camera_that_stops_its_video_is_given_up() {
    let description = format!("{} ! identity name=tap ! {H264}", ball(96, 64));
    let camera = Camera::launch_with(&description, |_, factory| {
        factory.connect_media_configure(|_, media| {
            let tap = media
                .element()
                .downcast::<gst::Bin>()
                .unwrap()
                .by_name("tap")
                .unwrap();
            let sent = AtomicU32::new(0);
            tap.static_pad("src")
                .unwrap()
                .add_probe(gst::PadProbeType::BUFFER, move |_, _| {
                    match sent.fetch_add(1, Ordering::Relaxed) {
                        ..45 => gst::PadProbeReturn::Ok,
                        _ => gst::PadProbeReturn::Handled,
                    }
                });
        });
    });
    let mut settings = with_short_timeouts(&camera.url());
    settings.transport = Transport::Udp;
    let (frames, end) = until_end(&open(&settings));
    assert!(!frames.is_empty());
    assert_eq!(end, DisconnectReason::Silent(SHORT_TIMEOUT));
}

#[test]
fn a_camera_that_never_answers_is_given_up() {
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rtsp://{}/", frozen.local_addr().unwrap());
    assert_eq!(
        end_of(&with_short_timeouts(&url)),
        DisconnectReason::Silent(SHORT_TIMEOUT)
    );
}

#[test]
fn a_reboot_ends_the_connection_and_the_next_one_works() {
    for transport in [Transport::Tcp, Transport::Udp] {
        let camera = Camera::start(160, 120);
        let (port, mut settings) = (camera.port(), with_short_timeouts(&camera.url()));
        settings.transport = transport;
        let connection = open(&settings);
        frames(&connection, 2);
        drop(camera);
        assert_eq!(
            until_end(&connection).1,
            DisconnectReason::Closed,
            "{transport:?}"
        );
        assert_eq!(end_of(&settings).reason(), "unreachable");

        let _camera = Camera::launch_with(&format!("{} ! {H264}", ball(96, 64)), |server, _| {
            server.set_service(&port.to_string());
        });
        assert_eq!(first(&settings).frame.size(), Size::new(96, 64));
    }
}

#[test]
fn a_dropped_session_is_noticed_at_once_and_retried_soon() {
    let server = Clip::plain().serve();
    let url = proxy(server.address().port(), "0", |message| match message {
        Message::Rtp { picture: 10.., .. } => Action::HangUp,
        _ => Action::Pass,
    });
    let end = end_of(&settings(&url));
    assert_eq!(end, DisconnectReason::Closed);
    assert!(end.backoff(0) < Duration::from_millis(500));
}

#[test]
fn a_wrong_path_is_named() {
    let camera = Camera::start(160, 120);
    let end = end_of(&settings(&camera.url().replace("video", "other")));
    assert_cause(&end, "rejected", "\"404 Not Found\"; check the path");
}

#[test]
fn video_is_found_behind_an_audio_track() {
    let video = H264.replace("pay0", "pay1");
    let camera = Camera::launch(&format!("{AUDIO} {} ! {video}", ball(160, 120)));
    assert_eq!(
        frames(&open(&settings(&camera.url())), 5)[4].frame.size(),
        Size::new(160, 120)
    );
}

#[test]
fn a_camera_without_usable_video_says_what_it_offers() {
    let camera = Camera::launch(&format!(
        "{AUDIO} {} ! avenc_mpeg4 ! rtpmp4vpay name=pay1",
        ball(160, 120)
    ));
    let end = end_of(&settings(&camera.url()));
    assert_eq!(end.reason(), "unsupported");
    assert!(end.to_string().contains("MP4V-ES"), "{end}");
}

#[test]
fn a_slow_reader_gets_the_newest_frames_and_the_rest_are_counted() {
    let server = Clip::plain().serve();
    let connection = Connection::open(&settings(&server.url(0)), None, ReadMode::Live);
    let mut overflowed = 0;
    wait_until("ten frames to be dropped", || {
        overflowed += connection.take_losses().overflowed;
        overflowed >= 10
    });
    assert!(connection.next_blocking().unwrap().time >= Duration::from_millis(300));
}

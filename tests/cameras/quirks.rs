//! RTSP cameras that depart from the standards, each in both codecs and over both transports.

use std::sync::Arc;
use std::thread;

use gstreamer::{self as gst, glib, prelude::*};
use gstreamer_app::{AppSink, AppSrc};
use gstreamer_rtsp_server::{gst_rtsp::RTSPProfile, prelude::*};
use sightd::internals::ingest::{DisconnectReason, SourceSettings, Transport};

use crate::mock::Request;
use crate::mock::login::{Guard, PASSWORD, with_password};
use crate::mock::rtsp::{MockCamera, Packet, SSRC, Script, packetize};
use crate::mock::video::{CODECS, Codec, Video};
use crate::reading::{end_of, first, frames, open, settings};
use crate::support::camera::{Camera, H264, ball};
use crate::support::wait_until;

/// Runs `test` for each codec and transport at once.
pub fn in_every_way(test: impl Fn(Codec, Transport) + Sync) {
    thread::scope(|scope| {
        for codec in CODECS {
            for transport in [Transport::Tcp, Transport::Udp] {
                let (test, name) = (&test, format!("{codec:?} over {transport:?}"));
                let thread = thread::Builder::new().name(name);
                thread
                    .spawn_scoped(scope, move || test(codec, transport))
                    .unwrap();
            }
        }
    });
}

pub fn over(transport: Transport, camera: &MockCamera) -> SourceSettings {
    SourceSettings {
        transport,
        ..with_password(settings(&camera.url), PASSWORD)
    }
}

fn camera_with(codec: Codec, quirk: impl FnOnce(&mut Script)) -> MockCamera {
    let mut script = Script::new(Video::plain(codec));
    quirk(&mut script);
    script.start()
}

fn assert_plays(quirk: impl Fn(&mut Script) + Sync) {
    in_every_way(|codec, transport| {
        let camera = camera_with(codec, &quirk);
        Video::plain(codec).assert_plays(&open(&over(transport, &camera)));
        assert_eq!(camera.granted("PLAY").len(), 1);
    });
}

fn end_with(quirk: impl FnOnce(&mut Script)) -> DisconnectReason {
    end_of(&over(Transport::Tcp, &camera_with(Codec::H264, quirk)))
}

#[track_caller]
pub fn assert_cause(end: &DisconnectReason, cause: &str, words: &str) {
    assert!(
        end.reason() == cause && end.to_string().contains(words),
        "{}: {end}",
        end.reason()
    );
}

fn for_each_packet(
    script: &mut Script,
    change: impl Fn(usize, &mut Packet) + Send + Sync + 'static,
) {
    script.on_packets =
        Box::new(move |frame, packets| packets.iter_mut().for_each(|packet| change(frame, packet)));
}

fn change_responses(script: &mut Script, from: &'static str, to: &'static str) {
    script.respond = Box::new(move |_, response| response.replace(from, to));
}

#[test]
fn markers_after_every_slice_or_after_none_do_not_split_pictures() {
    assert_plays(|script| {
        for_each_packet(script, |_, packet| packet.has_marker = packet.ends_unit)
    });
    assert_plays(|script| for_each_packet(script, |_, packet| packet.has_marker = false));
}

#[test]
fn packets_of_another_payload_type_are_skipped_however_they_are_numbered() {
    for has_own_count in [false, true] {
        assert_plays(|script| {
            script.on_packets = Box::new(move |frame, packets| {
                let private = Packet {
                    payload_type: 112,
                    has_marker: true,
                    sequence: has_own_count.then_some(frame as u16),
                    payload: vec![0x65; 40],
                    ..packets[0].clone()
                };
                packets.insert(frame % packets.len(), private);
            });
        });
    }
}

#[test]
fn a_wrong_sequence_number_in_rtp_info_is_ignored() {
    assert_plays(|script| {
        script.first_sequence = 50_000;
        change_responses(
            script,
            "Session: 5\r\n",
            "Session: 5\r\nRTP-Info: url=video;seq=60000;rtptime=7\r\n",
        );
    });
}

#[test]
fn leftovers_of_another_sender_are_skipped_whether_or_not_setup_names_the_right_one() {
    for announced in [";ssrc=00C0FFEE", "", ";ssrc=1"] {
        assert_plays(|script| {
            change_responses(script, ";ssrc=00C0FFEE", announced);
            let video = script.video.clone();
            script.on_packets = Box::new(move |frame, packets| {
                if frame == 0 {
                    let old = (5..12)
                        .flat_map(|at| packetize(video.codec, &video.frames[at], 3600 * at as u32));
                    let old = (300..).zip(old).map(|(number, packet)| Packet {
                        ssrc: 9,
                        sequence: Some(number),
                        ..packet
                    });
                    packets.splice(0..0, old);
                }
            });
        });
    }
}

#[test]
fn an_encoder_that_restarts_under_a_new_ssrc_is_followed() {
    in_every_way(|codec, transport| {
        let camera = camera_with(codec, |script| {
            for_each_packet(script, |frame, packet| {
                packet.ssrc = if frame < 25 { SSRC } else { 9 }
            });
        });
        Video::plain(codec).assert_plays(&open(&over(transport, &camera)));
    });
}

#[test]
fn swapped_udp_packets_are_put_in_order() {
    let camera = camera_with(Codec::H264, |script| {
        script.on_bytes = Box::new(|frame, packets| packets[usize::from(frame == 0)..].reverse());
    });
    Video::plain(Codec::H264).assert_plays(&open(&over(Transport::Udp, &camera)));
}

#[test]
fn a_track_without_a_control_url_is_set_up_at_the_sessions() {
    for (session, track) in [
        ("a=control:*\r\n", ""),
        ("a=control:*\r\n", "m=audio 0 RTP/AVP 8\r\n"),
        ("", "m=audio 0 RTP/AVP 8\r\n"),
        ("", "a=control:*\r\n"),
    ] {
        in_every_way(|codec, transport| {
            let camera = camera_with(codec, |script| {
                script.change_sdp("a=control:*\r\n", session);
                script.change_sdp("a=control:video\r\n", track);
            });
            first(&over(transport, &camera));
            assert_eq!(camera.granted("SETUP")[0].target, camera.url);
        });
    }
}

#[test]
fn a_multicast_address_in_the_sdp_does_not_rule_out_unicast() {
    let camera = camera_with(Codec::H264, |script| {
        script.change_sdp("0.0.0.0", "239.1.1.1/16")
    });
    first(&over(Transport::Tcp, &camera));
}

#[test]
fn the_packets_decide_the_codec() {
    assert_plays(|script| {
        let other = script.video.codec.either(Codec::H265, Codec::H264);
        script.sdp = Script::new(Video::plain(other)).sdp;
    });
    for name in ["JPEG", "MP4V-ES"] {
        let camera = camera_with(Codec::H265, |script| script.change_sdp("H265", name));
        Video::plain(Codec::H265).position(&first(&over(Transport::Tcp, &camera)));
    }
}

fn is_setup_over(request: &Request, transport: Transport) -> bool {
    request.method == "SETUP"
        && request.header("Transport").contains("/TCP") == (transport == Transport::Tcp)
}

#[test]
fn a_refused_transport_is_followed_by_the_other() {
    // The last is a camera that hangs up.
    for refusal in ["461 Unsupported Transport\r\n", "400 Bad Request\r\n", ""] {
        in_every_way(|codec, transport| {
            let camera = camera_with(codec, |script| {
                script.respond = Box::new(move |request, response| {
                    if is_setup_over(request, transport) {
                        refusal.into()
                    } else {
                        response
                    }
                });
            });
            assert_eq!(
                Video::plain(codec).position(&first(&over(transport, &camera))),
                0
            );
        });
    }
}

#[test]
fn udp_that_never_arrives_is_followed_by_tcp() {
    let sessions = Arc::new(std::sync::atomic::AtomicU32::new(0));
    let camera = camera_with(Codec::H264, |script| {
        script.on_bytes = Box::new(move |frame, packets| {
            let is_new = u32::from(frame == 0);
            if sessions.fetch_add(is_new, std::sync::atomic::Ordering::Relaxed) + is_new == 1 {
                packets.clear();
            }
        });
    });
    first(&over(Transport::Udp, &camera));
    assert!(is_setup_over(&camera.granted("SETUP")[1], Transport::Tcp));
}

#[test]
fn a_camera_that_refuses_both_transports_is_told_apart() {
    let end = end_with(|script| change_responses(script, "200 OK\r\nSession", "461 No\r\nSession"));
    assert_cause(&end, "rejected", "neither TCP nor unicast UDP");
}

fn guard(script: &mut Script, guard: impl Into<Arc<Guard>>) {
    let guard = guard.into();
    script.respond = Box::new(move |request, response| guard.refusal(request).unwrap_or(response));
}

#[test]
fn every_kind_of_digest_logs_in() {
    let guards: [fn() -> Guard; 5] = [
        || Guard::new(&["MD5"], true),
        || Guard::new(&["\"SHA-256\""], false),
        || Guard::new(&["SHA-256-sess"], true),
        || Guard::new(&["SHA-256", "MD5"], true),
        || Guard {
            changes_nonce: true,
            ..Guard::new(&["SHA-256"], true)
        },
    ];
    for make in guards {
        in_every_way(|codec, transport| {
            first(&over(
                transport,
                &camera_with(codec, |script| guard(script, make())),
            ));
        });
    }
}

#[test]
fn a_wrong_password_is_sent_twice_at_most_whatever_is_offered() {
    let logins = Arc::new(Guard::new(&["SHA-512-256", "SHA-256", "MD5"], true));
    let camera = camera_with(Codec::H264, |script| guard(script, logins.clone()));
    assert_eq!(
        end_of(&with_password(settings(&camera.url), "wrong")),
        DisconnectReason::Unauthorized
    );
    assert_eq!(logins.state.lock().unwrap().wrong_logins, 2);
}

#[test]
fn a_right_password_is_not_blamed_for_other_refusals() {
    let unknown = end_with(|script| guard(script, Guard::new(&["SM3"], true)));
    assert_cause(&unknown, "unsupported", "the password was not tried");
    for refusal in [
        "403 Forbidden\r\n",
        "401 Unauthorized\r\nWWW-Authenticate: Digest nonce=\"0\"\r\n",
    ] {
        let end = end_with(|script| {
            let logins = Guard::new(&["MD5"], true);
            script.respond = Box::new(move |request, response| match request.method.as_str() {
                "DESCRIBE" => refusal.into(),
                _ => logins.refusal(request).unwrap_or(response),
            });
        });
        assert_cause(&end, "rejected", "may view this stream");
    }
}

#[test]
fn keep_alives_have_the_credentials_and_cost_no_frame() {
    in_every_way(|codec, transport| {
        // One of the two cameras lacks GET_PARAMETER.
        let (listed, method) = codec.either(("GET_PARAMETER, ", "GET_PARAMETER"), ("", "OPTIONS"));
        let camera = camera_with(codec, |script| {
            let logins = Guard::new(&["SHA-256"], true);
            script.respond = Box::new(move |request, response| {
                let response = response
                    .replace("timeout=60", "timeout=1")
                    .replace("GET_PARAMETER, ", listed);
                logins.refusal(request).unwrap_or(response)
            });
        });
        let (connection, video) = (open(&over(transport, &camera)), Video::plain(codec));
        let mut expected = (0..25).cycle();
        wait_until("keep-alives, and over TCP a receiver report", || {
            for frame in frames(&connection, 5) {
                assert_eq!(Some(video.position(&frame)), expected.next());
            }
            let requests = camera.granted(method);
            let keep_alives = requests
                .iter()
                .filter(|request| request.header("Session") == "5");
            keep_alives.count() >= 3 && (transport == Transport::Udp || camera.reports() > 0)
        });
    });
}

/// Encrypts the camera's packets with libsrtp, and offers `suite` with a key that starts at `offered`.
fn encrypt(script: &mut Script, suite: &str, offered: u8) {
    let (cipher, bytes) = if suite.contains("256") {
        ("aes-256-icm", 46)
    } else {
        ("aes-128-icm", 30)
    };
    let key = |start: u8| Vec::from_iter(start..start + bytes);
    script.sdp += &format!(
        "a=crypto:1 {suite} inline:{}|2^31\r\n",
        glib::base64_encode(&key(offered))
    );
    gst::init().unwrap();
    let description = format!(
        "appsrc name=in caps=application/x-rtp ! e.rtp_sink_0 srtpenc name=e rtp-cipher={cipher} rtcp-cipher={cipher} \
         rtp-auth=hmac-sha1-{} e.rtp_src_0 ! appsink name=out sync=false",
        &suite[suite.len() - 2..]
    );
    let pipeline: gst::Pipeline = gst::parse::launch(&description)
        .unwrap()
        .downcast()
        .unwrap();
    pipeline
        .by_name("e")
        .unwrap()
        .set_property("key", gst::Buffer::from_slice(key(1)));
    pipeline.set_state(gst::State::Playing).unwrap();
    script.on_bytes = Box::new(move |_, packets| {
        let input: AppSrc = pipeline.by_name("in").unwrap().downcast().unwrap();
        let output: AppSink = pipeline.by_name("out").unwrap().downcast().unwrap();
        for packet in packets {
            input
                .push_buffer(gst::Buffer::from_slice(packet.clone()))
                .unwrap();
            *packet = output
                .pull_sample()
                .unwrap()
                .buffer()
                .unwrap()
                .map_readable()
                .unwrap()
                .to_vec();
        }
    });
}

#[test]
fn srtp_is_decrypted_with_the_key_in_the_sdp() {
    assert_plays(|script| encrypt(script, "AES_CM_128_HMAC_SHA1_80", 1));
    assert_plays(|script| {
        encrypt(script, "AES_256_CM_HMAC_SHA1_32", 1);
        script.change_sdp("RTP/AVP", "RTP/SAVP");
        script.respond = Box::new(|request, response| {
            let is_plain = request.header("Transport").starts_with("RTP/AVP");
            if is_plain {
                "461 Unsupported Transport\r\n".into()
            } else {
                response
            }
        });
    });
}

#[test]
fn srtp_is_decrypted_with_a_key_from_mikey() {
    let camera = Camera::launch_with(&format!("{} ! {H264}", ball(96, 64)), |_, factory| {
        factory.set_profiles(RTSPProfile::SAVP);
    });
    frames(&open(&settings(&camera.url())), 3);
}

#[test]
fn a_key_that_is_offered_and_not_used_does_no_harm() {
    let camera = camera_with(Codec::H265, |script| {
        script.sdp += &format!(
            "a=crypto:1 AES_CM_128_HMAC_SHA1_80 inline:{}\r\n",
            "A".repeat(40)
        );
    });
    Video::plain(Codec::H265).position(&first(&over(Transport::Tcp, &camera)));
}

#[test]
fn srtp_that_cannot_be_decrypted_is_named() {
    for (suite, key) in [("AES_CM_128_HMAC_SHA1_80", 2), ("F8_128_HMAC_SHA1_80", 1)] {
        assert_cause(
            &end_with(|script| encrypt(script, suite, key)),
            "unsupported",
            "SRTP",
        );
    }
}

#[test]
fn a_description_without_video_is_named() {
    let end = end_with(|script| script.sdp = "v=0\r\ns=-\r\nm=audio 0 RTP/AVP 8\r\n".into());
    assert_cause(&end, "unsupported", "no RTP video track");
}

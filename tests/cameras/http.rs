//! Cameras that send MJPEG or FLV over HTTP.

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use sightd::internals::geometry::Size;
use sightd::internals::ingest::{Auth, DisconnectReason};

use crate::clips::Clip;
use crate::mock::http::serve;
use crate::mock::login::{Guard, PASSWORD, with_password};
use crate::mock::rtsp::Script;
use crate::mock::video::{Codec, PATTERN, Video};
use crate::quirks::assert_cause;
use crate::reading::{
    SHORT_TIMEOUT, end_of, first, frames, open, settings, until_end, with_short_timeouts,
};
use crate::support::TIMEOUT;
use crate::support::tools::{NEW_KEY, openssl};

const MULTIPART: &str =
    "HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=b\r\n\r\n";

fn jpeg() -> &'static [u8] {
    static JPEG: LazyLock<Vec<u8>> = LazyLock::new(|| {
        Clip::encode("a.jpg", &format!("-f lavfi -i {PATTERN} -frames:v 1")).bytes()
    });
    &JPEG
}

fn part() -> Vec<u8> {
    [b"--b\r\nContent-Type: image/jpeg\r\n\r\n", jpeg(), b"\r\n"].concat()
}

fn mjpeg(output: &mut dyn Write) -> io::Result<()> {
    output.write_all(&[MULTIPART.as_bytes(), &part().repeat(3)].concat())
}

fn answering(bytes: Vec<u8>) -> String {
    serve(None, move |_, output| output.write_all(&bytes))
}

fn respond(output: &mut dyn Write, status_and_headers: &str) -> io::Result<()> {
    output.write_all(format!("HTTP/1.1 {status_and_headers}\r\n").as_bytes())
}

#[test]
fn mjpeg_is_read_however_it_is_framed_and_its_end_is_a_closed_stream() {
    let mut chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
    for chunk in part().repeat(3).chunks(333) {
        chunked.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    let wrong_part = [b"--other\nContent-Length: 5\n\n", jpeg()].concat();
    for bytes in [
        [MULTIPART.as_bytes(), &part().repeat(3)].concat(),
        [
            MULTIPART.replace("\r\n", "\n").as_bytes(),
            &wrong_part.repeat(3),
        ]
        .concat(),
        [&b"HTTP/1.0 200 OK\r\n\r\n"[..], &jpeg().repeat(3)].concat(),
        chunked,
    ] {
        let (frames, end) = until_end(&open(&settings(&answering(bytes))));
        assert_eq!((frames.len(), end), (3, DisconnectReason::Closed));
        assert_eq!(frames[2].frame.size(), Size::new(160, 120));
    }
}

#[test]
fn ffmpegs_flv_with_audio_and_b_frames_is_read_in_order() {
    let clip = Clip::encode(
        "a.flv",
        &format!("-f lavfi -i {PATTERN} -f lavfi -i sine=d=1 -c:v libx264 -bf 2 -c:a aac"),
    );
    let url = answering([b"HTTP/1.1 200 OK\r\n\r\n".to_vec(), clip.bytes()].concat());
    let frames = frames(&open(&settings(&url)), 20);
    assert_eq!(clip.positions(&frames), Vec::from_iter(0..20));
    assert!(frames[19].time.abs_diff(Duration::from_millis(760)) < Duration::from_millis(1));
}

/// H.265 whose parameter sets are only in the configuration record. `headers` start the data of
/// that record's tag and of a frame's.
fn flv_of_h265(video: &Video, headers: [&[u8]; 2]) -> Vec<u8> {
    let mut record = [headers[0], &[1; 21], &[3, 3]].concat();
    for set in &video.parameter_sets {
        record.extend(
            [
                &[set[0] >> 1, 0, 1][..],
                &(set.len() as u16).to_be_bytes(),
                set,
            ]
            .concat(),
        );
    }
    let frames = video.frames.iter().cycle().take(31).map(|units| {
        let units = units
            .iter()
            .filter(|unit| !video.codec.is_parameter_set(unit));
        let units = units.flat_map(|unit| [&(unit.len() as u32).to_be_bytes()[..], unit].concat());
        Vec::from_iter(headers[1].iter().copied().chain(units))
    });
    let mut bytes = b"HTTP/1.1 200 OK\r\n\r\nFLV\x01\x01\0\0\0\x09\0\0\0\0".to_vec();
    for (number, data) in (0_u32..).zip([record].into_iter().chain(frames)) {
        let (size, time) = (data.len() as u32, (number * 40).to_be_bytes());
        bytes.extend(
            [
                &[9],
                &size.to_be_bytes()[1..],
                &time[1..],
                &[0; 4],
                &data,
                &(size + 11).to_be_bytes(),
            ]
            .concat(),
        );
    }
    bytes
}

#[test]
fn flv_carries_h265_in_either_of_its_forms() {
    let video = Video::plain(Codec::H265);
    for headers in [
        [b"\x1c\0\0\0\0", b"\x2c\x01\0\0\0"],
        [b"\x90hvc1", b"\xa3hvc1"],
    ] {
        let url = answering(flv_of_h265(&video, headers.map(|header| &header[..])));
        video.assert_plays(&open(&settings(&url)));
    }
}

#[test]
fn digest_logs_in_and_a_wrong_password_is_sent_twice_at_most() {
    let guard = Arc::new(Guard::new(&["SHA-256"], true));
    let logins = guard.clone();
    let url = serve(None, move |request, output| match guard.refusal(request) {
        Some(refusal) => respond(output, &refusal),
        None => mjpeg(output),
    }) + "/vidéo?size=1#2";
    first(&with_password(settings(&url), PASSWORD));
    assert_eq!(end_of(&settings(&url)), DisconnectReason::NoCredentials);
    assert_eq!(
        end_of(&with_password(settings(&url), "wrong")),
        DisconnectReason::Unauthorized
    );
    assert_eq!(logins.state.lock().unwrap().wrong_logins, 2);
}

#[test]
fn basic_goes_only_where_the_settings_allow_it() {
    let (sent, logins) = mpsc::channel();
    let url = serve(None, move |request, output| {
        match request.header("Authorization") {
            _ if request.target == "/old" => respond(output, "301 Moved\r\nLocation: /new\r\n"),
            "" => respond(output, "401 Who\r\nWWW-Authenticate: Basic realm=\"a\"\r\n"),
            login => {
                sent.send(login.to_owned()).unwrap();
                mjpeg(output)
            }
        }
    });
    let redirect = format!("302 Found\r\nLocation: {url}\r\n");
    let elsewhere = serve(None, move |_, output| respond(output, &redirect));
    assert_cause(
        &end_of(&with_password(settings(&elsewhere), "a")),
        "basic_refused",
        "redirected",
    );
    let mut settings = with_password(settings(&format!("{url}/old")), "a");
    settings.auth = Auth::Digest;
    assert_eq!(end_of(&settings).reason(), "basic_refused");
    assert!(logins.try_recv().is_err());
    settings.auth = Auth::Auto;
    first(&settings);
    assert_eq!(logins.try_recv().unwrap(), "Basic dmlld2VyOmE=");
}

#[test]
fn https_needs_a_trusted_certificate_and_never_redirects_to_http() {
    let folder = tempfile::tempdir().unwrap();
    openssl(
        folder.path(),
        &format!("{NEW_KEY} -x509 -subj /CN=camera -keyout key -out cert"),
    );
    let printed = openssl(folder.path(), "x509 -in cert -noout -fingerprint -sha256");
    let fingerprint = printed.trim().split_once('=').unwrap().1.parse().unwrap();
    let plain = serve(None, |_, output| mjpeg(output));
    let redirect = format!("302 Found\r\nLocation: {plain}\r\n");
    let url = serve(
        Some(folder.path().into()),
        move |request, output| match request.target.as_str() {
            "/away" => respond(output, &redirect),
            _ => mjpeg(output),
        },
    );
    let pinned = |url: &str, fingerprint| {
        let mut settings = settings(url);
        settings.tls_fingerprint = fingerprint;
        settings
    };
    for wrong in [None, "00".repeat(32).parse().ok()] {
        assert_eq!(
            end_of(&pinned(&url, wrong)),
            DisconnectReason::Untrusted(fingerprint)
        );
    }
    first(&pinned(&url, Some(fingerprint)));
    assert_cause(
        &end_of(&pinned(&format!("{url}/away"), Some(fingerprint))),
        "rejected",
        "302",
    );
}

#[test]
fn a_camera_that_stalls_is_given_up_and_its_connection_closed() {
    let (closed, is_closed) = mpsc::channel();
    let url = serve(None, move |_, output| {
        mjpeg(output)?;
        while output.write_all(b"\r\n").is_ok() {
            std::thread::sleep(Duration::from_millis(100));
        }
        closed.send(()).map_err(io::Error::other)
    });
    let (frames, end) = until_end(&open(&with_short_timeouts(&url)));
    assert_eq!(
        (frames.len(), end),
        (3, DisconnectReason::Silent(SHORT_TIMEOUT))
    );
    is_closed.recv_timeout(TIMEOUT).unwrap();
}

#[test]
fn what_is_not_a_stream_is_named_without_the_path() {
    let ok = |headers: &str, body: &[u8]| {
        [format!("HTTP/1.1 200 OK\r\n{headers}\r\n").as_bytes(), body].concat()
    };
    let sorenson = Clip::encode("a.flv", &format!("-f lavfi -i {PATTERN} -frames:v 1")).bytes();
    for (bytes, cause, words) in [
        (ok("", b"<!doctype html>"), "unsupported", "a web page"),
        (ok("", b"#EXTM3U\n"), "unsupported", "HLS"),
        (ok("", jpeg()), "unsupported", "a single picture"),
        (
            ok("Content-Length: 9\r\n", jpeg()),
            "unsupported",
            "a single picture",
        ),
        (ok("", &sorenson), "unsupported", "set it to H.264"),
        (
            b"HTTP/1.1 404 No /a?key=canary\r\n\r\n".to_vec(),
            "rejected",
            "\"404 No\"; check the path",
        ),
        (
            b"HTTP/1.1 302 Found\r\nLocation: /a?key=canary\r\n\r\n".to_vec(),
            "rejected",
            "redirects",
        ),
        (
            b"RTSP/1.0 400 Bad Request\r\n\r\n".to_vec(),
            "unreachable",
            "does not answer in HTTP",
        ),
    ] {
        let settings = settings(&(answering(bytes) + "/a?key=canary"));
        let end = end_of(&settings);
        assert_cause(&end, cause, words);
        assert!(!format!("{settings:?} {end} {end:?}").contains("canary"));
    }
}

#[test]
fn a_wrong_port_or_scheme_is_named_in_both_protocols() {
    // A socket that is bound and does not listen refuses connections, and keeps its port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let talker = TcpListener::bind("127.0.0.1:0").unwrap();
    let (closed_address, address) = (closed.local_addr().unwrap(), talker.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in talker.incoming().flatten() {
            let _ = client.write_all(b"SSH-2.0-camera\r\n");
        }
    });
    for (scheme, words) in [
        ("rtsp", "answer in RTSP"),
        ("http", "answer in HTTP"),
        ("rtsps", "TLS handshake"),
        ("https", "TLS handshake"),
    ] {
        let refused = end_of(&settings(&format!("{scheme}://{closed_address}/")));
        assert_cause(&refused, "unreachable", "refused the connection");
        assert_cause(
            &end_of(&settings(&format!("{scheme}://{address}/"))),
            "unreachable",
            words,
        );
    }
    let rtsp = Script::new(Video::plain(Codec::H264)).start();
    assert_cause(
        &end_of(&settings(&rtsp.url.replace("rtsp:", "http:"))),
        "unreachable",
        "rtsp://",
    );
}

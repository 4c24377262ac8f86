//! Lost packets, late keyframes, missing parameter sets, and frames of every size and format.

use sightd::internals::frame::{Depth, Matrix, Range};
use sightd::internals::geometry::Size;
use sightd::internals::ingest::{ConnectionPhase, DisconnectReason, SourceSettings, Timeouts};

use crate::clips::{Clip, H264, H265};
use crate::reading::{
    SHORT_TIMEOUT, end_of, file_settings, first, frames, open, plane, read_file, settings,
};
use crate::support::camera::{self, Camera, ball};
use crate::support::proxy::{Action, Message, ends_frame, proxy};
use crate::support::short_or_long;

#[test]
fn no_picture_that_depends_on_a_lost_packet_is_delivered() {
    for codec in [H264, H265] {
        let clip = Clip::pattern(codec);
        let server = clip.serve();
        // The end of an ordinary frame, then the end of a keyframe.
        let url = proxy(server.address().port(), "0", |message| match message {
            Message::Rtp {
                picture: 5 | 25,
                bytes,
            } if ends_frame(bytes) => Action::Drop,
            _ => Action::Pass,
        });
        let connection = open(&settings(&url));
        assert_eq!(
            clip.positions(&frames(&connection, 8)),
            [0, 1, 2, 3, 4, 0, 1, 2]
        );
        let losses = connection.take_losses();
        assert_eq!(losses.packets, 2);
        assert!((40..=45).contains(&losses.damaged), "{losses:?}");
    }
}

#[test]
fn a_keyframe_is_awaited_for_longer_than_packets_are() {
    let seconds = short_or_long(5, 40);
    let clip = Clip::encode(
        "long.mp4",
        &format!(
            "-f lavfi -i testsrc2=size=160x120:rate=10:duration={seconds} -c:v libx264 -bf 0 -g 999 -sc_threshold 0"
        ),
    );
    let server = clip.serve();
    let mut settings = settings(&server.url(1));
    settings.timeouts.packets = short_or_long(SHORT_TIMEOUT, Timeouts::default().packets);
    assert_eq!(clip.positions(&frames(&open(&settings), 2)), [0, 1]);
}

#[test]
fn parameter_sets_may_be_only_in_the_description() {
    let encoder = camera::H264
        .replace(
            "! rtph264pay",
            "! video/x-h264,stream-format=avc ! rtph264pay",
        )
        .replace("config-interval=-1", "config-interval=0");
    let camera = Camera::launch(&format!("{} ! {encoder}", ball(160, 120)));
    let url = proxy(camera.port(), "video", blank_parameter_sets);
    assert_eq!(first(&settings(&url)).frame.size(), Size::new(160, 120));
}

/// Turns SPS and PPS into filler, which keeps the sequence numbers whole.
fn blank_parameter_sets(message: &mut Message) -> Action {
    const FILLER: u8 = 12;
    if let Message::Rtp { bytes, .. } = message
        && matches!(bytes[12] & 0x1f, 7 | 8)
    {
        bytes[12] = FILLER;
    }
    Action::Pass
}

#[test]
fn parameter_sets_in_the_stream_win_over_wrong_ones_in_the_description() {
    let clip = Clip::plain();
    let server = clip.serve();
    let of_another_size = "Z0LAHtkDxWhAAAADAEAAAAwDxYuS,aMuMsg==";
    for sets in [of_another_size, "Z0LAHg==,aA==", "!!!", ""] {
        let url = proxy(server.address().port(), "0", move |message| {
            if let Message::Response(text) = message {
                *text = text.replace(
                    "a=control",
                    &format!("a=fmtp:96 sprop-parameter-sets={sets}\r\na=control"),
                );
            }
            Action::Pass
        });
        assert_eq!(
            clip.positions(&frames(&open(&settings(&url)), 2)),
            [0, 1],
            "{sets}"
        );
    }
}

#[test]
fn missing_parameter_sets_are_named() {
    let server = Clip::plain().serve();
    let mut settings = settings(&proxy(server.address().port(), "0", blank_parameter_sets));
    settings.timeouts.picture = SHORT_TIMEOUT;
    let (waited, phase) = (SHORT_TIMEOUT, ConnectionPhase::WaitingForParameterSets);
    assert_eq!(
        end_of(&settings),
        DisconnectReason::NoPicture { waited, phase }
    );
}

/// Five frames of each size, in one stream.
pub fn changing_size(sizes: [Size; 2]) -> Clip {
    let parts = sizes.map(|size| {
        Clip::encode(
            "part.h264",
            &format!("-f lavfi -i testsrc2=size={size} -frames:v 5 {H264}"),
        )
        .bytes()
    });
    let joined = Clip::with_bytes("joined.h264", &parts.concat());
    Clip::encode(
        "joined.ts",
        &format!("-r 25 -i {} -c copy", joined.display()),
    )
}

#[test]
fn the_size_may_change_in_mid_stream() {
    let sizes = [Size::new(160, 120), Size::new(854, 480)];
    let clip = changing_size(sizes);
    let server = clip.serve();
    let frames = frames(&open(&settings(&server.url(0))), 12);
    assert_eq!(
        clip.positions(&frames),
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1]
    );
    assert_eq!([4, 5].map(|at| frames[at].frame.size()), sizes);
}

#[test]
fn samples_are_ffmpegs_whatever_the_size_depth_and_subsampling() {
    use {Matrix::*, Range::*};
    let ten_bits = Depth::Word { bits: 10 };
    for (size, codec, pixels, tags, described) in [
        (
            "854x480",
            H264,
            "yuv420p",
            "",
            (Depth::Byte, Bt601, Limited),
        ),
        (
            "1920x1080",
            H264,
            "yuv420p",
            "",
            (Depth::Byte, Bt709, Limited),
        ),
        ("160x120", H264, "yuvj420p", "", (Depth::Byte, Bt601, Full)),
        (
            "160x120",
            H264,
            "yuv422p",
            "-colorspace bt709",
            (Depth::Byte, Bt709, Limited),
        ),
        (
            "162x122",
            H265,
            "yuv420p10le",
            "-colorspace bt2020nc",
            (ten_bits, Bt2020, Limited),
        ),
    ] {
        let clip = Clip::encode(
            "shape.mp4",
            &format!(
                "-f lavfi -i testsrc2=size={size} -frames:v 2 {codec} -pix_fmt {pixels} {tags}"
            ),
        );
        let server = clip.serve();
        let expected = clip.first_frame_by_ffmpeg(pixels);
        for settings in [settings(&server.url(0)), file_settings(&clip)] {
            let frame = first(&settings).frame;
            let format = frame.format();
            let case = format!("{size} {pixels} from {}", settings.source);
            assert_eq!(
                (format.depth, format.matrix, format.range),
                described,
                "{case}"
            );
            assert!(
                [0, 1, 2].map(|at| plane(&frame, at)).concat() == expected,
                "{case}"
            );
        }
    }
}

#[test]
fn mjpeg_is_full_range_unless_the_settings_say_otherwise() {
    let camera = Camera::launch(&format!(
        "{} ! jpegenc ! rtpjpegpay name=pay0",
        ball(160, 120)
    ));
    let colours = |settings: &SourceSettings| {
        let format = *first(settings).frame.format();
        (format.size, format.matrix, format.range)
    };
    let (mut settings, size) = (settings(&camera.url()), Size::new(160, 120));
    assert_eq!(colours(&settings), (size, Matrix::Bt601, Range::Full));
    (settings.matrix, settings.range) = (Some(Matrix::Bt709), Some(Range::Limited));
    assert_eq!(colours(&settings), (size, Matrix::Bt709, Range::Limited));
}

#[test]
fn other_pixel_formats_are_converted() {
    for (codec, luma) in [
        ("png -pix_fmt rgb24", 235),
        ("rawvideo -pix_fmt yuyv422", 235),
        ("ffv1 -pix_fmt gray", 255),
    ] {
        let clip = Clip::encode(
            "white.mov",
            &format!("-f lavfi -i color=white:size=64x48 -frames:v 1 -f avi -c:v {codec}"),
        );
        let (frames, end) = read_file(&clip);
        assert_eq!(end, DisconnectReason::Finished, "{codec}");
        let frame = &frames[0].frame;
        let white = if frame.format().range == Range::Full {
            255
        } else {
            luma
        };
        assert!(
            plane(frame, 0)
                .iter()
                .all(|sample| sample.abs_diff(white) <= 1),
            "{codec}"
        );
    }
}

#[test]
fn a_picture_past_the_limit_is_refused_by_its_size() {
    let clip = Clip::encode(
        "wide.mp4",
        &format!("-f lavfi -i color=size=8208x16 -frames:v 2 {H264}"),
    );
    let server = clip.serve();
    for settings in [settings(&server.url(0)), file_settings(&clip)] {
        let end = end_of(&settings);
        assert!(
            matches!(&end, DisconnectReason::Unsupported(why) if why.contains("8208x16")),
            "{end}"
        );
    }
}

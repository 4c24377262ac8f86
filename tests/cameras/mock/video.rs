//! Video as NAL units, with the pictures that FFmpeg decodes from it.

use std::sync::{Arc, LazyLock};

use sightd::internals::ingest::{Connection, DecodedFrame};

use crate::clips::Clip;
use crate::reading::{frames, plane};

const LUMA_BYTES: usize = 160 * 120;
pub const PATTERN: &str = "testsrc2=size=160x120:rate=25:duration=1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    H264,
    H265,
}

pub const CODECS: [Codec; 2] = [Codec::H264, Codec::H265];

impl Codec {
    pub fn either<T>(self, h264: T, h265: T) -> T {
        if self == Self::H264 { h264 } else { h265 }
    }

    pub fn unit_type(self, unit: &[u8]) -> u8 {
        self.either(unit[0] & 0x1f, unit[0] >> 1)
    }

    pub fn is_parameter_set(self, unit: &[u8]) -> bool {
        self.either(7..=8, 32..=34).contains(&self.unit_type(unit))
    }

    pub fn is_sei(self, unit: &[u8]) -> bool {
        self.unit_type(unit) == self.either(6, 39)
    }
}

#[derive(Clone)]
pub struct Video {
    pub codec: Codec,
    /// The NAL units of each frame.
    pub frames: Vec<Vec<Vec<u8>>>,
    pub parameter_sets: Vec<Vec<u8>>,
    pub lumas: Vec<Vec<u8>>,
}

impl Video {
    /// One GOP of 25 frames, each in two slices.
    pub fn plain(codec: Codec) -> Arc<Self> {
        static VIDEOS: LazyLock<[Arc<Video>; 2]> = LazyLock::new(|| {
            CODECS.map(|codec| Video::encode(codec, PATTERN, "keyint=25:slices=2").into())
        });
        VIDEOS[codec as usize].clone()
    }

    /// `graph` draws 160x120 pictures, and `options` are x264's or x265's.
    pub fn encode(codec: Codec, graph: &str, options: &str) -> Self {
        let (encoder, name) = codec.either(("x264", "a.h264"), ("x265", "a.hevc"));
        let own = codec.either("threads=1", "log-level=0:info=0:ctu=16:pools=1");
        let clip = Clip::encode(
            name,
            &format!(
                "-f lavfi -i {graph} -pix_fmt yuv420p -c:v lib{encoder} -preset veryfast \
                 -{encoder}-params aud=1:bframes=0:scenecut=0:repeat-headers=1:{own}:{options}"
            ),
        );
        let (bytes, mut frames) = (clip.bytes(), Vec::<Vec<_>>::new());
        let starts =
            Vec::from_iter(memchr::memmem::find_iter(&bytes, &[0, 0, 1]).chain([bytes.len()]));
        for pair in starts.windows(2) {
            let unit = &bytes[pair[0] + 3..pair[1]];
            let unit = unit.strip_suffix(&[0]).unwrap_or(unit);
            if codec.unit_type(unit) == codec.either(9, 35) {
                frames.push(Vec::new());
            } else if let Some(frame) = frames.last_mut() {
                frame.push(unit.to_vec());
            }
        }
        let decoded = Clip::encode("a.yuv", &format!("-i {}", clip.display())).bytes();
        let sets = frames[0].iter().filter(|unit| codec.is_parameter_set(unit));
        Self {
            codec,
            parameter_sets: sets.cloned().collect(),
            frames,
            lumas: decoded
                .chunks(LUMA_BYTES * 3 / 2)
                .map(|picture| picture[..LUMA_BYTES].to_vec())
                .collect(),
        }
    }

    /// The index of the picture that `frame` equals.
    #[track_caller]
    pub fn position(&self, frame: &DecodedFrame) -> usize {
        let luma = plane(&frame.frame, 0);
        self.lumas
            .iter()
            .position(|own| *own == luma)
            .expect("an undamaged frame")
    }

    /// Checks that more than a GOP arrives, exact, in order, and with nothing missing.
    #[track_caller]
    pub fn assert_plays(&self, connection: &Connection) {
        let positions = Vec::from_iter(
            frames(connection, 30)
                .iter()
                .map(|frame| self.position(frame)),
        );
        let expected = Vec::from_iter((0..self.lumas.len()).cycle().take(30));
        assert_eq!(positions, expected);
        assert_eq!(connection.take_losses().packets, 0);
    }
}

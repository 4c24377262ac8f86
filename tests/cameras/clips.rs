//! Small videos, encoded by FFmpeg when a test needs them.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use sightd::internals::ingest::DecodedFrame;
use sightd::internals::rtsp_server::ClipServer;
use tempfile::TempDir;

use crate::reading::{plane, read_file};
use crate::support::tools::ffmpeg;

/// One second in which no two frames are alike.
pub const PATTERN: &str = "-f lavfi -i testsrc2=size=160x120:rate=25:duration=1";
pub const H264: &str = "-c:v libx264 -threads 1 -g 25 -bf 0 -sc_threshold 0";
pub const H265: &str =
    "-c:v libx265 -preset ultrafast -x265-params keyint=25:bframes=0:pools=none:log-level=0";

pub struct Clip {
    path: PathBuf,
    _folder: TempDir,
}

impl Deref for Clip {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Clip {
    pub fn with_bytes(name: impl AsRef<Path>, bytes: &[u8]) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        Self {
            path,
            _folder: folder,
        }
    }

    pub fn encode(name: &str, arguments: &str) -> Self {
        let clip = Self::with_bytes(name, b"");
        ffmpeg(&clip, arguments.split_whitespace());
        clip
    }

    /// [`PATTERN`] as an MP4.
    pub fn pattern(codec: &str) -> Self {
        Self::encode("pattern.mp4", &format!("{PATTERN} {codec}"))
    }

    pub fn plain() -> Self {
        Self::pattern(H264)
    }

    /// This MP4, marked to be shown turned by a right angle.
    pub fn turned(&self) -> Self {
        /// From the name of a track's header to its matrix.
        const TO_MATRIX: usize = 44;
        let mut bytes = self.bytes();
        let at = bytes.windows(4).rposition(|name| name == b"tkhd").unwrap() + TO_MATRIX;
        let matrix = [0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes);
        bytes[at..at + 20].copy_from_slice(matrix.as_flattened());
        Self::with_bytes("turned.mp4", &bytes)
    }

    pub fn bytes(&self) -> Vec<u8> {
        std::fs::read(&self.path).unwrap()
    }

    /// The first frame as FFmpeg decodes it, in a planar `pixel_format`.
    pub fn first_frame_by_ffmpeg(&self, pixel_format: &str) -> Vec<u8> {
        let arguments = format!("-i {} -frames:v 1 -pix_fmt {pixel_format}", self.display());
        Self::encode("frame.yuv", &arguments).bytes()
    }

    pub fn serve(&self) -> ClipServer {
        ClipServer::start(self).unwrap()
    }

    /// The index in this clip of each of `frames`. Panics if one is not an exact match.
    pub fn positions(&self, frames: &[DecodedFrame]) -> Vec<usize> {
        let luma = |decoded: &DecodedFrame| plane(&decoded.frame, 0);
        let own: Vec<_> = read_file(self).0.iter().map(luma).collect();
        let position = |luma| {
            own.iter()
                .position(|own| *own == luma)
                .expect("an undamaged frame")
        };
        frames.iter().map(luma).map(position).collect()
    }
}

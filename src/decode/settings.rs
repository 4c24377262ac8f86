//! How a stream is decoded.

use serde::{Deserialize, Serialize};

use crate::frame::{Matrix, Range};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decode {
    /// NVDEC, unless it is missing or refuses the stream.
    #[default]
    Auto,
    Nvdec,
    Software,
}

/// The kind of decoder that a stream has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    Nvdec,
    Software,
}

impl Decoder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvdec => "nvdec",
            Self::Software => "software",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// The oldest frame is dropped when the reader is slow. A file plays at its own rate, and loops.
    Live,
    /// The decoder waits for the reader, and a file ends.
    Offline,
}

#[derive(Clone, Copy, Debug)]
pub struct DecodeSettings {
    pub decode: Decode,
    pub mode: ReadMode,
    pub is_camera: bool,
    /// This and `matrix` override what the stream states about its colours.
    pub range: Option<Range>,
    pub matrix: Option<Matrix>,
}

impl DecodeSettings {
    /// Whether frames keep arriving however slow the decoder is. Otherwise the source waits.
    pub(super) fn can_fall_behind(&self) -> bool {
        self.is_camera && self.mode == ReadMode::Live
    }
}

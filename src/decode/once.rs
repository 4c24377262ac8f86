//! Decodes a run of encoded frames in software, apart from any stream's decoder.

use std::ops::ControlFlow;
use std::time::Duration;

use super::decoder::DecoderPipeline;
use super::select;
use super::settings::{Decode, DecodeSettings, ReadMode};
use crate::frame::{Frame, Matrix, Range};
use crate::source::{DisconnectReason, EncodedFrame};

/// What a stream's config says about its colours, which overrides what the video states.
#[derive(Clone, Copy, Debug, Default)]
pub struct ColourOverrides {
    pub range: Option<Range>,
    pub matrix: Option<Matrix>,
}

/// Calls `on_frame` with each decoded frame and its PTS, in presentation order and in host memory,
/// until that breaks. `frames` must start with a keyframe. Blocks.
pub fn decode_once<T>(
    frames: &[EncodedFrame],
    colours: ColourOverrides,
    mut on_frame: impl FnMut(Frame, Option<Duration>) -> ControlFlow<T>,
) -> Result<ControlFlow<T>, DisconnectReason> {
    let Some(keyframe) = frames.first() else {
        return Ok(ControlFlow::Continue(()));
    };
    let settings = DecodeSettings {
        decode: Decode::Software,
        // A live decoder has few threads.
        mode: ReadMode::Live,
        is_camera: false,
        range: colours.range,
        matrix: colours.matrix,
    };
    let selection = select::decoder(&keyframe.format, &settings, None)?;
    let mut decoder = DecoderPipeline::start(selection, settings, None)?;
    for frame in frames.iter().map(Some).chain([None]) {
        match frame {
            Some(frame) => decoder.push(frame)?,
            None => decoder.finish()?,
        }
        while let Some((decoded, pts)) = decoder.pull()? {
            if let ControlFlow::Break(value) = on_frame(decoded, pts) {
                return Ok(ControlFlow::Break(value));
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

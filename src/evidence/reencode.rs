//! Makes the clip of a stream that has privacy masks: decodes it, blanks the masks, and encodes it
//! again, all in software.

use std::fs::File;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::mp4::{self, MIN_INTERVAL};
use super::privacy::Rendering;
use crate::annotate::PictureWriter;
use crate::decode::decode_once;
use crate::media::{DEFAULT_FRAME_INTERVAL, Mp4Encoder};
use crate::source::EncodedFrame;

const ENCODER_THREADS: u32 = 2;

/// Returns an MP4 file in memory. `frames` are in decoding order, and start with a keyframe. Blocks.
pub(super) fn masked_clip(frames: &[EncodedFrame], rendering: &Rendering) -> Result<File> {
    let keyframe = frames.first().context(mp4::NO_KEYFRAME)?.info;
    let (start, mut incomplete) = (keyframe.pts, keyframe.recovery_frames);
    let (file, spool) = (mp4::memory_file()?, mp4::memory_file()?);
    let muxer = mp4::muxer("mp4mux", &spool)?;
    let encoder = Mp4Encoder::new(file.try_clone()?, muxer, ENCODER_THREADS)?;
    let mut writer = PictureWriter::new(encoder, rendering.picture.clone());
    let mut first_pts: Option<Duration> = None;
    let mut previous: Option<Duration> = None;
    let decoded = decode_once(frames, rendering.colours, |frame, pts| {
        // Until an intra refresh is complete, parts of the scene may be outside their masks.
        if incomplete > 0 {
            incomplete -= 1;
            return ControlFlow::Continue(());
        }
        let time = match pts.zip(start) {
            // A frame that is shown before the first keyframe refers to the previous GOP.
            Some((pts, start)) if pts < start => return ControlFlow::Continue(()),
            Some((pts, _)) => {
                let since_first = pts.saturating_sub(*first_pts.get_or_insert(pts));
                previous.map(|before| since_first.max(before + MIN_INTERVAL))
            }
            None => previous.map(|before| before + DEFAULT_FRAME_INTERVAL),
        };
        match writer.write(&frame, *previous.insert(time.unwrap_or_default()), &[]) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => ControlFlow::Break(error),
        }
    })?;
    if let ControlFlow::Break(error) = decoded {
        return Err(error);
    }
    ensure!(previous.is_some(), "none of its frames could be decoded");
    writer.finish()?;
    Ok(file)
}

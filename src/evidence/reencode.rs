//! Makes the clip of a stream that has privacy masks: decodes it, blanks the masks, and encodes it
//! again, all in software.

use std::fs::File;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::decodable::unbroken_parts;
use super::mp4::{self, MIN_INTERVAL};
use super::privacy::Rendering;
use crate::annotate::PictureWriter;
use crate::decode::{ColourOverrides, decode_once};
use crate::frame::Frame;
use crate::media::{DEFAULT_FRAME_INTERVAL, Mp4Encoder};
use crate::source::EncodedFrame;

const ENCODER_THREADS: u32 = 2;

/// Returns an MP4 file in memory. `frames` are in decoding order, and start with a keyframe. Blocks.
pub(super) fn masked_clip(frames: &[EncodedFrame], rendering: &Rendering) -> Result<File> {
    ensure!(!frames.is_empty(), mp4::NO_KEYFRAME);
    let (file, spool) = (mp4::memory_file()?, mp4::memory_file()?);
    let muxer = mp4::muxer("mp4mux", &spool)?;
    let encoder = Mp4Encoder::new(file.try_clone()?, muxer, ENCODER_THREADS)?;
    let mut writer = PictureWriter::new(encoder, rendering.picture.clone());
    let mut first_pts: Option<Duration> = None;
    let mut previous: Option<Duration> = None;
    for part in unbroken_parts(frames) {
        decode_whole_frames(part, rendering.colours, |frame, pts| {
            let time = match pts {
                Some(pts) => {
                    let since_first = pts.saturating_sub(*first_pts.get_or_insert(pts));
                    previous.map(|before| since_first.max(before + MIN_INTERVAL))
                }
                None => previous.map(|before| before + DEFAULT_FRAME_INTERVAL),
            };
            writer.write(&frame, *previous.insert(time.unwrap_or_default()), &[])
        })?;
    }
    ensure!(previous.is_some(), "none of its frames could be decoded");
    writer.finish()?;
    Ok(file)
}

/// Calls `on_frame` with each frame of an unbroken `part` that needs nothing from before it.
fn decode_whole_frames(
    part: &[EncodedFrame],
    colours: ColourOverrides,
    mut on_frame: impl FnMut(Frame, Option<Duration>) -> Result<()>,
) -> Result<()> {
    let (start, mut incomplete) = (part[0].info.pts, part[0].info.recovery_frames);
    let decoded = decode_once(part, colours, |frame, pts| {
        // Until an intra refresh is complete, parts of the scene may be outside their masks.
        if incomplete > 0 {
            incomplete -= 1;
            return ControlFlow::Continue(());
        }
        // A frame that is shown before the keyframe refers to the previous GOP.
        if pts.is_some() && pts < start {
            return ControlFlow::Continue(());
        }
        match on_frame(frame, start.and(pts)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => ControlFlow::Break(error),
        }
    })?;
    decoded.break_value().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;
    use std::time::Instant;

    use super::*;
    use crate::annotate::Annotator;
    use crate::evidence::privacy::PictureHistory;
    use crate::frame::PictureSettings;
    use crate::geometry::Size;
    use crate::media::location_of;
    use crate::source::{FileSource, Loss, Overrun, Read, SourceOutput};

    fn frames_of(path: impl AsRef<Path>) -> Vec<EncodedFrame> {
        let output = Arc::new(SourceOutput::default());
        let mut reader = output.ring().reader(Overrun::Wait);
        let _source = FileSource::start(path.as_ref(), output).unwrap();
        let mut frames = Vec::new();
        while let Read::Frame(frame) = reader.read(Duration::from_secs(60)) {
            frames.push(frame);
        }
        frames
    }

    #[test]
    fn the_incomplete_frames_of_an_intra_refresh_are_left_out_after_each_loss() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("grey.mp4");
        let mut video = Annotator::create(&path, PictureSettings::default()).unwrap();
        let grey = Frame::from_grey(Size::new(64, 64), vec![100; 64 * 64]).unwrap();
        for number in 0..10 {
            let time = DEFAULT_FRAME_INTERVAL * number;
            video.write(&grey, time, &[]).unwrap();
        }
        video.finish().unwrap();
        let mut gop = frames_of(&path);
        gop[0].info.recovery_frames = 3;
        gop[0].info.loss = Loss::Before;

        let rendering = PictureHistory::default().rendering(Instant::now());
        let clip = masked_clip(&[gop.clone(), gop].concat(), &rendering).unwrap();
        assert_eq!(frames_of(location_of(&clip)).len(), 2 * 7);
    }
}

//! Remuxes a camera's encoded frames into an MP4 file, without decoding or encoding them.

use std::fs::File;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use gstreamer::{self as gst, prelude::*};

use super::track_header;
use crate::frame::Orientation;
use crate::media::{
    self, DEFAULT_FRAME_INTERVAL, InputPad, PipelineGuard, describe, element, location_of,
};
use crate::source::EncodedFrame;

const MUX_TIMEOUT: Duration = Duration::from_secs(120);
/// Times that are closer than this may become equal in the file.
pub(super) const MIN_INTERVAL: Duration = Duration::from_millis(1);
pub(super) const NO_KEYFRAME: &str = "no keyframe came in time";

/// `frames` are in decoding order, have one format, and start with a keyframe. The file
/// tells players to turn them by `orientation`. Blocks.
pub(super) fn write(frames: &[EncodedFrame], orientation: Orientation, file: &File) -> Result<()> {
    let keyframe = frames.first().context(NO_KEYFRAME)?;
    let spool = memory_file()?;
    let (sender, outcome) = mpsc::channel();
    let pipeline = PipelineGuard::until_end(move |error| {
        let _ = sender.send(error.map(describe));
    });
    let caps = &keyframe.format.caps;
    let mut input = assemble(&pipeline, media::media_type(caps), &spool, file)?;
    pipeline.play()?;
    input.start(caps);

    // A frame that is shown before the first keyframe refers to the previous GOP.
    let is_decodable =
        |frame: &&EncodedFrame| frame.info.pts.is_none() || frame.info.pts >= keyframe.info.pts;
    let frames: Vec<_> = frames.iter().filter(is_decodable).collect();
    let schedule = schedule(&presentation_times(&frames));
    for (index, (frame, times)) in frames.iter().zip(schedule).enumerate() {
        let mut buffer = frame.buffer(index == 0);
        let stamped = buffer.make_mut();
        stamped.set_dts(gst::ClockTime::try_from(times.dts)?);
        stamped.set_pts(gst::ClockTime::try_from(times.pts)?);
        stamped.set_duration(gst::ClockTime::try_from(times.duration)?);
        if input.push(buffer).is_err() {
            let why = outcome.try_recv().ok().flatten();
            bail!(why.unwrap_or_else(|| "the muxer refused the video".into()));
        }
    }
    input.finish();
    match outcome.recv_timeout(MUX_TIMEOUT)? {
        Some(why) => Err(anyhow!(why)),
        None if orientation == Orientation::UPRIGHT => Ok(()),
        None => track_header::set_orientation(file, orientation),
    }
}

pub(super) fn memory_file() -> Result<File> {
    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    Ok(rustix::fs::memfd_create("clip", flags)?.into())
}

/// The muxer keeps the frames in `spool`, so that the index can come first and a browser can start
/// at once.
pub(super) fn muxer(factory: &str, spool: &File) -> Result<gst::Element> {
    let muxer = element(factory)?;
    muxer.set_property("faststart", true);
    muxer.set_property("faststart-file", location_of(spool));
    muxer.set_property("trak-timescale", 90_000_u32);
    Ok(muxer)
}

fn assemble(
    pipeline: &gst::Pipeline,
    media_type: &str,
    spool: &File,
    file: &File,
) -> Result<InputPad> {
    let (parser, muxer) = match (media::nal_codec(media_type), media_type) {
        (Some(codec), _) => (element(&format!("{codec}parse"))?, muxer("mp4mux", spool)?),
        // GStreamer puts MJPEG only into MP4's QuickTime flavour.
        (None, "image/jpeg") => (element("identity")?, muxer("qtmux", spool)?),
        // No other is tried, since the muxer of GStreamer 1.22 can crash on VP9.
        _ => bail!("clips are made of H.264, H.265 and MJPEG, and not of {media_type}"),
    };
    let sink = element("filesink")?;
    sink.set_property("location", location_of(file));

    pipeline.add_many([&parser, &muxer, &sink])?;
    parser.link_pads(None, &muxer, Some("video_%u"))?;
    muxer.link(&sink)?;
    Ok(InputPad::new(&parser, false)?)
}

/// Each frame's PTS or, if any frame lacks one, its time of arrival.
fn presentation_times(frames: &[&EncodedFrame]) -> Vec<Duration> {
    let stated: Option<_> = frames.iter().map(|frame| frame.info.pts).collect();
    stated.unwrap_or_else(|| {
        let since_first = |frame: &&EncodedFrame| frame.info.arrived - frames[0].info.arrived;
        frames.iter().map(since_first).collect()
    })
}

#[derive(Debug, PartialEq)]
struct FrameTimes {
    dts: Duration,
    pts: Duration,
    duration: Duration,
}

/// RTP carries no DTS. So the sorted PTS, counted from zero, serve as the DTS, and every PTS is
/// delayed by just enough that no frame is shown before it is decoded.
fn schedule(stamps: &[Duration]) -> Vec<FrameTimes> {
    let mut by_stamp: Vec<_> = (0..stamps.len()).collect();
    by_stamp.sort_by_key(|&index| stamps[index]);
    let (mut all_dts, mut all_pts) = (Vec::new(), stamps.to_vec());
    for &index in &by_stamp {
        let earliest = all_dts
            .last()
            .map_or(Duration::ZERO, |&dts| dts + MIN_INTERVAL);
        all_pts[index] = earliest.max(stamps[index] - stamps[by_stamp[0]]);
        all_dts.push(all_pts[index]);
    }
    let too_early = all_dts
        .iter()
        .zip(&all_pts)
        .map(|(dts, &pts)| dts.saturating_sub(pts));
    let delay = too_early.max().unwrap_or_default();
    let mut duration = DEFAULT_FRAME_INTERVAL;
    let times = all_dts.iter().enumerate().map(|(index, &dts)| {
        duration = all_dts.get(index + 1).map_or(duration, |&next| next - dts);
        FrameTimes {
            dts,
            pts: all_pts[index] + delay,
            duration,
        }
    });
    times.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scheduled(stamps: &[u64]) -> Vec<[u128; 3]> {
        let stamps: Vec<_> = stamps.iter().copied().map(Duration::from_millis).collect();
        let in_milliseconds = |t: FrameTimes| [t.dts, t.pts, t.duration].map(|d| d.as_millis());
        schedule(&stamps).into_iter().map(in_milliseconds).collect()
    }

    #[test]
    fn a_b_frame_is_decoded_before_it_is_shown() {
        let expected = [[0, 10, 10], [10, 40, 10], [20, 20, 10], [30, 30, 10]];
        assert_eq!(scheduled(&[500, 530, 510, 520]), expected);
    }

    #[test]
    fn repeated_stamps_are_moved_apart() {
        let expected = [[0, 0, 1], [1, 1, 9], [10, 10, 9]];
        assert_eq!(scheduled(&[7, 7, 17]), expected);
    }
}

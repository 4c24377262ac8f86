//! Puts a camera's own packets into an MP4 file, without decoding or encoding them.

use std::fs::File;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use gstreamer::{self as gst, prelude::*};

use super::pipeline::{PipelineGuard, describe, element, location_of, pad, start_stream};
use super::timeline::DEFAULT_FRAME_INTERVAL;
use super::{EncodedFrame, decoder};

const MUX_TIMEOUT: Duration = Duration::from_secs(120);
/// Times that are closer than this may be one in the file.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// `packets` are in decoding order, of one format, and start with a keyframe. Blocks.
pub fn write_mp4(packets: &[EncodedFrame], file: &File) -> Result<()> {
    let keyframe = packets.first().context("no keyframe came in time")?;
    // The pictures wait here, so that the index can come first and a browser can start at once.
    let spool = File::from(rustix::fs::memfd_create(
        "clip",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    let (pipeline, input) = assemble(keyframe.media_type(), &spool, file)?;
    let (sender, outcome) = mpsc::channel();
    pipeline.listen(move |error| drop(sender.send(error.map(describe))));
    pipeline.set_state(gst::State::Playing)?;
    start_stream(&input, &keyframe.caps);

    // Pictures that are shown before the first keyframe refer to what came before it.
    let first = keyframe.buffer.pts();
    let mut lacking = keyframe.parameter_sets.as_ref();
    let is_whole =
        |packet: &&EncodedFrame| packet.buffer.pts().is_none() || packet.buffer.pts() >= first;
    let packets: Vec<_> = packets.iter().filter(is_whole).collect();
    for (packet, times) in packets.iter().zip(schedule(&shown_at(&packets))) {
        let mut buffer = packet.buffer.copy();
        let stamped = buffer.make_mut();
        if let Some(parameter_sets) = lacking.take().and_then(|sets| sets.all_memory()) {
            stamped.prepend_memory(parameter_sets);
        }
        stamped.set_dts(gst::ClockTime::try_from(times.decoded)?);
        stamped.set_pts(gst::ClockTime::try_from(times.shown)?);
        stamped.set_duration(gst::ClockTime::try_from(times.lasts)?);
        if input.push(buffer).is_err() {
            let why = outcome.try_recv().ok().flatten();
            bail!(why.unwrap_or_else(|| "the muxer refused the video".into()));
        }
    }
    input.push_event(gst::event::Eos::new());
    (outcome.recv_timeout(MUX_TIMEOUT)?).map_or(Ok(()), |why| Err(anyhow!(why)))
}

fn assemble(media_type: &str, spool: &File, file: &File) -> Result<(PipelineGuard, gst::Pad)> {
    let (parser, muxer) = match (decoder::nal_codec(media_type), media_type) {
        (Some(codec), _) => (element(&format!("{codec}parse"))?, element("mp4mux")?),
        // GStreamer puts MJPEG only into MP4's QuickTime flavour.
        (None, "image/jpeg") => (element("identity")?, element("qtmux")?),
        // No other is tried, since the muxer of GStreamer 1.22 can crash on VP9.
        _ => bail!("clips are made of H.264, H.265 and MJPEG, and not of {media_type}"),
    };
    muxer.set_property("faststart", true);
    muxer.set_property("faststart-file", location_of(spool));
    muxer.set_property("trak-timescale", 90_000_u32);
    let sink = element("filesink")?;
    sink.set_property("location", location_of(file));

    let pipeline = PipelineGuard::default();
    pipeline.add_many([&parser, &muxer, &sink])?;
    parser.link_pads(None, &muxer, Some("video_%u"))?;
    muxer.link(&sink)?;
    let input = gst::Pad::new(gst::PadDirection::Src);
    input.set_active(true)?;
    input.link(&pad(&parser, "sink")?)?;
    Ok((pipeline, input))
}

/// By the packets' own timestamps or, where one is missing, by their arrival.
fn shown_at(packets: &[&EncodedFrame]) -> Vec<Duration> {
    let stamps = packets.iter().map(|p| p.buffer.pts().map(Duration::from));
    stamps.collect::<Option<_>>().unwrap_or_else(|| {
        let arrivals = packets.iter().map(|p| p.arrived - packets[0].arrived);
        arrivals.collect()
    })
}

#[derive(Debug, PartialEq)]
struct FrameTimes {
    decoded: Duration,
    shown: Duration,
    lasts: Duration,
}

/// RTP carries no decoding times. They are the showing times in rising order, from zero, and all
/// pictures are shown so much later that none is shown before it is decoded.
fn schedule(stamps: &[Duration]) -> Vec<FrameTimes> {
    let mut by_stamp: Vec<_> = (0..stamps.len()).collect();
    by_stamp.sort_by_key(|&index| stamps[index]);
    let (mut slots, mut shown) = (Vec::new(), stamps.to_vec());
    for &index in &by_stamp {
        let earliest = slots
            .last()
            .map_or(Duration::ZERO, |&slot| slot + MIN_INTERVAL);
        shown[index] = earliest.max(stamps[index] - stamps[by_stamp[0]]);
        slots.push(shown[index]);
    }
    let early = (slots.iter().zip(&shown)).map(|(slot, &shown)| slot.saturating_sub(shown));
    let delay = early.max().unwrap_or_default();
    let mut lasts = DEFAULT_FRAME_INTERVAL;
    let times = slots.iter().enumerate().map(|(index, &decoded)| {
        lasts = slots.get(index + 1).map_or(lasts, |&next| next - decoded);
        FrameTimes {
            decoded,
            shown: shown[index] + delay,
            lasts,
        }
    });
    times.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scheduled(stamps: &[u64]) -> Vec<[u128; 3]> {
        let stamps: Vec<_> = stamps.iter().copied().map(Duration::from_millis).collect();
        let in_milliseconds = |t: FrameTimes| [t.decoded, t.shown, t.lasts].map(|d| d.as_millis());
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

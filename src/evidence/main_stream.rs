//! Finds an event's time in a camera's *main stream*, which `evidence_url` names, and decodes the
//! one frame that a snapshot needs.

use std::ops::ControlFlow;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::decodable::{DecodableFilter, unbroken_parts};
use super::privacy::Rendering;
use crate::analysis::settings::StreamSettings;
use crate::analysis::{
    RawSnapshot, SnapshotRenderer, SnapshotRequest, SnapshotSource, StreamState,
};
use crate::backend::cpu::Cpu;
use crate::decode::{decode_once, stated_picture_size};
use crate::frame::{Frame, PictureSettings};
use crate::geometry::Size;
use crate::source::{EncodedFrame, GopRing, Read};

/// The two streams of a camera arrive no further apart than this. Capture times that say otherwise
/// come from different clocks.
const MAX_SKEW: Duration = Duration::from_secs(4);
/// A frame that is further from an event than this does not show it.
pub(super) const MAX_DISTANCE: Duration = Duration::from_millis(500);
/// How long a snapshot waits for a main stream that is behind the analysed one.
const MAX_WAIT: Duration = Duration::from_millis(1500);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long after a frame the B-frames that are shown before it may still arrive.
const REORDER_TIME: Duration = Duration::from_millis(200);
/// Scaling to even sides changes the proportions by less than this.
const MAX_ASPECT_ERROR: f64 = 0.005;

/// An analysed frame, as evidence knows it.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub arrived: Instant,
    /// By a clock that the main stream may share, such as that of a camera's RTCP sender reports.
    pub captured: Option<SystemTime>,
    /// The size of its picture.
    pub size: Size,
}

impl Moment {
    /// When the analysed stream's frame arrived that was captured with `frame` of the main stream.
    /// Without capture times, the two streams are taken to arrive together.
    pub(super) fn analysed_time_of(&self, frame: &EncodedFrame) -> Instant {
        let arrived = frame.info.arrived;
        let aligned = self.by_capture_time(frame);
        let plausible = aligned.filter(|&aligned| distance(aligned, arrived) <= MAX_SKEW);
        plausible.unwrap_or(arrived)
    }

    fn by_capture_time(&self, frame: &EncodedFrame) -> Option<Instant> {
        let captured = frame.pts_epoch?.checked_add(frame.info.pts?)?;
        match captured.duration_since(self.captured?) {
            Ok(later) => self.arrived.checked_add(later),
            Err(earlier) => self.arrived.checked_sub(earlier.duration()),
        }
    }

    /// When this moment arrives in the main stream, or `None` if `ring` has no video.
    pub(super) fn arrival_in(&self, ring: &GopRing) -> Option<Instant> {
        let newest = newest_frame(ring)?;
        let (arrived, analysed) = (newest.info.arrived, self.analysed_time_of(&newest));
        // A difference of instants saturates, so one of the two is zero.
        (self.arrived + (arrived - analysed)).checked_sub(analysed - arrived)
    }
}

fn distance(a: Instant, b: Instant) -> Duration {
    a.max(b) - a.min(b)
}

/// Whether evidence may come from a main stream with this `frame`. In one of other proportions,
/// which may show another part of the scene, the masks could lie in the wrong place.
pub fn is_usable(frame: &EncodedFrame, picture: &PictureSettings, analysed: Size) -> bool {
    let aspect = |size: Size| f64::from(size.width) / f64::from(size.height);
    let is_like_analysed = |size| (aspect(size) / aspect(analysed) - 1.0).abs() <= MAX_ASPECT_ERROR;
    picture.masks.is_empty()
        || stated_picture_size(&frame.format, picture.rotation).is_some_and(is_like_analysed)
}

/// The decodable frames from the last keyframe that arrived by `time`.
fn frames_from(ring: &GopRing, time: Instant) -> Vec<EncodedFrame> {
    let mut reader = ring.reader_before(time, Duration::ZERO);
    let (mut filter, mut frames) = (DecodableFilter::new(), Vec::new());
    while let Read::Frame(frame) = reader.read(Duration::ZERO) {
        frames.extend(filter.admit(frame));
    }
    frames
}

pub fn newest_frame(ring: &GopRing) -> Option<EncodedFrame> {
    frames_from(ring, Instant::now()).pop()
}

/// The frame of `moment` in the main stream, after those that it needs. `None` if the main stream
/// does not have that frame, and does not get it soon.
pub(super) async fn frames_until(ring: &GopRing, moment: Moment) -> Option<Vec<EncodedFrame>> {
    let expected = moment.arrival_in(ring)?;
    let start = expected.checked_sub(MAX_DISTANCE)?;
    let deadline = expected.min(Instant::now()) + MAX_WAIT;
    loop {
        let frames = frames_from(ring, start);
        let has_passed = frames.last()?.info.arrived >= expected + REORDER_TIME;
        if has_passed || Instant::now() >= deadline {
            return up_to_nearest(frames, moment);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn up_to_nearest(mut frames: Vec<EncodedFrame>, moment: Moment) -> Option<Vec<EncodedFrame>> {
    let is_early = |frame: &EncodedFrame| moment.analysed_time_of(frame) < moment.arrived;
    if frames.iter().all(is_early) {
        return None;
    }
    let distances = frames
        .iter()
        .map(|frame| distance(moment.analysed_time_of(frame), moment.arrived));
    let near = distances.zip(0..).filter(|&(far, _)| far <= MAX_DISTANCE);
    let (_, nearest) = near.min()?;
    frames.truncate(nearest + 1);
    // In an open GOP, a frame that is shown before its keyframe needs the previous GOP. So does
    // one that an intra refresh has not completed.
    let pts = frames[nearest].info.pts;
    let after_last_gap = frames.len() - unbroken_parts(&frames).last()?.len();
    let start = (after_last_gap..=nearest).rfind(|&index| {
        let info = &frames[index].info;
        info.starts_gop() && info.pts <= pts && index + info.recovery_frames as usize <= nearest
    })?;
    Some(frames.split_off(start))
}

/// The picture of the last of `frames`, which start with a keyframe. Blocks.
pub(super) fn picture_of_last(
    frames: &[EncodedFrame],
    rendering: &Rendering,
) -> Result<RawSnapshot> {
    let wanted = frames.last().and_then(|frame| frame.info.pts);
    let mut latest = None;
    let _ = decode_once(frames, rendering.colours, |frame, pts| {
        latest = Some(frame);
        match wanted {
            Some(_) if pts >= wanted => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    })?;
    let frame = latest.context("none of its frames could be decoded")?;
    render(&frame, &rendering.picture, SnapshotRequest::FULL)
}

/// The picture of a frame in host memory, turned and masked on the CPU. Blocks.
pub fn render(
    frame: &Frame,
    picture: &PictureSettings,
    request: SnapshotRequest,
) -> Result<RawSnapshot> {
    let settings = StreamSettings {
        picture: picture.clone(),
        ..StreamSettings::default()
    };
    let mut stream = StreamState::new(settings, Vec::new(), None);
    let (queue, mut source) = (&mut Cpu::default(), SnapshotSource::default());
    source.copy_frame(queue, &mut stream, frame, &[request]);
    let mut snapshots = SnapshotRenderer::default().render(queue, &source)?;
    Ok(snapshots.pop().context("it was not rendered")??)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Loss;

    const INTERVAL: Duration = Duration::from_millis(100);

    /// The numbers of the first and the last frame that are decoded for the moment of frame 25,
    /// when the main stream arrives `late` and its clock is `ahead`.
    fn chosen(late: Duration, ahead: Option<Duration>, count: u32) -> Option<[u32; 2]> {
        let (start, epoch) = (Instant::now(), SystemTime::now());
        let frames = (0..count).map(|number| {
            let pts = INTERVAL * number;
            let mut frame = EncodedFrame::blank(10, number % 10 == 0, start + pts + late);
            frame.info.pts = Some(pts);
            frame.pts_epoch = ahead.map(|ahead| epoch + ahead);
            frame
        });
        let moment = Moment {
            arrived: start + INTERVAL * 25,
            captured: Some(epoch + INTERVAL * 25),
            size: Size::default(),
        };
        let frames = up_to_nearest(frames.collect(), moment)?;
        let number = |frame: &EncodedFrame| frame.info.pts.unwrap().as_millis() as u32 / 100;
        Some([number(&frames[0]), number(&frames[frames.len() - 1])])
    }

    #[test]
    fn the_streams_are_aligned_by_capture_time_or_else_by_arrival() {
        let (late, hour) = (INTERVAL * 8, Duration::from_secs(3600));
        assert_eq!(chosen(late, Some(Duration::ZERO), 50), Some([20, 25]));
        assert_eq!(chosen(late, None, 50), Some([10, 17]));
        assert_eq!(chosen(late, Some(hour), 50), Some([10, 17]));
    }

    #[test]
    fn a_frame_that_an_intra_refresh_has_not_completed_since_a_loss_is_not_used() {
        let start = Instant::now();
        let frames_needed = |lost: Option<u32>, event: u32| {
            let ring = GopRing::default();
            ring.set_history(Duration::from_secs(60));
            for number in 0..30 {
                let is_keyframe = number % 10 == 0;
                let mut frame = EncodedFrame::blank(10, is_keyframe, start + INTERVAL * number);
                frame.info.recovery_frames = if is_keyframe { 5 } else { 0 };
                if lost == Some(number) {
                    frame.info.loss = Loss::Inside;
                }
                ring.push(frame);
            }
            let moment = Moment {
                arrived: start + INTERVAL * event,
                captured: None,
                size: Size::default(),
            };
            up_to_nearest(frames_from(&ring, start), moment).map(|frames| frames.len())
        };
        assert_eq!(frames_needed(None, 22), Some(13));
        assert_eq!(frames_needed(Some(17), 22), None);
        assert_eq!(frames_needed(Some(17), 25), Some(6));
    }

    #[test]
    fn a_main_stream_that_stopped_before_the_event_gives_no_frame() {
        assert_eq!(chosen(Duration::ZERO, None, 24), None);
    }
}

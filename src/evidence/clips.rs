//! Cuts clips around events from a camera's GOP ring.

use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::decode::{Decision, Policy};
use crate::source::{EncodedFrame, GopRing, Read, RingReader};

const MAX_CLIP_BYTES: usize = 96 << 20;
/// An event this soon after a clip's first event shares that clip, and lengthens it.
const CLIP_SHARING_WINDOW: Duration = Duration::from_secs(10);
/// How long the analysis of a decoded frame may take before its clip loses some of its start.
const MAX_EVENT_DELAY: Duration = Duration::from_secs(2);

/// How much of the video around an event a clip holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClipSettings {
    pub before: Duration,
    pub after: Duration,
}

impl Default for ClipSettings {
    fn default() -> Self {
        Self {
            before: Duration::from_secs(5),
            after: Duration::from_secs(5),
        }
    }
}

#[derive(Default)]
pub(super) struct Clip {
    pub events: Vec<Uuid>,
    /// From a keyframe on. They share their bytes with the ring.
    pub frames: Vec<EncodedFrame>,
    pub bytes: usize,
}

struct OpenClip {
    clip: Clip,
    reader: RingReader,
    /// Leaves out the frames that a player could not decode.
    policy: Policy,
    first_event: Instant,
    until: Instant,
}

impl OpenClip {
    /// Takes the frames that have arrived, and returns whether the clip is complete.
    fn catch_up(&mut self) -> bool {
        let clip = &mut self.clip;
        loop {
            let frame = match self.reader.read(Duration::ZERO) {
                Read::Frame(frame) => frame,
                Read::Missed(_) => {
                    self.policy.note_overrun();
                    continue;
                }
                Read::TimedOut | Read::Ended => return false,
            };
            let is_cut_off = frame.info.is_discontinuity && !clip.frames.is_empty();
            if is_cut_off || frame.info.arrived > self.until || clip.bytes > MAX_CLIP_BYTES {
                return true;
            }
            if self.policy.decide(&frame.info, Duration::ZERO) == Decision::Decode {
                clip.bytes += frame.bytes();
                clip.frames.push(frame);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct ClipCutter {
    settings: Option<ClipSettings>,
    ring: GopRing,
    open: Vec<OpenClip>,
}

impl ClipCutter {
    /// With no settings, the ring keeps no history for clips.
    pub fn configure(&mut self, settings: Option<ClipSettings>) {
        self.settings = settings;
        let history = settings.map_or(Duration::ZERO, |clip| clip.before + MAX_EVENT_DELAY);
        self.ring.set_history(history);
    }

    pub fn new_ring(&mut self) -> GopRing {
        self.ring = GopRing::default();
        self.configure(self.settings);
        self.ring.clone()
    }

    /// Starts or lengthens a clip, for an event whose frame arrived `at` that time.
    pub fn add_event(&mut self, event: Uuid, at: Instant) {
        let ClipSettings { before, after } = self.settings.unwrap_or_default();
        if let Some(open) = self.open.last_mut()
            && at <= open.first_event + CLIP_SHARING_WINDOW
        {
            open.clip.events.push(event);
            open.until = open.until.max(at + after);
            return;
        }
        self.open.push(OpenClip {
            clip: Clip {
                events: vec![event],
                ..Clip::default()
            },
            reader: self.ring.reader_before(at, before),
            policy: Policy::from_next_keyframe(),
            first_event: at,
            until: at + after,
        });
    }

    /// Adds the ring's new frames to the open clips, and returns the clips that are complete.
    pub fn poll(&mut self) -> Vec<Clip> {
        let complete = self.open.extract_if(.., OpenClip::catch_up);
        complete.map(|open| open.clip).collect()
    }

    /// Ends every clip.
    pub fn finish_clips(&mut self) -> Vec<Clip> {
        let mut clips = self.poll();
        clips.extend(self.open.drain(..).map(|open| open.clip));
        clips
    }

    pub fn clear_history(&self) {
        self.ring.clear_history();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Loss;

    /// Plays a frame each second, with the default settings. Returns each clip's number of events
    /// and the seconds of its frames.
    fn record(
        frame_at: impl Fn(u64, Instant) -> EncodedFrame,
        events: &[u64],
    ) -> Vec<(usize, Vec<u64>)> {
        let (start, mut cutter, mut clips) = (Instant::now(), ClipCutter::default(), Vec::new());
        cutter.configure(Some(ClipSettings::default()));
        let ring = cutter.new_ring();
        for second in 0..100 {
            let now = start + Duration::from_secs(second);
            ring.push(frame_at(second, now));
            clips.extend(cutter.poll());
            if events.contains(&second) {
                cutter.add_event(Uuid::nil(), now);
            }
        }
        clips.extend(cutter.finish_clips());
        let describe = |clip: Clip| {
            assert!(clip.frames[0].info.is_keyframe);
            let seconds = clip
                .frames
                .iter()
                .map(|frame| (frame.info.arrived - start).as_secs());
            (clip.events.len(), seconds.collect())
        };
        clips.into_iter().map(describe).collect()
    }

    /// Each clip's number of events, and its first and last second.
    fn clips(gop: u64, bytes: usize, events: &[u64]) -> Vec<(usize, u64, u64)> {
        let clips = record(
            |second, now| EncodedFrame::blank(bytes, second % gop == 0, now),
            events,
        );
        let ends =
            |(events, seconds): (usize, Vec<u64>)| (events, seconds[0], seconds[seconds.len() - 1]);
        clips.into_iter().map(ends).collect()
    }

    #[test]
    fn a_clip_starts_at_the_last_keyframe_that_is_early_enough() {
        let expected = [(1, 0, 7), (1, 24, 35), (1, 92, 99)];
        assert_eq!(clips(4, 10, &[2, 30, 97]), expected);
        assert_eq!(clips(40, 10, &[44]), [(1, 0, 49)]);
    }

    #[test]
    fn events_in_quick_succession_share_clips_of_bounded_length() {
        let expected = [(3, 15, 33), (2, 27, 41)];
        assert_eq!(clips(1, 10, &[20, 24, 28, 32, 36]), expected);
    }

    #[test]
    fn a_gop_that_is_too_large_for_the_ring_is_left_out() {
        assert_eq!(clips(10, 5 << 20, &[18]), [(1, 20, 23)]);
    }

    #[test]
    fn a_clip_has_no_damaged_frame_and_never_spans_a_discontinuity() {
        let frame_at = |second, now| {
            let mut frame = EncodedFrame::blank(10, second % 4 == 0, now);
            frame.info.is_discontinuity = matches!(second, 24 | 32);
            if second == 26 {
                frame.info.loss = Loss::Inside;
            }
            frame
        };
        assert_eq!(record(frame_at, &[28]), [(1, vec![24, 25, 28, 29, 30, 31])]);
    }
}

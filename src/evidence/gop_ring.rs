//! A stream's latest packets, and the clips that are being cut from them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::ingest::EncodedFrame;

/// The most that is held of the time before an event, and the most in one clip.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
const MAX_CLIP_BYTES: usize = 96 << 20;
/// An event this soon after a clip's first shares that clip, and lengthens it.
const CLIP_SHARING_WINDOW: Duration = Duration::from_secs(10);
/// How much later than its packet an event may be known.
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

/// Packets from a keyframe on.
#[derive(Default)]
pub(super) struct Segment {
    pub packets: Vec<EncodedFrame>,
    pub bytes: usize,
}

impl Segment {
    fn push(&mut self, packet: &EncodedFrame) {
        if packet.is_keyframe() || !self.packets.is_empty() {
            self.bytes += packet.bytes();
            self.packets.push(packet.clone());
        }
    }
}

pub(super) struct Clip {
    pub events: Vec<Uuid>,
    pub segment: Segment,
    first_event: Instant,
    until: Instant,
}

#[derive(Default)]
pub(super) struct GopRing {
    /// With none, nothing is kept.
    pub settings: Option<ClipSettings>,
    /// One for each keyframe.
    gops: VecDeque<Segment>,
    buffered_bytes: usize,
    clips: Vec<Clip>,
}

impl GopRing {
    /// Returns the clips that ended before this packet.
    pub fn push(&mut self, packet: &EncodedFrame) -> Vec<Clip> {
        if packet.is_discontinuity {
            self.clear();
        }
        let has_ended = |clip: &mut Clip| {
            packet.is_discontinuity
                || packet.arrived > clip.until
                || clip.segment.bytes > MAX_CLIP_BYTES
        };
        let ended = self.clips.extract_if(.., has_ended).collect();
        (self.clips.iter_mut()).for_each(|clip| clip.segment.push(packet));
        match self.settings {
            Some(settings) => self.buffer(packet, settings.before + MAX_EVENT_DELAY),
            None => self.clear(),
        }
        ended
    }

    fn buffer(&mut self, packet: &EncodedFrame, time: Duration) {
        if packet.is_keyframe() {
            self.gops.push_back(Segment::default());
        }
        if let Some(latest) = self.gops.back_mut() {
            latest.push(packet);
            self.buffered_bytes += packet.bytes();
        }
        let is_enough = |from: &Segment| from.packets[0].arrived + time <= packet.arrived;
        while (self.buffered_bytes > MAX_BUFFERED_BYTES || self.gops.get(1).is_some_and(is_enough))
            && let Some(oldest) = self.gops.pop_front()
        {
            self.buffered_bytes -= oldest.bytes;
        }
    }

    fn clear(&mut self) {
        self.gops.clear();
        self.buffered_bytes = 0;
    }

    /// Starts a clip for an event that happened `at` that time, or lengthens one.
    pub fn add_event(&mut self, event: Uuid, at: Instant) {
        let ClipSettings { before, after } = self.settings.unwrap_or_default();
        if let Some(clip) = self.clips.last_mut()
            && at <= clip.first_event + CLIP_SHARING_WINDOW
        {
            clip.events.push(event);
            clip.until = clip.until.max(at + after);
            return;
        }
        let is_early = |from: &Segment| from.packets[0].arrived + before <= at;
        let first = self.gops.iter().rposition(is_early).unwrap_or(0);
        let mut segment = Segment::default();
        let gops = self.gops.range(first..).flat_map(|from| &from.packets);
        gops.for_each(|packet| segment.push(packet));
        self.clips.push(Clip {
            events: vec![event],
            segment,
            first_event: at,
            until: at + after,
        });
    }

    /// Ends every clip, since the next packet will not follow on.
    pub fn finish_clips(&mut self) -> Vec<Clip> {
        self.clear();
        std::mem::take(&mut self.clips)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a packet a second, with the defaults. A clip is its events, and its first and last second.
    fn clips(keyframes: u64, bytes: usize, events: &[u64]) -> Vec<(usize, u64, u64)> {
        let (start, mut gop_ring, mut clips) = (Instant::now(), GopRing::default(), Vec::new());
        gop_ring.settings = Some(ClipSettings::default());
        for second in 0..100 {
            let now = start + Duration::from_secs(second);
            clips.extend(gop_ring.push(&EncodedFrame::blank(bytes, second % keyframes == 0, now)));
            assert!(gop_ring.buffered_bytes <= MAX_BUFFERED_BYTES && gop_ring.gops.len() <= 8);
            if events.contains(&second) {
                gop_ring.add_event(Uuid::nil(), now);
            }
        }
        let describe = |clip: Clip| {
            let packets = clip.segment.packets;
            assert!(packets[0].is_keyframe());
            let second = |index: usize| (packets[index].arrived - start).as_secs();
            (clip.events.len(), second(0), second(packets.len() - 1))
        };
        clips
            .into_iter()
            .chain(gop_ring.finish_clips())
            .map(describe)
            .collect()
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
    fn a_past_that_is_too_large_is_left_out() {
        assert_eq!(clips(10, 5 << 20, &[18]), [(1, 20, 23)]);
    }
}

//! Finds packet loss from RTP sequence numbers, and tells which frames it touches.
//!
//! Decoders smear the frames after a loss and do not flag them. The depayloaders' own
//! `wait-for-keyframe` covers only H.264 before GStreamer 1.26.

use std::time::Duration;

use crate::source::encoded::Loss;

#[derive(Clone, Copy)]
pub(super) struct RtpPacket {
    pub sequence: u16,
    /// A frame has the PTS of its packets.
    pub pts: Duration,
    /// The marker bit.
    pub ends_frame: bool,
}

#[derive(Default)]
pub(super) struct LossDetector {
    previous: Option<RtpPacket>,
    /// No frame has been reported since the latest gap.
    is_gap_new: bool,
    /// The PTS of the frames on either side of that gap, until a whole keyframe has followed it.
    incomplete: Option<[Duration; 2]>,
}

impl LossDetector {
    /// Returns how many packets are missing before this one.
    pub fn note_packet(&mut self, packet: RtpPacket) -> u16 {
        let Some(previous) = self.previous.replace(packet) else {
            return 0;
        };
        let gap = packet
            .sequence
            .wrapping_sub(previous.sequence)
            .wrapping_sub(1);
        if gap != 0 {
            let unfinished = if previous.ends_frame {
                packet
            } else {
                previous
            };
            self.incomplete = Some([unfinished.pts, packet.pts]);
            self.is_gap_new = true;
        }
        // A step backwards means that the sender restarted its count.
        gap.cast_signed().max(0).cast_unsigned()
    }

    /// Call this for each frame that the depayloader gives, in order.
    pub fn note_frame(&mut self, pts: Option<Duration>, is_keyframe: bool) -> Loss {
        let follows_gap = std::mem::take(&mut self.is_gap_new);
        if let (Some(incomplete), Some(pts)) = (self.incomplete, pts)
            && incomplete.contains(&pts)
        {
            return Loss::Inside;
        }
        if is_keyframe {
            self.incomplete = None;
        }
        if follows_gap {
            Loss::Before
        } else {
            Loss::None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(sequence: u16, seconds: u64, ends_frame: bool) -> RtpPacket {
        RtpPacket {
            sequence,
            pts: Duration::from_secs(seconds),
            ends_frame,
        }
    }

    fn at(seconds: u64) -> Option<Duration> {
        Some(Duration::from_secs(seconds))
    }

    #[test]
    fn the_frames_on_both_sides_of_a_gap_may_be_incomplete() {
        let mut detector = LossDetector::default();
        detector.note_packet(packet(u16::MAX, 1, false));
        assert_eq!(detector.note_packet(packet(2, 2, true)), 2);
        assert_eq!(detector.note_frame(at(1), true), Loss::Inside);
        assert_eq!(detector.note_frame(at(2), false), Loss::Inside);
        assert_eq!(detector.note_frame(at(3), false), Loss::None);
    }

    #[test]
    fn a_gap_is_reported_even_if_the_depayloader_drops_the_frames_around_it() {
        let mut detector = LossDetector::default();
        detector.note_packet(packet(1, 1, true));
        assert_eq!(detector.note_packet(packet(3, 2, true)), 1);
        assert_eq!(detector.note_frame(at(3), false), Loss::Before);
        assert_eq!(detector.note_frame(at(4), false), Loss::None);
    }
}

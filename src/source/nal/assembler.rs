//! Joins NAL units into access units, and says which of them packet loss has touched.
//!
//! A picture ends where the first slice of the next one begins. RTP's marker bit says so a frame
//! sooner, but some cameras set it after every slice, so it is used only once it has proved right.

use std::collections::VecDeque;

use super::syntax::{self, NalCodec, NalKind, START_CODE};
use crate::source::encoded::Loss;
use crate::source::writer::MAX_FRAME_BYTES;

/// This many pictures with right markers prove them, as one keyframe does.
const PICTURES_TO_TRUST_MARKERS: u32 = 30;
/// No real packet or FLV tag ends this many pictures. Further ones are dropped, as a loss.
const MAX_FINISHED_PICTURES: usize = 256;

pub(in crate::source) struct AccessUnit {
    /// In Annex B form.
    pub bytes: Vec<u8>,
    pub ticks: u32,
    pub is_keyframe: bool,
    pub loss: Loss,
}

struct Picture {
    /// Where its latest slice ends in the assembler's bytes.
    end: usize,
    ticks: u32,
    is_intra: bool,
    loss: Loss,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Markers {
    RightSoFar(u32),
    Trusted,
    Wrong,
}

pub struct Assembler {
    codec: NalCodec,
    bytes: Vec<u8>,
    /// Where the start code of the unfinished NAL unit is.
    unit_start: Option<usize>,
    unit_ticks: u32,
    picture: Option<Picture>,
    markers: Markers,
    /// What has happened since the latest slice.
    has_marker: bool,
    has_gap: bool,
    finished: VecDeque<AccessUnit>,
}

impl Assembler {
    pub(in crate::source) fn new(codec: NalCodec) -> Self {
        Self {
            codec,
            bytes: Vec::new(),
            unit_start: None,
            unit_ticks: 0,
            picture: None,
            markers: Markers::RightSoFar(0),
            has_marker: false,
            has_gap: false,
            finished: VecDeque::new(),
        }
    }

    pub fn codec(&self) -> NalCodec {
        self.codec
    }

    pub fn add_unit(&mut self, unit: &[u8], ticks: u32) {
        self.begin_unit(unit, ticks);
        self.end_unit();
    }

    /// Ends any unfinished unit, since some cameras leave the end bit off a unit's last fragment.
    /// One that a gap has cut is gone by now.
    pub fn begin_unit(&mut self, bytes: &[u8], ticks: u32) {
        self.end_unit();
        self.unit_ticks = ticks;
        self.unit_start = Some(self.bytes.len());
        self.extend_unit(&START_CODE);
        self.extend_unit(bytes);
    }

    /// Bytes of a unit whose beginning is missing count as a gap.
    pub fn extend_unit(&mut self, bytes: &[u8]) {
        if self.bytes.len() + bytes.len() > MAX_FRAME_BYTES {
            self.note_gap();
            self.picture = None;
            self.bytes = Vec::new();
        } else if self.unit_start.is_some() {
            self.bytes.extend_from_slice(bytes);
        } else if !bytes.is_empty() {
            self.note_gap();
        }
    }

    pub fn end_unit(&mut self) {
        let Some(start) = self.unit_start.take() else {
            return;
        };
        let ticks = self.unit_ticks;
        let kind = self.codec.kind(&self.bytes[start + START_CODE.len()..]);
        if let NalKind::Slice { is_first, is_intra } = kind {
            return self.add_slice(ticks, is_first, is_intra);
        }
        // Some cameras send parameter sets and a slice as one unit, with start codes inside.
        let joined = self.bytes.split_off(start);
        for unit in syntax::units(&joined) {
            let kind = self.codec.kind(unit);
            if kind != NalKind::Unused {
                self.bytes.extend_from_slice(&START_CODE);
                self.bytes.extend_from_slice(unit);
            }
            if let NalKind::Slice { is_first, is_intra } = kind {
                self.add_slice(ticks, is_first, is_intra);
            }
        }
    }

    fn add_slice(&mut self, ticks: u32, is_first: bool, is_intra: bool) {
        if std::mem::take(&mut self.has_marker) && !self.has_gap {
            self.judge_marker(is_first);
        }
        let is_other_picture = |picture: &Picture| self.has_gap && picture.ticks != ticks;
        if is_first || self.picture.as_ref().is_some_and(is_other_picture) {
            self.end_picture();
        }
        let has_gap = std::mem::take(&mut self.has_gap);
        let picture = self.picture.get_or_insert(Picture {
            end: 0,
            ticks,
            is_intra,
            loss: match (is_first, has_gap) {
                (false, _) => Loss::Inside,
                (true, true) => Loss::Before,
                (true, false) => Loss::None,
            },
        });
        picture.end = self.bytes.len();
        picture.is_intra &= is_intra;
    }

    fn judge_marker(&mut self, was_right: bool) {
        let is_keyframe = self.picture.as_ref().is_some_and(|last| last.is_intra);
        self.markers = match self.markers {
            _ if !was_right => Markers::Wrong,
            Markers::RightSoFar(count) if is_keyframe || count >= PICTURES_TO_TRUST_MARKERS => {
                Markers::Trusted
            }
            Markers::RightSoFar(count) => Markers::RightSoFar(count + 1),
            settled => settled,
        };
    }

    /// Call this after a packet that has the marker bit.
    pub fn note_marker(&mut self) {
        if self.unit_start.is_none() && self.picture.is_some() {
            self.has_marker = true;
            if self.markers == Markers::Trusted {
                self.end_picture();
            }
        }
    }

    pub fn note_gap(&mut self) {
        if let Some(start) = self.unit_start.take() {
            self.bytes.truncate(start);
        }
        let is_whole = self.has_marker && self.markers == Markers::Trusted;
        if !is_whole && let Some(picture) = &mut self.picture {
            picture.loss = Loss::Inside;
        }
        self.has_gap = true;
    }

    /// Ends the current picture. The units after its last slice belong to the next.
    fn end_picture(&mut self) {
        let Some(picture) = self.picture.take() else {
            return;
        };
        let mut next = Vec::with_capacity(picture.end);
        next.extend_from_slice(&self.bytes[picture.end..]);
        let mut bytes = std::mem::replace(&mut self.bytes, next);
        bytes.truncate(picture.end);
        if self.finished.len() == MAX_FINISHED_PICTURES {
            self.has_gap = true;
            return;
        }
        self.finished.push_back(AccessUnit {
            bytes,
            ticks: picture.ticks,
            is_keyframe: picture.is_intra,
            loss: picture.loss,
        });
    }

    pub(in crate::source) fn take_finished(&mut self) -> Option<AccessUnit> {
        self.finished.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is an event: a keyframe's or another frame's first slice (`K`, `P`) or further
    /// slice (`k`, `p`), a marker (`.`), a gap (`?`), or a new timestamp (a space).
    fn assembled(events: &str) -> Vec<(usize, Loss)> {
        let (mut assembler, mut ticks) = (Assembler::new(NalCodec::H264), 0);
        for event in events.chars() {
            match event {
                'K' => assembler.add_unit(&[0x65, 0b1011_1000], ticks),
                'k' => assembler.add_unit(&[0x65, 0b0100_1110], ticks),
                'P' => assembler.add_unit(&[0x41, 0b1110_0000], ticks),
                'p' => assembler.add_unit(&[0x41, 0b0101_1000], ticks),
                '.' => assembler.note_marker(),
                '?' => assembler.note_gap(),
                _ => ticks += 1,
            }
        }
        let units = std::iter::from_fn(|| assembler.take_finished());
        units
            .map(|unit| (unit.bytes.len() / 6, unit.loss))
            .collect()
    }

    #[test]
    fn right_markers_end_a_picture_at_once_and_wrong_ones_never() {
        assert_eq!(assembled("Kk. Pp. Pp."), [(2, Loss::None); 3]);
        assert_eq!(assembled("K.k. P.p. P.p."), [(2, Loss::None); 2]);
        assert_eq!(assembled("Kk Pp Pp"), [(2, Loss::None); 2]);
    }

    #[test]
    fn markers_that_go_wrong_later_cost_one_picture() {
        let losses = assembled("K. P. P.p. P.p. P.p.");
        assert_eq!(losses[3..], [(1, Loss::Inside), (2, Loss::None)]);
    }

    #[test]
    fn a_gap_touches_the_pictures_that_it_may_have_cut() {
        let losses = |events| Vec::from_iter(assembled(events).iter().skip(2).map(|unit| unit.1));
        assert_eq!(
            losses("K. P. P? p. P."),
            [Loss::Inside, Loss::Inside, Loss::None]
        );
        assert_eq!(losses("K. P. ? P. P."), [Loss::Before, Loss::None]);
        assert_eq!(losses("K. P. K?k. P."), [Loss::Inside, Loss::None]);
    }

    #[test]
    fn a_keyframe_that_is_joined_after_its_first_slice_is_incomplete() {
        assert_eq!(assembled("k. P")[0].1, Loss::Inside);
    }

    #[test]
    fn parameter_sets_and_a_slice_in_one_unit_are_told_apart() {
        let mut assembler = Assembler::new(NalCodec::H264);
        assembler.add_unit(&[0x67, 1, 0, 0, 1, 0x65, 0b1011_1000], 0);
        assembler.end_picture();
        assert!(assembler.take_finished().unwrap().is_keyframe);
    }

    #[test]
    fn a_flood_of_pictures_is_cut_short_and_counts_as_a_loss() {
        let mut assembler = Assembler::new(NalCodec::H264);
        (0..1000).for_each(|_| assembler.add_unit(&[0x41, 0b1110_0000], 0));
        let kept = std::iter::from_fn(|| assembler.take_finished()).count();
        assert_eq!(kept, MAX_FINISHED_PICTURES);
        assembler.end_picture();
        assert_eq!(assembler.take_finished().unwrap().loss, Loss::Before);
    }

    #[test]
    fn an_endless_unit_is_dropped() {
        let mut assembler = Assembler::new(NalCodec::H264);
        assembler.begin_unit(&[0x65], 0);
        (0..20).for_each(|_| assembler.extend_unit(&vec![1; 1 << 20]));
        assert!(assembler.bytes.is_empty());
    }
}

//! Detects activity in a scene from the sizes of its encoded frames.
//!
//! At a variable bit rate, a frame that repeats the previous one takes few bytes, and anything that
//! moves adds to them. Limits are learned from the latest GOPs in which no track moved. At a
//! constant bit rate, or with strong noise, quiet frames are so large that an object would not show.

use std::collections::VecDeque;

/// How many quiet GOPs are remembered. A limit is their median, so one with a short visit in it
/// does not raise it.
const QUIET_GOPS: usize = 5;
/// Sizes are not called informative on the evidence of fewer.
const MIN_QUIET_GOPS: usize = 2;
/// Later frames of a GOP are compared with the limit, but not remembered.
const MAX_GOP_FRAMES: usize = 1024;

/// A GOP's usual size is this quantile. That is a P frame even where three of four are B frames,
/// and leaves out the few frames that redraw an on-screen clock.
const USUAL_QUANTILE: f32 = 0.8;
/// A frame is large if it exceeds the usual size by this factor, plus a margin.
const LARGE_FACTOR: f32 = 1.25;
/// That margin, as a share of a keyframe and at the least.
const MARGIN_SHARE: f32 = 0.001;
const MIN_MARGIN_BYTES: f32 = 16.0;
/// Encoders refine the image at fixed places in a GOP. There a frame must also exceed the size
/// that is usual for its place, by this factor.
const PLACE_FACTOR: f32 = 1.5;
/// Sizes are informative if the limit is at most this share of a keyframe.
const MAX_LIMIT_SHARE: f32 = 0.02;

/// Activity is this many large frames among the latest 16.
const MIN_LARGE_FRAMES: u32 = 4;

/// For how many GOPs sizes count as uninformative after tracks moved and no size showed it.
const DISTRUST_GOPS: u32 = 300;

#[derive(Default)]
struct Gop {
    keyframe: u32,
    others: Vec<u32>,
}

struct QuietGop {
    gop: Gop,
    usual: u32,
}

#[derive(Default)]
pub struct SizeModel {
    quiet: VecDeque<QuietGop>,
    /// `None` before the first keyframe.
    current: Option<Gop>,
    /// `None` until a quiet GOP has been seen.
    limit: Option<usize>,
    is_limit_low: bool,
    /// One bit for each of the latest frames, set if it was large.
    large: u16,
    gop_showed_activity: bool,
    /// Whether sizes have shown the present run of GOPs with moving tracks, or the GOP before it.
    run_was_shown: bool,
    is_in_run: bool,
    distrust: u32,
}

impl SizeModel {
    /// Starts a GOP. `had_motion` says whether a track moved during the one that ends.
    pub fn note_keyframe(&mut self, bytes: usize, had_motion: bool) {
        let next = Gop {
            keyframe: saturated(bytes),
            others: Vec::new(),
        };
        let Some(ended) = self.current.replace(next) else {
            return;
        };
        self.check_against_tracks(had_motion);
        if !had_motion && !ended.others.is_empty() {
            self.learn(ended);
        }
    }

    /// Call this for each frame that is not a keyframe.
    pub fn note_frame(&mut self, bytes: usize) {
        let Some(current) = &mut self.current else {
            return;
        };
        let place = current.others.len();
        if place < MAX_GOP_FRAMES {
            current.others.push(saturated(bytes));
        }
        let is_large = self.limit.is_some_and(|limit| bytes > limit)
            && bytes as f32 > PLACE_FACTOR * self.usual_at(place) as f32;
        self.large = (self.large << 1) | u16::from(is_large);
        self.gop_showed_activity |= self.shows_activity();
    }

    /// Whether the latest frames were larger than those of the quiet scene.
    pub fn shows_activity(&self) -> bool {
        self.large.count_ones() >= MIN_LARGE_FRAMES
    }

    /// How many frames before the latest the activity may have begun. That allows for a keyframe
    /// among them.
    pub fn frames_since_onset(&self) -> u64 {
        (u16::BITS - self.large.leading_zeros()).into()
    }

    /// Whether an object that moves can be expected to show in the sizes.
    pub fn is_informative(&self) -> bool {
        self.is_limit_low && self.quiet.len() >= MIN_QUIET_GOPS && self.distrust == 0
    }

    /// No frame of up to this many bytes counts as large.
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    fn check_against_tracks(&mut self, had_motion: bool) {
        let was_shown = std::mem::take(&mut self.gop_showed_activity) || self.limit.is_none();
        self.distrust = self.distrust.saturating_sub(1);
        if had_motion {
            self.run_was_shown |= was_shown;
        } else {
            if self.is_in_run && !self.run_was_shown {
                self.distrust = DISTRUST_GOPS;
            }
            self.run_was_shown = was_shown;
        }
        self.is_in_run = had_motion;
    }

    fn learn(&mut self, gop: Gop) {
        if self.quiet.len() == QUIET_GOPS {
            self.quiet.pop_front();
        }
        let usual = quantile(gop.others.iter().copied(), USUAL_QUANTILE);
        self.quiet.push_back(QuietGop { gop, usual });
        let usual = quantile(self.quiet.iter().map(|quiet| quiet.usual), 0.5) as f32;
        let keyframe = quantile(self.quiet.iter().map(|quiet| quiet.gop.keyframe), 0.5) as f32;
        let limit = LARGE_FACTOR * usual + (MARGIN_SHARE * keyframe).max(MIN_MARGIN_BYTES);
        self.limit = Some(limit as usize);
        self.is_limit_low = limit <= MAX_LIMIT_SHARE * keyframe;
    }

    fn usual_at(&self, place: usize) -> u32 {
        let size_at = |quiet: &QuietGop| quiet.gop.others.get(place).copied().unwrap_or(0);
        quantile(self.quiet.iter().map(size_at), 0.5)
    }
}

fn saturated(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

/// The lower of two values where the quantile lies between them, and zero if there are none.
fn quantile(values: impl Iterator<Item = u32>, share: f32) -> u32 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    let index = values.len().saturating_sub(1) as f32 * share;
    values.get(index as usize).copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYFRAME: usize = 120_000;

    /// Plays one GOP of 50 frames, and returns the place at which activity first showed.
    fn play(
        model: &mut SizeModel,
        had_motion: bool,
        size: impl Fn(usize) -> usize,
    ) -> Option<usize> {
        let mut first = None;
        for place in 0..49 {
            model.note_frame(size(place));
            first = first.or(model.shows_activity().then_some(place));
        }
        model.note_keyframe(KEYFRAME, had_motion);
        first
    }

    fn trained(size: impl Fn(usize) -> usize + Copy) -> SizeModel {
        let mut model = SizeModel::default();
        model.note_keyframe(KEYFRAME, false);
        for _ in 0..3 {
            assert_eq!(play(&mut model, false, size), None);
        }
        model
    }

    /// A quiet camera that refines its image after each keyframe and in the middle of each GOP.
    fn refining(place: usize) -> usize {
        match place % 25 {
            0 => 30_000,
            1..=3 => 4000,
            _ => 300 + place * 37 % 200,
        }
    }

    #[test]
    fn a_small_object_shows_within_four_frames_and_refinement_never_does() {
        let mut model = trained(refining);
        assert!(model.is_informative());
        let visit = |place| refining(place) + if place >= 10 { 600 } else { 0 };
        assert_eq!(play(&mut model, true, visit), Some(13));
    }

    #[test]
    fn an_object_that_shows_only_in_p_frames_between_b_frames_is_seen() {
        let quiet = |place| if place % 4 == 0 { 500 } else { 40 };
        let mut model = trained(quiet);
        assert_eq!(play(&mut model, true, |place| 3 * quiet(place)), Some(12));
    }

    #[test]
    fn a_constant_bit_rate_is_uninformative_however_steady() {
        assert!(!trained(|_| 15_000).is_informative());
    }

    #[test]
    fn one_visit_that_no_track_followed_does_not_raise_the_limit() {
        let mut model = trained(refining);
        let limit = model.limit();
        play(&mut model, false, |_| 20_000);
        assert_eq!(model.limit(), limit);
    }

    #[test]
    fn sizes_that_missed_a_moving_track_are_distrusted_for_a_time() {
        let mut model = trained(refining);
        for had_motion in [true, true, false] {
            play(&mut model, had_motion, refining);
        }
        assert!(!model.is_informative());
        for _ in 0..DISTRUST_GOPS {
            play(&mut model, false, refining);
        }
        assert!(model.is_informative());
    }
}

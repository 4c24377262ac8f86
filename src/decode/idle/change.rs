//! Compares the thumbnails of an idle camera's keyframes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::geometry::Size;

/// A cell has changed if its mean differs by more grey levels than this, and than the noise.
const MIN_DIFFERENCE: f32 = 8.0;
/// The noise is this many times the median difference of all cells.
const NOISE_FACTOR: f32 = 6.0;
/// A median difference above this is a new image, not noise.
const MAX_NOISE: f32 = 4.0;
const MIN_CHANGED_CELLS: usize = 2;
/// A change of brightness up to this factor is exposure or daylight, and is divided out.
const MAX_GAIN: f32 = 1.25;

/// A cell is left out once it has woken the camera this often with no moving track to follow.
const FALSE_WAKES_TO_IGNORE: u8 = 3;
/// It counts again once it has not changed for this long.
const IGNORE_FOR: Duration = Duration::from_secs(900);
/// The most of the image that may be left out. A camera with more restless parts stays awake.
const MAX_IGNORED_SHARE: f32 = 0.05;
/// On-screen clocks are in this share of the rows at the top or the bottom. There one false wake
/// is enough, and it covers the neighbouring digits.
const CLOCK_BAND_SHARE: f32 = 0.125;
const CLOCK_REACH_CELLS: usize = 4;

/// The mean luma of each cell of a frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Thumbnail {
    pub size: Size,
    pub cells: Vec<u8>,
}

struct Restless {
    false_wakes: u8,
    changed_at: Duration,
}

#[derive(Default)]
pub struct ChangeDetector {
    /// The latest keyframe that was found unchanged.
    reference: Option<Thumbnail>,
    /// The cells that have caused false wakes.
    restless: BTreeMap<usize, Restless>,
    /// The cells that differed in the latest changed keyframe.
    changed: Vec<usize>,
}

impl ChangeDetector {
    /// Starts an idle period, whose first keyframe is then the reference. `had_motion` says
    /// whether a track has moved since the previous period.
    pub fn begin(&mut self, time: Duration, had_motion: bool) {
        self.restless
            .retain(|_, cell| time.saturating_sub(cell.changed_at) < IGNORE_FOR);
        let changed = std::mem::take(&mut self.changed);
        if let Some(reference) = self.reference.take()
            && !had_motion
        {
            self.note_false_wake(&changed, reference.size, time);
        }
    }

    /// Whether `current` differs from the reference. If not, it becomes the reference.
    pub fn has_changed(&mut self, current: Thumbnail, time: Duration) -> bool {
        if let Some(reference) = &self.reference {
            let Some(differing) = differing_cells(reference, &current) else {
                self.changed.clear();
                return true;
            };
            let changed: Vec<_> = differing
                .into_iter()
                .filter(|&cell| !self.ignores(cell, time))
                .collect();
            if changed.len() >= MIN_CHANGED_CELLS {
                self.changed = changed;
                return true;
            }
        }
        self.reference = Some(current);
        false
    }

    /// Whether a change of `cell` at `time` is left out, which it then goes on being.
    fn ignores(&mut self, cell: usize, time: Duration) -> bool {
        let Some(known) = self.restless.get_mut(&cell) else {
            return false;
        };
        let is_ignored = known.false_wakes >= FALSE_WAKES_TO_IGNORE
            && time.saturating_sub(known.changed_at) < IGNORE_FOR;
        if is_ignored {
            known.changed_at = time;
        }
        is_ignored
    }

    fn note_false_wake(&mut self, cells: &[usize], size: Size, time: Duration) {
        let (width, height) = (size.width as usize, size.height as usize);
        let band = (height as f32 * CLOCK_BAND_SHARE).ceil() as usize;
        let mut counts = BTreeMap::new();
        for &cell in cells {
            let (row, column) = (cell / width, cell % width);
            if row < band || row + band >= height {
                let last = (column + CLOCK_REACH_CELLS).min(width - 1);
                let columns = column.saturating_sub(CLOCK_REACH_CELLS)..=last;
                counts.extend(columns.map(|x| (row * width + x, FALSE_WAKES_TO_IGNORE)));
            } else {
                counts.insert(cell, 1);
            }
        }
        let is_new = |cell: &&usize| !self.restless.contains_key(cell);
        let total = self.restless.len() + counts.keys().filter(is_new).count();
        if total as f32 > MAX_IGNORED_SHARE * size.area() as f32 {
            return;
        }
        for (cell, count) in counts {
            let before = self.restless.get(&cell).map_or(0, |cell| cell.false_wakes);
            let restless = Restless {
                false_wakes: before.saturating_add(count),
                changed_at: time,
            };
            self.restless.insert(cell, restless);
        }
    }
}

/// `None` if the two are not images of the same scene in the same light.
fn differing_cells(reference: &Thumbnail, current: &Thumbnail) -> Option<Vec<usize>> {
    if reference.size != current.size || current.cells.is_empty() {
        return None;
    }
    let pairs = || {
        let cells = reference.cells.iter().zip(&current.cells);
        cells.map(|(&before, &now)| (f32::from(before) + 1.0, f32::from(now) + 1.0))
    };
    // A median, so that an object does not count as a change of light.
    let gain = median(pairs().map(|(before, now)| now / before).collect());
    let differences: Vec<_> = pairs()
        .map(|(before, now)| (now - gain * before).abs())
        .collect();
    let noise = median(differences.clone());
    if gain.max(gain.recip()) > MAX_GAIN || noise > MAX_NOISE {
        return None;
    }
    let threshold = MIN_DIFFERENCE.max(NOISE_FACTOR * noise);
    let cells = 0..differences.len();
    Some(cells.filter(|&at| differences[at] > threshold).collect())
}

fn median(mut values: Vec<f32>) -> f32 {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Size = Size::new(80, 48);
    const NOW: Duration = Duration::ZERO;

    /// A textured scene with noise, and a dark object of 2 by 3 cells at `object`.
    fn scene(seed: u64, gain: f32, object: Option<(usize, usize)>) -> Thumbnail {
        let mut noise = fastrand::Rng::with_seed(seed);
        let level = |cell: usize| {
            let (x, y) = (cell % 80, cell / 80);
            let is_object = object.is_some_and(|(left, top)| {
                (left..left + 2).contains(&x) && (top..top + 3).contains(&y)
            });
            let level = 70 + (x * 7 + y * 13) % 90 - if is_object { 20 } else { 0 };
            (level as f32 * gain) as u8 + noise.u8(0..3)
        };
        Thumbnail {
            size: SIZE,
            cells: (0..SIZE.area()).map(level).collect(),
        }
    }

    /// Whether `current` wakes a camera that went idle on the empty scene.
    fn wakes(detector: &mut ChangeDetector, had_motion: bool, current: Thumbnail) -> bool {
        detector.begin(NOW, had_motion);
        assert!(!detector.has_changed(scene(0, 1.0, None), NOW));
        detector.has_changed(current, NOW)
    }

    #[test]
    fn a_small_object_or_a_lost_image_is_a_change_and_noise_or_daylight_is_not() {
        let changes = |current| wakes(&mut ChangeDetector::default(), true, current);
        assert!(!changes(scene(1, 1.0, None)));
        assert!(!changes(scene(1, 1.15, None)));
        assert!(changes(scene(1, 1.15, Some((40, 20)))));
        assert!(changes(scene(1, 0.1, None)));
        assert!(changes(Thumbnail {
            size: SIZE,
            cells: vec![115; SIZE.area()],
        }));
    }

    #[test]
    fn a_clock_is_left_out_after_one_false_wake_and_a_bush_after_three() {
        let count = |object, had_motion| {
            let mut detector = ChangeDetector::default();
            let woke = |_: &u32| wakes(&mut detector, had_motion, scene(1, 1.0, Some(object)));
            (0..6).filter(woke).count()
        };
        assert_eq!(count((70, 1), false), 1);
        assert_eq!(count((40, 20), false), 3);
        assert_eq!(count((70, 1), true), 6);
    }

    #[test]
    fn a_part_that_has_come_to_rest_counts_again() {
        let mut detector = ChangeDetector::default();
        let clock = || scene(1, 1.0, Some((70, 1)));
        assert!(wakes(&mut detector, false, clock()));
        detector.begin(NOW, false);
        assert!(!detector.has_changed(scene(0, 1.0, None), NOW));
        assert!(detector.has_changed(clock(), IGNORE_FOR));
    }

    #[test]
    fn a_large_restless_part_is_never_left_out() {
        let mut detector = ChangeDetector::default();
        let mut traffic = scene(1, 1.0, None);
        traffic.cells[1600..2000].fill(255);
        assert!((0..6).all(|_| wakes(&mut detector, false, traffic.clone())));
    }
}

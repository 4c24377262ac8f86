//! How well a frame shows a track, as far as boxes and scores tell.

use crate::geometry::{Rect, Size};
use crate::object::{DetectorKind, DetectorRun, Measurement};
use crate::track::Track;

/// A box with this side, the root of its area, fills the input of most models.
const FULL_SIDE: f32 = 224.0;
/// A detection is a track's if their boxes have at least this IoU.
const MIN_IOU: f32 = 0.4;
/// A box this near the picture's edge, in pixels, probably shows only a part of its object.
const EDGE: f32 = 2.0;
const EDGE_FACTOR: f32 = 0.5;
/// A box is clear while no other covers more than this fraction of it.
const MAX_CLEAR_OVERLAP: f32 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Framing {
    /// The track's box in the frame that the detector saw.
    pub region: Rect,
    /// Above 0, and at most 1. Times the view's sharpness, it is the view's quality.
    pub quality: f32,
    /// The object is inside the picture, and no other hides much of it.
    pub is_clear: bool,
}

impl Framing {
    /// `None` if `run` did not find `track`. `tracks` are all that are in view, in a picture of `size`.
    pub fn of(track: &Track, run: &DetectorRun, tracks: &[Track], size: Size) -> Option<Self> {
        let (region, score) = found_in(run, track)?;
        let picture = Rect::covering(size);
        let region = region.intersection(picture);
        if region.width < 1.0 || region.height < 1.0 {
            return None;
        }
        let others = tracks.iter().filter(|other| other.id != track.id);
        let covered = others.map(|other| other.rect.intersection(track.rect).area());
        let overlap = (covered.fold(0.0, f32::max) / track.rect.area()).min(1.0);
        let is_whole = picture.contains(region.grown(EDGE));
        let factors = [
            (region.area().sqrt() / FULL_SIDE).min(1.0),
            0.5 + 0.5 * score,
            1.0 - 0.8 * overlap,
            if is_whole { 1.0 } else { EDGE_FACTOR },
        ];
        Some(Self {
            region,
            quality: factors.iter().product(),
            is_clear: is_whole && overlap <= MAX_CLEAR_OVERLAP,
        })
    }
}

/// The box and the score of `track` in the frame of `run`.
fn found_in(run: &DetectorRun, track: &Track) -> Option<(Rect, f32)> {
    track.visible_since?;
    if run.kind == DetectorKind::Motion {
        // A moving object may be several blobs. The run's frame is the present one, as the track's is.
        let mut blobs = run.measurements.iter().map(|one| &one.detection);
        let blob = blobs.find(|blob| blob.label == track.label && blob.rect.touches(track.rect))?;
        return Some((track.rect, blob.score));
    }
    let iou = |one: &Measurement| one.detection.rect.iou(track.rect);
    let near = run.measurements.iter().filter(|one| iou(one) >= MIN_IOU);
    let found = near.max_by(|a, b| iou(a).total_cmp(&iou(b)))?;
    let rect = found.detection.rect.shifted(found.carried * -1.0);
    Some((rect, found.detection.score))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::geometry::Vec2;
    use crate::object::Detection;

    const SIZE: Size = Size::new(1000, 500);
    const BOX: Rect = Rect::new(300.0, 100.0, 50.0, 120.0);

    fn track(id: u64, rect: Rect) -> Track {
        Track {
            id,
            label: "person".into(),
            score: 0.9,
            rect,
            velocity: Vec2::ZERO,
            started: Duration::ZERO,
            last_seen: Duration::ZERO,
            visible_since: Some(Duration::ZERO),
        }
    }

    /// A run with one detection, which flow has carried 20 pixels to the right, to `rect`.
    fn run(rect: Rect, score: f32) -> DetectorRun {
        let label = "person".into();
        let measurement = Measurement {
            detection: Detection { label, score, rect },
            region: Rect::covering(SIZE),
            carried: Vec2::new(20.0, 0.0),
            motion: None,
            appearance: None,
        };
        DetectorRun {
            detector: 0,
            kind: DetectorKind::Network,
            threshold: 0.5,
            label_thresholds: Default::default(),
            age: Duration::from_millis(100),
            regions: Vec::new(),
            measurements: vec![measurement],
        }
    }

    fn framing(rect: Rect, score: f32, other: Option<Rect>) -> Framing {
        let mut tracks = vec![track(1, rect)];
        tracks.extend(other.map(|other| track(2, other)));
        Framing::of(&tracks[0], &run(rect, score), &tracks, SIZE).unwrap()
    }

    #[test]
    fn the_region_is_where_the_detector_saw_the_track() {
        let expected = Rect { x: 280.0, ..BOX };
        assert_eq!(framing(BOX, 0.9, None).region, expected);
        let elsewhere = run(Rect { x: 600.0, ..BOX }, 0.9);
        assert_eq!(Framing::of(&track(1, BOX), &elsewhere, &[], SIZE), None);
    }

    #[test]
    fn size_score_overlap_and_the_edge_each_count() {
        let plain = framing(BOX, 0.9, None);
        let smaller = framing(Rect { width: 30.0, ..BOX }, 0.9, None);
        let weaker = framing(BOX, 0.5, None);
        let hidden = framing(BOX, 0.9, Some(Rect { x: 320.0, ..BOX }));
        let cut = framing(Rect { y: 0.0, ..BOX }, 0.9, None);
        for worse in [smaller, weaker, hidden, cut] {
            assert!(worse.quality < 0.8 * plain.quality, "{worse:?}");
        }
        assert!(plain.is_clear && smaller.is_clear && weaker.is_clear);
        assert!(!hidden.is_clear && !cut.is_clear);
    }
}

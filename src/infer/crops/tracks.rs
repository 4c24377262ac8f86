//! Crops around the known objects that are too small for the whole frame.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::pyramid::{Crop, Pyramid};
use crate::geometry::Rect;

/// The space that a crop leaves around an object, in object sizes: it may have moved, and a box
/// that reaches the crop's edge counts as cut.
const MARGIN: f32 = 0.5;

struct Object {
    /// With its margin, and inside the frame.
    rect: Rect,
    level: usize,
}

impl Object {
    fn is_shown_by(&self, crop: &Crop) -> bool {
        crop.level >= self.level && crop.rect.contains(self.rect)
    }
}

/// A greedy cover of `boxes` with at most `limit` crops. `recent` has the crops that were last
/// run, newest first. The object that has waited longest goes first, so all get their turn when
/// the crops are too few.
pub(super) fn cover(
    pyramid: &Pyramid,
    boxes: impl Iterator<Item = Rect>,
    recent: &VecDeque<Crop>,
    limit: usize,
) -> Vec<Crop> {
    let object = |rect: Rect| {
        let level = pyramid.level_for(rect)?;
        let rect = rect.grown(MARGIN * rect.side());
        let rect = rect.intersection(pyramid.bounds());
        (rect.area() > 0.0).then_some(Object { rect, level })
    };
    let mut objects: Vec<_> = boxes.filter_map(object).collect();
    objects.sort_by_cached_key(|object| {
        let waited = recent.iter().position(|crop| object.is_shown_by(crop));
        Reverse((waited.unwrap_or(usize::MAX), object.level))
    });
    let mut crops = Vec::new();
    while crops.len() < limit && !objects.is_empty() {
        let first = objects.remove(0);
        let crop = crop_around(pyramid, &first, &objects);
        objects.retain(|object| !object.is_shown_by(&crop));
        crops.push(crop);
    }
    crops
}

/// A crop of `first`, placed so that it also shows as many of its nearest neighbours as fit.
fn crop_around(pyramid: &Pyramid, first: &Object, others: &[Object]) -> Crop {
    let size = pyramid.crop_size(first.level);
    // Rounding can move a crop by a pixel.
    let fits = |rect: Rect| rect.width + 2.0 <= size.x && rect.height + 2.0 <= size.y;
    let mut neighbours: Vec<_> = others
        .iter()
        .filter(|other| other.level <= first.level && fits(first.rect.union(other.rect)))
        .collect();
    // Objects that need this level come before those that a coarser crop could show.
    neighbours.sort_by_key(|other| {
        let distance = (other.rect.centre() - first.rect.centre()).length();
        (Reverse(other.level), distance as u32)
    });
    let mut covered = first.rect;
    for neighbour in neighbours {
        let wider = covered.union(neighbour.rect);
        if fits(wider) {
            covered = wider;
        }
    }
    pyramid.crop(first.level, covered.centre())
}

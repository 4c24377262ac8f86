//! Estimates camera motion from the detections, for input that has no images.
//!
//! When the camera turns, all detections miss their predicted boxes by the same offset.

use crate::geometry::Vec2;

/// Fewer objects than this may well move together by themselves.
const MIN_OFFSETS: usize = 3;
/// A median within this many standard errors of zero is noise.
const SIGNIFICANCE: f32 = 2.0;

/// The offset that all of `offsets` share: their median, shrunk by its uncertainty. `None` if that
/// leaves nothing.
pub fn common_offset(offsets: &[Vec2]) -> Option<Vec2> {
    if offsets.len() < MIN_OFFSETS {
        return None;
    }
    let middle = Vec2::new(
        median(offsets.iter().map(|offset| offset.x)),
        median(offsets.iter().map(|offset| offset.y)),
    );
    let spread = median(offsets.iter().map(|&offset| (offset - middle).length()));
    let noise = (SIGNIFICANCE * spread).powi(2) / (offsets.len() - 1) as f32;
    let weight = 1.0 - noise / middle.length().powi(2);
    (weight > 0.0).then(|| middle * weight)
}

fn median(values: impl Iterator<Item = f32>) -> f32 {
    let mut values: Vec<f32> = values.collect();
    values.sort_by(f32::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

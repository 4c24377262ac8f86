//! Finds motion in a frame's thumbnail, which every stream downloads whatever its detectors are.
//!
//! A thumbnail's pixel is the mean of thousands, so it has almost no noise, and an object that
//! covers a tenth of it changes it by several grey levels.

use crate::geometry::{Rect, Size};

/// A change of one grey level can come from rounding.
const MIN_CHANGE: i16 = 2;
/// The threshold rises by this many median absolute deviations of all the changes.
const DEVIATIONS: i16 = 4;

#[derive(Default)]
pub(super) struct MotionFinder {
    /// Each pixel as it was when it last counted as changed, so that slow motion adds up.
    reference: Vec<i16>,
}

impl MotionFinder {
    /// The cells of `frame` that have changed, apart from a change of exposure.
    pub fn update(&mut self, thumbnail: &[u8], size: Size, frame: Size) -> Vec<Rect> {
        if self.reference.len() != thumbnail.len() || thumbnail.is_empty() {
            self.reference = thumbnail.iter().map(|&level| level.into()).collect();
            return Vec::new();
        }
        let pairs = thumbnail.iter().zip(&self.reference);
        let mut changes: Vec<_> = pairs.map(|(&now, then)| i16::from(now) - then).collect();
        let exposure = median(&mut changes);
        for change in &mut changes {
            *change = (*change - exposure).abs();
        }
        let threshold = MIN_CHANGE + DEVIATIONS * median(&mut changes);

        let width = size.width as usize;
        let mut cells = Vec::new();
        for (index, (&now, then)) in thumbnail.iter().zip(&mut self.reference).enumerate() {
            *then = (*then + exposure).clamp(0, 255);
            if (i16::from(now) - *then).abs() >= threshold {
                *then = now.into();
                let cell = Rect::new((index % width) as f32, (index / width) as f32, 1.0, 1.0);
                cells.push(cell.scaled(size.scale_to(frame)));
            }
        }
        cells
    }
}

fn median(values: &mut [i16]) -> i16 {
    *values.select_nth_unstable(values.len() / 2).1
}

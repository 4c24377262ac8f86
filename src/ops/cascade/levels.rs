//! The scales and window positions that a cascade is evaluated at. All rounding follows OpenCV,
//! because any difference would move hits.

use bytemuck::{Pod, Zeroable};

use super::Params;
use crate::frame::{FrameError, MAX_SIDE};
use crate::geometry::Size;
use crate::ops::{Result, require};

/// The maximum number of rounds. A search for the largest object has one round per octave of window
/// size, and may stop after any of them.
pub const ROUNDS: usize = MAX_SIDE.ilog2() as usize;

/// The image at one scale.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Level {
    pub size: Size,
    /// How many windows there are across and down.
    pub windows: Size,
    /// A window's size in the original image.
    pub object: Size,
    pub scale: f32,
    /// Pixels from one window to the next: 1 or 2.
    pub step: u32,
}

impl Level {
    /// The round in which this level is searched. Smaller windows come in later rounds.
    pub fn round(&self, params: &Params) -> usize {
        let octave = if params.largest {
            (self.scale as u32).ilog2()
        } else {
            0
        };
        ROUNDS - 1 - octave as usize
    }
}

/// Replaces `levels` with those of an image, from the largest window to the smallest.
pub fn plan(levels: &mut Vec<Level>, image: Size, window: Size, params: &Params) -> Result<()> {
    params.check()?;
    require(image.width.max(image.height) <= MAX_SIDE, || {
        FrameError::Size(image).to_string()
    })?;
    let factors = std::iter::successors(Some(1.0), |factor| Some(factor * params.scale_factor));
    let fits = |side: u32, limit: u32, factor: f64| {
        (f64::from(side) * factor).round_ties_even() <= f64::from(limit)
    };
    let all = factors
        .take_while(|&factor| {
            fits(window.width, image.width, factor) && fits(window.height, image.height, factor)
        })
        .map(|factor| level(image, window, factor as f32));

    let sizes = params.sizes();
    let allowed =
        |level: &Level| sizes.contains(&level.object.width) && sizes.contains(&level.object.height);
    levels.clear();
    levels.extend(all.clone().filter(allowed));
    // If no scale lies within the size limits, OpenCV uses the nearest one.
    let possible = *sizes.end() >= window.width.max(window.height)
        && *sizes.start() <= image.width.min(image.height);
    if levels.is_empty() && possible {
        let off = |side: u32| side.abs_diff(*sizes.start()).pow(2);
        levels.extend(all.min_by_key(|level| off(level.object.width) + off(level.object.height)));
    }
    levels.retain(|level| level.windows.area() > 0);
    levels.reverse();

    // OpenCV divides the rows among this many stripes, and its rounding sometimes leaves out the
    // last row.
    let finest = levels
        .last()
        .map_or(0, |level| level.size.width + 1 - window.width);
    let stripes = finest.div_ceil(32);
    for level in levels {
        let rows = (level.size.height + 1 - window.height) / level.step;
        let covered = rows.div_ceil(stripes).max(1) * stripes;
        level.windows.height = level.windows.height.min(covered);
    }
    Ok(())
}

fn level(image: Size, window: Size, scale: f32) -> Level {
    let each = |size: Size, change: &dyn Fn(f32) -> f32| {
        let [width, height] =
            [size.width, size.height].map(|side| change(side as f32).round_ties_even() as u32);
        Size::new(width, height)
    };
    let size = each(image, &|side| side / scale);
    let step = if scale >= 2.0 { 1 } else { 2 };
    let positions = Size::new(
        (size.width + 1).saturating_sub(window.width),
        (size.height + 1).saturating_sub(window.height),
    );
    Level {
        size,
        windows: positions.div_ceil(step),
        object: each(window, &|side| side * scale),
        scale,
        step,
    }
}

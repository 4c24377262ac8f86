//! Background subtraction. kernels/background.cu does the same arithmetic in the same order.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::Cpu;
use super::image::View;
use crate::geometry::{Similarity, Vec2};
use crate::ops::Result;
use crate::ops::background::{
    Background, Cell, CoarseFrame, Job, NODE_SPACING, TICKS_PER_SECOND, UNITS_PER_LEVEL,
    UpdateParams,
};
use crate::ops::flow_field::{FlowVector, UNITS_PER_PIXEL};

/// An illumination gain of 1, in fixed point.
const UNIT_GAIN: i32 = 256;
/// Added to luma before a gain is applied. Lighting scales luma and exposure settings offset it,
/// and this approximates both.
const PEDESTAL: i32 = 64 * UNITS_PER_LEVEL;
/// If the gain differs from 1 by more than this, background cells are replaced by the frame instead
/// of being averaged with it.
const MAX_GRADUAL_GAIN: i32 = 12;
/// The minimum number of samples for an estimate of the gain.
const MIN_SAMPLES: usize = 16;

/// The smallest flow in one frame that is not noise, in 32nds of a pixel.
const MIN_FAST_FLOW: i32 = 16;
/// The side of a cell, in the flow's units.
const UNITS_PER_CELL: i32 = 2 * UNITS_PER_PIXEL;
/// The change of luma that flow may leave unexplained, for noise and interpolation.
const MAX_RESIDUAL: i32 = 8 * UNITS_PER_LEVEL;
/// Foreground that has not moved for this long is a change of the scene, and becomes background.
const MAX_STATIC_TICKS: i32 = TICKS_PER_SECOND as i32 / 2;

impl Background for Cpu {
    fn update_background<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()> {
        for job in jobs {
            job.check()?;
            let frame = FrameView::new(&job.frame);
            let rows = job
                .after
                .cells
                .par_rows_mut()
                .zip(job.mask.par_rows_mut())
                .enumerate();
            let Some(before) = job.before else {
                rows.for_each(|(y, (cells, mask))| {
                    for (x, cell) in (0..).zip(cells) {
                        *cell = frame.cell(x, y as i32);
                    }
                    mask.fill(0);
                });
                job.after.subcell_offset[0] = Vec2::ZERO;
                continue;
            };
            let previous = PreviousModel {
                cells: before.cells.view(),
                luma: job.previous_luma.view(),
                subcell_offset: before.subcell_offset[0],
                flow: job.flow.vectors.view(),
                flow_shift: job.flow.shift,
                camera_motion: job.camera_motion[0],
                camera_moves: job.camera_motion[0] != Similarity::IDENTITY,
            };
            job.after.subcell_offset[0] = previous.next_subcell_offset();
            job.after
                .gains
                .par_rows_by(2)
                .enumerate()
                .for_each(|(y, nodes)| {
                    for (x, gain) in (0..).zip(nodes) {
                        *gain = measure_gain(&frame, &previous, x, y as i32);
                    }
                });
            let gains = job.after.gains.view();
            rows.for_each(|(y, (cells, mask))| {
                dispatch!(Level::new(), _ => {
                    update_row(frame, previous, gains, job.params, y, cells, mask);
                });
            });
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(super) struct FrameView<'a> {
    luma: View<'a, u8>,
    chroma: View<'a, [u8; 2]>,
}

impl<'a> FrameView<'a> {
    pub(super) fn new(frame: &CoarseFrame<'a, Cpu>) -> Self {
        Self {
            luma: frame.luma.view(),
            chroma: frame.chroma.view(),
        }
    }

    /// A cell initialised from this frame alone.
    #[inline(always)]
    pub(super) fn cell(&self, x: i32, y: i32) -> Cell {
        let luma = |right, down| self.luma.clamped(x + right, y + down);
        let to_units = |level: u8| i16::from(level) * UNITS_PER_LEVEL as i16;
        let [blue, red] = self.chroma.clamped(x, y);
        let edge =
            to_units(luma(1, 0).abs_diff(luma(-1, 0))) + to_units(luma(0, 1).abs_diff(luma(0, -1)));
        Cell {
            colour: [to_units(luma(0, 0)), to_units(blue), to_units(red)],
            edge,
            ..Cell::default()
        }
    }
}

/// The model after the previous frame, with the motion since then.
#[derive(Clone, Copy)]
struct PreviousModel<'a> {
    cells: View<'a, Cell>,
    luma: View<'a, u8>,
    subcell_offset: Vec2,
    flow: View<'a, FlowVector>,
    flow_shift: u32,
    camera_motion: Similarity,
    camera_moves: bool,
}

impl PreviousModel<'_> {
    /// The displacement of a cell by the camera motion, in pixels.
    #[inline(always)]
    fn camera_shift(&self, x: i32, y: i32) -> Vec2 {
        let point = Vec2::new((2 * x + 1) as f32, (2 * y + 1) as f32);
        self.camera_motion.apply(point) - point
    }

    /// The same in the flow's units.
    #[inline(always)]
    fn camera_flow(&self, x: i32, y: i32) -> [i32; 2] {
        if !self.camera_moves {
            return [0; 2];
        }
        let units = self.camera_shift(x, y) * UNITS_PER_PIXEL as f32;
        [to_int(units.x), to_int(units.y)]
    }

    fn next_subcell_offset(&self) -> Vec2 {
        if !self.camera_moves {
            return self.subcell_offset;
        }
        let in_cells = self.camera_shift(self.cells.width as i32 / 2, self.cells.height as i32 / 2)
            * 0.5
            + self.subcell_offset;
        in_cells - Vec2::new(in_cells.x.round_ties_even(), in_cells.y.round_ties_even())
    }

    /// The model's cell that the camera motion brings to `(x, y)`, and its flow without the camera
    /// motion. `None` if it comes from outside the model.
    #[inline(always)]
    fn at(&self, mut x: i32, mut y: i32) -> Option<(Cell, [i32; 2])> {
        let camera_shift = self.camera_flow(x, y);
        if self.camera_moves {
            let in_cells = self.camera_shift(x, y) * 0.5 + self.subcell_offset;
            x -= to_int(in_cells.x);
            y -= to_int(in_cells.y);
        }
        if x as usize >= self.cells.width || y as usize >= self.cells.height {
            return None;
        }
        let [across, down] = self
            .flow
            .clamped((2 * x) >> self.flow_shift, (2 * y) >> self.flow_shift);
        Some((
            self.cells.row(y as usize)[x as usize],
            [
                i32::from(across) - camera_shift[0],
                i32::from(down) - camera_shift[1],
            ],
        ))
    }
}

#[inline(always)]
fn to_int(value: f32) -> i32 {
    value.clamp(-65536.0, 65536.0).round_ties_even() as i32
}

/// Bilinear interpolation at a position in the flow's units. The result is in a cell's units.
#[inline(always)]
fn interpolate(luma: View<u8>, x: i32, y: i32) -> i32 {
    let split = |at: i32| (at.div_euclid(UNITS_PER_CELL), at.rem_euclid(UNITS_PER_CELL));
    let ((left, across), (top, down)) = (split(x), split(y));
    let blend =
        |first: i32, second: i32, along: i32| first * (UNITS_PER_CELL - along) + second * along;
    let row = |y| {
        blend(
            luma.clamped(left, y).into(),
            luma.clamped(left + 1, y).into(),
            across,
        )
    };
    blend(row(top), row(top + 1), down) / (UNITS_PER_CELL * UNITS_PER_CELL / UNITS_PER_LEVEL)
}

/// A cell's `flow` if that explains at least half of its change since the previous frame, and
/// otherwise zero. A change of light gives large vectors too, but to places that look no more alike.
///
/// At an object's leading edge only what arrives has a match, and at its trailing edge only what
/// leaves, so either is enough.
#[inline(always)]
fn verified_flow(
    luma: View<u8>,
    previous: PreviousModel,
    x: i32,
    y: i32,
    flow: [i32; 2],
) -> [i32; 2] {
    if flow == [0; 2] {
        return flow;
    }
    let camera_flow = previous.camera_flow(x, y);
    let (now_x, now_y) = (x * UNITS_PER_CELL, y * UNITS_PER_CELL);
    let (then_x, then_y) = (now_x - camera_flow[0], now_y - camera_flow[1]);
    let now = i32::from(luma.clamped(x, y)) * UNITS_PER_LEVEL;
    let then = interpolate(previous.luma, then_x, then_y);
    let source = interpolate(previous.luma, then_x - flow[0], then_y - flow[1]);
    let destination = interpolate(luma, now_x + flow[0], now_y + flow[1]);
    let residual = (now - source).abs().min((then - destination).abs());
    if residual <= (now - then).abs() / 2 + MAX_RESIDUAL {
        flow
    } else {
        [0; 2]
    }
}

/// The median illumination gain at 8x8 sample positions, leaving out those in motion. `None` if too
/// few remain.
fn median_gain(
    frame: &FrameView,
    previous: &PreviousModel,
    position: impl Fn(i32, i32) -> (i32, i32),
) -> Option<i32> {
    let (mut gains, mut count) = ([0; 64], 0);
    for (x, y) in (0..64).map(|sample| position(sample % 8, sample / 8)) {
        let inside = (x as usize) < frame.luma.width && (y as usize) < frame.luma.height;
        if let Some((cell, flow)) = previous.at(x, y)
            && inside
            && !cell.has_moved()
            && flow[0].abs() + flow[1].abs() < 2 * MIN_FAST_FLOW
        {
            let now = i32::from(frame.luma.clamped(x, y)) * UNITS_PER_LEVEL;
            let then = i32::from(cell.colour[0]);
            gains[count] =
                ((now + PEDESTAL) * UNIT_GAIN + (then + PEDESTAL) / 2) / (then + PEDESTAL);
            count += 1;
        }
    }
    (count >= MIN_SAMPLES).then(|| *gains[..count].select_nth_unstable(count / 2).1)
}

/// The illumination gain around one node. Where a large object hides the background, the whole
/// image's gain is used: a white car changes the camera's exposure, and would otherwise leave a
/// trail.
fn measure_gain(frame: &FrameView, previous: &PreviousModel, node_x: i32, node_y: i32) -> i32 {
    let near = |node: i32, index: i32| node * NODE_SPACING as i32 + 8 * index - 28;
    let over = |side: usize, index: i32| side as i32 * (2 * index + 1) / 16;
    let View { width, height, .. } = frame.luma;
    let around_node = |column, row| (near(node_x, column), near(node_y, row));
    let whole_image = |column, row| (over(width, column), over(height, row));
    median_gain(frame, previous, around_node)
        .or_else(|| median_gain(frame, previous, whole_image))
        .unwrap_or(UNIT_GAIN)
}

/// The views are passed by value. Behind a reference that the dispatched closure captures, their
/// fields would be loaded again after each store to `cells`.
#[inline(always)]
fn update_row(
    frame: FrameView,
    previous: PreviousModel,
    gains: View<i32>,
    params: UpdateParams,
    y: usize,
    cells: &mut [Cell],
    mask: &mut [u8],
) {
    const SPACING: usize = NODE_SPACING as usize;
    let blend = |first: i32, second: i32, along: usize| {
        first * (SPACING - along) as i32 + second * along as i32
    };
    let node = |x: usize| {
        blend(
            gains.row(y / SPACING)[x],
            gains.row(y / SPACING + 1)[x],
            y % SPACING,
        )
    };
    for (span, (cells, mask)) in cells
        .chunks_mut(SPACING)
        .zip(mask.chunks_mut(SPACING))
        .enumerate()
    {
        let (left, right) = (node(span), node(span + 1));
        for (along, (cell, differs)) in cells.iter_mut().zip(mask).enumerate() {
            let (x, y) = ((span * SPACING + along) as i32, y as i32);
            let now = frame.cell(x, y);
            let gain = (blend(left, right, along) + 512) >> 10;
            *cell = match previous.at(x, y) {
                Some((then, flow)) => {
                    let flow = || verified_flow(frame.luma, previous, x, y, flow);
                    update(then, now, flow, gain, previous.camera_moves, params)
                }
                None => now,
            };
            *differs = (cell.age > 0).into();
        }
    }
}

/// `flow` is called only for a foreground cell, since few are.
#[inline(always)]
fn update(
    mut cell: Cell,
    now: Cell,
    flow: impl FnOnce() -> [i32; 2],
    gain: i32,
    camera_moves: bool,
    params: UpdateParams,
) -> Cell {
    let uncorrected = i32::from(cell.colour[0]);
    let corrected = ((((uncorrected + PEDESTAL) * gain + UNIT_GAIN / 2) >> 8) - PEDESTAL)
        .clamp(0, 255 * UNITS_PER_LEVEL);
    cell.colour[0] = corrected as i16;
    let difference =
        |channel: usize| (i32::from(now.colour[channel]) - i32::from(cell.colour[channel])).abs();
    let distance = difference(0) + difference(1) + difference(2);
    // Edges are noisy, and more so under camera motion, when the model is misaligned by up to half
    // a cell.
    let edge_margin = (i32::from(cell.edge) >> 3) * if camera_moves { 3 } else { 1 };
    // Allows for an error in the estimated gain. Foreground cells get no such margin, or an object
    // could be absorbed into the model.
    let gain_margin = if cell.age == 0 {
        (corrected - uncorrected).abs() / 2
    } else {
        0
    };
    let limit = i32::from(params.threshold) * UNITS_PER_LEVEL
        + 2 * i32::from(cell.noise)
        + edge_margin
        + gain_margin;

    if distance <= limit {
        if (gain - UNIT_GAIN).abs() > MAX_GRADUAL_GAIN {
            return Cell {
                noise: cell.noise,
                ..now
            };
        }
        let learn = |old: i16, new: i32| {
            (i32::from(old) + (((new - i32::from(old)) * i32::from(params.rate) + 2048) >> 12))
                as i16
        };
        let colour = |channel: usize| learn(cell.colour[channel], now.colour[channel].into());
        let edge = learn(cell.edge, now.edge.into());
        let noise = learn(cell.noise, distance.min(32 * UNITS_PER_LEVEL));
        return Cell {
            colour: [colour(0), colour(1), colour(2)],
            edge,
            noise,
            ..Cell::default()
        };
    }

    let flow = flow();
    let travel =
        |axis: usize| (i32::from(cell.travel[axis]) + flow[axis]).clamp(-32767, 32767) as i16;
    cell.travel = [travel(0), travel(1)];
    let is_fast = cell.has_moved() && flow[0].abs() + flow[1].abs() >= MIN_FAST_FLOW;
    let age = if is_fast || cell.age == 0 {
        1
    } else {
        i32::from(cell.age) + i32::from(params.elapsed)
    };
    // Until a cell counts as having moved, each pixel of travel keeps it foreground for another
    // second.
    let allowed = if cell.has_moved() {
        params.hold.into()
    } else {
        MAX_STATIC_TICKS + 2 * cell.distance_travelled()
    };
    if age > allowed.max(1) {
        Cell {
            noise: cell.noise,
            ..now
        }
    } else {
        Cell {
            age: age as u16,
            ..cell
        }
    }
}

use multiversion::multiversion;
use rayon::prelude::*;

use super::Cpu;
use super::image::View;
use crate::geometry::{Similarity, Vec2};
use crate::ops::Result;
use crate::ops::background::{
    Background, Cell, CoarseFrame, Job, LEVEL, NODE_SPACING, TICKS_PER_SECOND, UpdateParams,
};
use crate::ops::flow_field::{FlowVector, UNITS_PER_PIXEL};

const UNIT_GAIN: i32 = 256;
/// Light multiplies and exposure settings add. A gain on luma plus this is close to both.
const PEDESTAL: i32 = 64 * LEVEL;
/// Past this change of gain, the model takes the new light on at once.
const SUDDEN_GAIN: i32 = 12;
/// Fewer samples than this say nothing about the light.
const LEAST_SAMPLES: usize = 16;

/// Flow of this much in one frame, in 32nds of a pixel, is more than noise.
const FAST: i32 = 16;
/// What differs for longer than this without travelling is a change of the scene, not an object.
const GRACE: i32 = TICKS_PER_SECOND as i32 / 2;

impl Background for Cpu {
    fn update_background<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()> {
        for job in jobs {
            job.check()?;
            let present = Present::new(&job.frame);
            let rows = job
                .after
                .cells
                .par_rows_mut()
                .zip(job.mask.par_rows_mut())
                .enumerate();
            let Some(before) = job.before else {
                rows.for_each(|(y, (cells, mask))| {
                    (0..)
                        .zip(cells)
                        .for_each(|(x, cell)| *cell = present.cell(x, y as i32));
                    mask.fill(0);
                });
                job.after.owed[0] = Vec2::ZERO;
                continue;
            };
            let past = Past {
                cells: before.cells.view(),
                owed: before.owed[0],
                flow: job.flow.vectors.view(),
                flow_shift: job.flow.shift,
                camera_motion: job.camera_motion[0],
                camera_moves: job.camera_motion[0] != Similarity::IDENTITY,
            };
            job.after.owed[0] = past.still_owed();
            job.after
                .gains
                .par_rows_by(2)
                .enumerate()
                .for_each(|(y, nodes)| {
                    (0..)
                        .zip(nodes)
                        .for_each(|(x, gain)| *gain = measure_gain(&present, &past, x, y as i32));
                });
            let gains = job.after.gains.view();
            rows.for_each(|(y, (cells, mask))| {
                update_row(&present, &past, &gains, job.params, y, cells, mask)
            });
        }
        Ok(())
    }
}

pub(super) struct Present<'a> {
    luma: View<'a, u8>,
    chroma: View<'a, [u8; 2]>,
}

impl<'a> Present<'a> {
    pub(super) fn new(frame: &CoarseFrame<'a, Cpu>) -> Self {
        Self {
            luma: frame.luma.view(),
            chroma: frame.chroma.view(),
        }
    }

    /// A cell that has only ever seen this frame.
    #[inline(always)]
    pub(super) fn cell(&self, x: i32, y: i32) -> Cell {
        let luma = |right, down| self.luma.clamped(x + right, y + down);
        let fine = |level: u8| i16::from(level) * LEVEL as i16;
        let [blue, red] = self.chroma.clamped(x, y);
        let edge = fine(luma(1, 0).abs_diff(luma(-1, 0))) + fine(luma(0, 1).abs_diff(luma(0, -1)));
        Cell {
            colour: [fine(luma(0, 0)), fine(blue), fine(red)],
            edge,
            ..Cell::default()
        }
    }
}

/// The model as the previous frame left it, and how things have moved since.
struct Past<'a> {
    cells: View<'a, Cell>,
    owed: Vec2,
    flow: View<'a, FlowVector>,
    flow_shift: u32,
    camera_motion: Similarity,
    camera_moves: bool,
}

impl Past<'_> {
    /// How far the camera has moved the scene at a cell, in pixels.
    #[inline(always)]
    fn drift(&self, x: i32, y: i32) -> Vec2 {
        let point = Vec2::new((2 * x + 1) as f32, (2 * y + 1) as f32);
        self.camera_motion.apply(point) - point
    }

    fn still_owed(&self) -> Vec2 {
        if !self.camera_moves {
            return self.owed;
        }
        let due =
            self.drift(self.cells.width as i32 / 2, self.cells.height as i32 / 2) * 0.5 + self.owed;
        due - Vec2::new(due.x.round_ties_even(), due.y.round_ties_even())
    }

    /// The cell that the camera has brought to a place, and the flow there less the camera's.
    #[inline(always)]
    fn at(&self, mut x: i32, mut y: i32) -> Option<(Cell, [i32; 2])> {
        let whole = |value: f32| value.clamp(-65536.0, 65536.0).round_ties_even() as i32;
        let mut drift = [0; 2];
        if self.camera_moves {
            let pixels = self.drift(x, y);
            let (due, units) = (pixels * 0.5 + self.owed, pixels * UNITS_PER_PIXEL as f32);
            (x, y, drift) = (
                x - whole(due.x),
                y - whole(due.y),
                [whole(units.x), whole(units.y)],
            );
        }
        if x as usize >= self.cells.width || y as usize >= self.cells.height {
            return None;
        }
        let [across, down] = self
            .flow
            .clamped((2 * x) >> self.flow_shift, (2 * y) >> self.flow_shift);
        Some((
            self.cells.row(y as usize)[x as usize],
            [i32::from(across) - drift[0], i32::from(down) - drift[1]],
        ))
    }
}

/// The median change of luma at 8x8 places, leaving out those in motion.
fn median_gain(
    present: &Present,
    past: &Past,
    place: impl Fn(i32, i32) -> (i32, i32),
) -> Option<i32> {
    let (mut gains, mut count) = ([0; 64], 0);
    for (x, y) in (0..64).map(|sample| place(sample % 8, sample / 8)) {
        let inside = (x as usize) < present.luma.width && (y as usize) < present.luma.height;
        if let Some((cell, flow)) = past.at(x, y)
            && inside
            && !cell.has_moved()
            && flow[0].abs() + flow[1].abs() < 2 * FAST
        {
            let (now, then) = (
                i32::from(present.luma.clamped(x, y)) * LEVEL,
                i32::from(cell.colour[0]),
            );
            gains[count] =
                ((now + PEDESTAL) * UNIT_GAIN + (then + PEDESTAL) / 2) / (then + PEDESTAL);
            count += 1;
        }
    }
    (count >= LEAST_SAMPLES).then(|| *gains[..count].select_nth_unstable(count / 2).1)
}

/// Under something large the light cannot be seen, and is taken to change as the whole picture's
/// does. A white car makes a camera change its exposure, and would otherwise leave a trail.
fn measure_gain(present: &Present, past: &Past, node_x: i32, node_y: i32) -> i32 {
    let near = |node: i32, index: i32| node * NODE_SPACING as i32 + 8 * index - 28;
    let over = |side: usize, index: i32| side as i32 * (2 * index + 1) / 16;
    let View { width, height, .. } = present.luma;
    median_gain(present, past, |column, row| {
        (near(node_x, column), near(node_y, row))
    })
    .or_else(|| {
        median_gain(present, past, |column, row| {
            (over(width, column), over(height, row))
        })
    })
    .unwrap_or(UNIT_GAIN)
}

#[multiversion(targets = "simd")]
fn update_row(
    present: &Present,
    past: &Past,
    gains: &View<i32>,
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
            let now = present.cell(x, y);
            let gain = (blend(left, right, along) + 512) >> 10;
            *cell = match past.at(x, y) {
                Some((then, flow)) => update(then, now, flow, gain, past.camera_moves, params),
                None => now,
            };
            *differs = (cell.age > 0).into();
        }
    }
}

#[inline(always)]
fn update(
    mut cell: Cell,
    now: Cell,
    flow: [i32; 2],
    gain: i32,
    camera_moves: bool,
    params: UpdateParams,
) -> Cell {
    let unlit = i32::from(cell.colour[0]);
    let lit = ((((unlit + PEDESTAL) * gain + UNIT_GAIN / 2) >> 8) - PEDESTAL).clamp(0, 255 * LEVEL);
    cell.colour[0] = lit as i16;
    let apart =
        |channel: usize| (i32::from(now.colour[channel]) - i32::from(cell.colour[channel])).abs();
    let distance = apart(0) + apart(1) + apart(2);
    // Edges flicker, and all the more while the model is up to half a cell out of place.
    let slack = (i32::from(cell.edge) >> 3) * if camera_moves { 3 } else { 1 };
    // The gain is only an estimate, but doubt about it must not make an object part of the model.
    let doubt = if cell.age == 0 {
        (lit - unlit).abs() / 2
    } else {
        0
    };
    let limit = i32::from(params.threshold) * LEVEL + 2 * i32::from(cell.noise) + slack + doubt;

    if distance <= limit {
        if (gain - UNIT_GAIN).abs() > SUDDEN_GAIN {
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
        let (edge, noise) = (
            learn(cell.edge, now.edge.into()),
            learn(cell.noise, distance.min(32 * LEVEL)),
        );
        return Cell {
            colour: [colour(0), colour(1), colour(2)],
            edge,
            noise,
            ..Cell::default()
        };
    }

    let travel =
        |axis: usize| (i32::from(cell.travel[axis]) + flow[axis]).clamp(-32767, 32767) as i16;
    cell.travel = [travel(0), travel(1)];
    let is_fast = cell.has_moved() && flow[0].abs() + flow[1].abs() >= FAST;
    let age = if is_fast || cell.age == 0 {
        1
    } else {
        i32::from(cell.age) + i32::from(params.elapsed)
    };
    // Until it has moved, each pixel that a cell travels earns it another second.
    let allowed = if cell.has_moved() {
        params.hold.into()
    } else {
        GRACE + 2 * cell.distance_travelled()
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

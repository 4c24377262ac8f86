//! Box propagation and colour histograms. kernels/box_flow.cu does the same arithmetic.

use super::Cpu;
use super::image::View;
use crate::geometry::{Rect, Size, Vec2};
use crate::object::Appearance;
use crate::ops::Result;
use crate::ops::background::CoarseFrame;
use crate::ops::box_flow::{
    BoxFlow, BoxQuery, Displacement, HISTORY_FRAMES, HISTORY_SHIFT, Job, RecordFlowJob,
};
use crate::ops::flow_field::{FlowVector, UNITS_PER_PIXEL, to_pixels};

/// The part of a box that is most likely to be rigid and to belong to the object, in fractions of
/// the box.
const CORE: Rect = Rect::new(0.25, 0.2, 0.5, 0.5);
const UPPER_HALF: Rect = Rect::new(0.25, 0.1, 0.5, 0.4);
const LOWER_HALF: Rect = Rect::new(0.25, 0.5, 0.5, 0.4);

/// Chroma within this distance of 128 counts as neutral.
const NEUTRAL_RANGE: u8 = 6;

impl BoxFlow for Cpu {
    fn record_flow<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = RecordFlowJob<'a, Self>>,
    ) -> Result<()> {
        for job in jobs {
            let RecordFlowJob {
                flow,
                camera_motion,
                history,
            } = job;
            camera_motion.require_capacity(1)?;
            history.advance();
            let vectors = flow.vectors.view();
            let camera_motion = camera_motion[0];
            let size = history.size;
            let slot = &mut history.vectors[history.newest as usize * size.area()..][..size.area()];
            let middle = |cell: i32| (cell << HISTORY_SHIFT) + 2;
            let mut moving = 0;
            for (y, row) in (0..)
                .map(middle)
                .zip(slot.chunks_exact_mut(size.width as usize))
            {
                for (x, vector) in (0..).map(middle).zip(row) {
                    *vector = vectors.clamped(x >> flow.shift, y >> flow.shift);
                    let point = Vec2::new(x as f32, y as f32);
                    let own = to_pixels(*vector) - (camera_motion.apply(point) - point);
                    moving += u32::from(own.x.abs() + own.y.abs() > 0.5);
                }
            }
            history.moving.fill(0);
            history.moving[history.newest as usize % 2] = moving;
        }
        Ok(())
    }

    fn box_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            job.check()?;
            for (index, query) in job.queries[..job.count].iter().enumerate() {
                job.displacement[index] = propagate(&job, query);
                if index < job.appearance_count {
                    let rect = query.rect.shifted(job.displacement[index].total);
                    let halves = [UPPER_HALF, LOWER_HALF]
                        .map(|half| histogram(&job.frame, part(rect, half)));
                    job.appearances[index] = Appearance(halves);
                }
            }
        }
        Ok(())
    }
}

fn part(rect: Rect, fractions: Rect) -> Rect {
    fractions
        .scaled(Vec2::new(rect.width, rect.height))
        .shifted(Vec2::new(rect.x, rect.y))
}

/// The pixel of sample `index`, on a grid of 8 columns and `rows` rows over `rect`.
fn sample(rect: Rect, index: usize, rows: usize) -> (i32, i32) {
    let x = rect.x + rect.width * (((index % 8) as f32 + 0.5) / 8.0);
    let y = rect.y + rect.height * (((index / 8) as f32 + 0.5) / rows as f32);
    (x as i32, y as i32)
}

fn propagate(job: &Job<Cpu>, query: &BoxQuery) -> Displacement {
    let history = job.history;
    let (width, height) = (history.size.width as usize, history.size.height as usize);
    let cells = job.frame.luma.size();
    let image = Rect::covering(Size::new(2 * cells.width, 2 * cells.height));
    let mut displacement = Displacement::default();
    for age in (0..query.frames.clamp(1, HISTORY_FRAMES)).rev() {
        let core = part(query.rect.shifted(displacement.total), CORE).intersection(image);
        displacement.valid = (core.area() > 0.0).into();
        if displacement.valid == 0 {
            break;
        }
        let slot = ((history.newest + HISTORY_FRAMES - age) % HISTORY_FRAMES) as usize;
        let (vectors, shift) = match age {
            0 => (job.flow.vectors.view(), job.flow.shift),
            _ => (
                View {
                    values: &history.vectors[slot * width * height..],
                    width,
                    height,
                    pitch: width,
                },
                HISTORY_SHIFT,
            ),
        };
        let samples: [FlowVector; 64] = std::array::from_fn(|index| {
            let (x, y) = sample(core, index, 8);
            vectors.clamped(x >> shift, y >> shift)
        });
        let middle = [0, 1].map(|axis| median(samples.map(|vector| vector[axis])));
        let distance = |vector: FlowVector| {
            vector[0]
                .abs_diff(middle[0])
                .saturating_add(vector[1].abs_diff(middle[1]))
        };
        displacement.spread = f32::from(median(samples.map(distance))) / UNITS_PER_PIXEL as f32;
        displacement.shift = to_pixels(middle);
        if query.frames > 0 {
            displacement.total += displacement.shift;
        }
    }
    displacement
}

fn median<T: Ord + Copy>(mut values: [T; 64]) -> T {
    *values.select_nth_unstable(32).1
}

/// A colour histogram with four bins of luma, and three each of Cb and Cr.
fn histogram(frame: &CoarseFrame<Cpu>, rect: Rect) -> [u8; Appearance::BINS] {
    let (luma, chroma) = (frame.luma.view(), frame.chroma.view());
    let chroma_bin = |chroma: u8| {
        usize::from(chroma >= 128 - NEUTRAL_RANGE) + usize::from(chroma > 128 + NEUTRAL_RANGE)
    };
    let mut counts = [0; Appearance::BINS];
    for index in 0..Appearance::SAMPLES {
        let (x, y) = sample(rect, index, Appearance::SAMPLES / 8);
        let [blue, red] = chroma.clamped(x >> 1, y >> 1);
        let luma_bin = usize::from(luma.clamped(x >> 1, y >> 1) >> 6);
        counts[luma_bin * 9 + chroma_bin(blue) * 3 + chroma_bin(red)] += 1;
    }
    counts
}

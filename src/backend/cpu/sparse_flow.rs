//! A flow field from tracked corners, by nearest-neighbour interpolation.

use super::Cpu;
use super::bands::with_scratch;
use crate::geometry::Vec2;
use crate::ops::Result;
use crate::ops::flow_field::{FlowVector, UNITS_PER_PIXEL};
use crate::ops::lucas_kanade::{SUBPIXELS, to_pixels};
use crate::ops::sparse_flow::{Job, RADIUS, SparseFlow};

impl SparseFlow for Cpu {
    fn sparse_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            job.camera_motion.require_capacity(1)?;
            let size = job.field.vectors.size();
            with_scratch(size.area(), |nearest| fill(job, nearest));
        }
        Ok(())
    }
}

/// `nearest` is scratch memory for each cell's squared distance to its nearest corner.
fn fill(job: Job<Cpu>, nearest: &mut [i32]) {
    let shift = job.field.shift;
    let size = job.field.vectors.size();
    let pitch = job.field.vectors.pitch();
    let (camera_motion, vectors) = (job.camera_motion[0], &mut job.field.vectors.buffer[..]);
    let centre = |cell: u32| ((2 * cell + 1) << shift) as f32 / 2.0;
    for (y, row) in (0..size.height).zip(vectors.chunks_mut(pitch)) {
        for (x, vector) in (0..size.width).zip(row) {
            *vector = to_vector(camera_motion.shift_at(Vec2::new(centre(x), centre(y))));
        }
    }

    nearest.fill(RADIUS * RADIUS + 1);
    for pair in job.pairs.as_slice().iter().filter(|pair| pair.is_tracked()) {
        let [x, y] = pair.from.map(|at| at / SUBPIXELS);
        let vector = to_vector(to_pixels(pair.shift));
        let around = |at: i32, cells: u32| {
            ((at - RADIUS) >> shift).max(0)..=((at + RADIUS) >> shift).min(cells as i32 - 1)
        };
        let offset = |at: i32, cell: i32| ((2 * cell + 1) << shift) / 2 - at;
        for row in around(y, size.height) {
            for column in around(x, size.width) {
                let distance = offset(x, column).pow(2) + offset(y, row).pow(2);
                let min_distance = &mut nearest[(row * size.width as i32 + column) as usize];
                if distance < *min_distance {
                    *min_distance = distance;
                    vectors[row as usize * pitch + column as usize] = vector;
                }
            }
        }
    }
}

fn to_vector(pixels: Vec2) -> FlowVector {
    [pixels.x, pixels.y].map(|pixels| (pixels * UNITS_PER_PIXEL as f32).round_ties_even() as i16)
}

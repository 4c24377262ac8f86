//! Turns components into object boxes. kernels/blobs.cu applies the same rules.

use std::ops::Range;

use super::Cpu;
use super::background::FrameView;
use crate::geometry::Vec2;
use crate::ops::Result;
use crate::ops::background::{Cell, TICKS_PER_SECOND, UNITS_PER_LEVEL};
use crate::ops::blobs::{Blobs, Job, MAX_PIECES};
use crate::ops::box_flow::BoxQuery;
use crate::ops::components::{Bounds, Component};

/// A cell is still once no fast flow has passed through it for this long.
const STILL_TICKS: u16 = TICKS_PER_SECOND as u16 * 5 / 16;
/// Fewer cells than this can match the model's texture by chance.
const MIN_TEXTURE_CELLS: i64 = 16;
/// The square of the correlation above which two textures are the same.
const MIN_SQUARED_CORRELATION: f32 = 0.64;

/// The extent of a component in one column.
#[derive(Clone, Copy)]
struct Column {
    count: u16,
    top: u16,
    bottom: u16,
}

impl Column {
    const EMPTY: Self = Self {
        count: 0,
        top: u16::MAX,
        bottom: 0,
    };

    /// The column's height, with holes counted half. A car's windows then narrow it less than a gap
    /// between two people does.
    fn weight(&self) -> u32 {
        u32::from(self.count) + u32::from(self.bottom.saturating_sub(self.top))
    }
}

/// Sums over a component's foreground cells: their number, how many have moved, and the edge
/// strength along the outline.
#[derive(Default)]
struct ComponentSums {
    cells: i64,
    moved: i64,
    outline_now: i64,
    outline_in_model: i64,
    still: StillSums,
}

/// Sums over a component's still cells, in 8-bit levels.
#[derive(Default)]
struct StillSums {
    /// Along the outline: the frame's edge strength, and its luma's distance from the model.
    edge: i64,
    difference: i64,
    /// Inside the outline: the number of cells, and the dot products of the luma gradients of the
    /// frame and the model.
    inner_cells: i64,
    now_now: i64,
    model_model: i64,
    now_model: i64,
}

impl StillSums {
    /// Whether the cells show the background under another light. An object has an edge as strong as
    /// its difference from the background, and hides the background's texture. Both tests are
    /// ratios, so they hold at any gain.
    fn is_light(&self) -> bool {
        let [now_now, model_model, now_model] =
            [self.now_now, self.model_model, self.now_model].map(|sum| sum as f32);
        let has_same_texture = self.inner_cells >= MIN_TEXTURE_CELLS
            && self.now_model > 0
            && now_model * now_model > MIN_SQUARED_CORRELATION * (now_now * model_model);
        has_same_texture || 5 * self.edge < 3 * self.difference
    }
}

impl Blobs for Cpu {
    fn blobs<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let (mut columns, mut objects) = (Vec::new(), Vec::new());
        for mut job in jobs {
            job.check()?;
            for component in job.components.as_slice() {
                let sums = measure_component(&job, component, &mut columns);
                // A ghost's outline is over a fifth sharper in the model than in the frame. An
                // object needs a fifth of its cells to have moved.
                if 5 * sums.outline_in_model > 6 * sums.outline_now {
                    absorb_into_model(&mut job, component, 0);
                    continue;
                }
                if sums.still.is_light() {
                    absorb_into_model(&mut job, component, STILL_TICKS);
                }
                if 5 * sums.moved >= sums.cells {
                    let left = component.bounds.left;
                    objects.extend(
                        split_at_valleys(&columns).filter_map(|piece| trim(&columns, piece, left)),
                    );
                }
            }
            job.objects.assign(objects.drain(..));
            let mut rects = job
                .objects
                .as_slice()
                .iter()
                .map(|bounds| bounds.rect().scaled(Vec2::new(2.0, 2.0)));
            job.queries.fill_with(|| BoxQuery {
                rect: rects.next().unwrap_or_default(),
                frames: 0,
            });
        }
        Ok(())
    }
}

/// The positions of the cells that have the component's label.
fn members<'a>(
    job: &Job<'a, Cpu>,
    component: &Component,
) -> impl Iterator<Item = (i32, i32)> + use<'a> {
    let (labels, Component { bounds, label, .. }) = (job.labels.image.view(), *component);
    let row = move |y: u16| (bounds.left..bounds.right).map(move |x| (i32::from(x), i32::from(y)));
    (bounds.top..bounds.bottom)
        .flat_map(row)
        .filter(move |&(x, y)| labels.clamped(x, y) == label)
}

/// Also fills `columns` with the component's extent in each column.
fn measure_component(
    job: &Job<Cpu>,
    component: &Component,
    columns: &mut Vec<Column>,
) -> ComponentSums {
    let frame = FrameView::new(&job.frame);
    let (luma, mask) = (job.frame.luma.view(), job.mask.view());
    let cells = job.model.cells.view();
    let bounds = component.bounds;
    columns.clear();
    columns.resize((bounds.right - bounds.left).into(), Column::EMPTY);
    let levels = |units: i16| i64::from(i32::from(units) / UNITS_PER_LEVEL);
    let gradient = |[left, right, above, below]: [i64; 4]| [right - left, below - above];
    let dot = |a: [i64; 2], b: [i64; 2]| a[0] * b[0] + a[1] * b[1];
    let mut sums = ComponentSums::default();
    for (x, y) in members(job, component).filter(|&(x, y)| mask.clamped(x, y) != 0) {
        let column = &mut columns[x as usize - usize::from(bounds.left)];
        *column = Column {
            count: column.count + 1,
            top: column.top.min(y as u16),
            bottom: y as u16 + 1,
        };
        let cell = cells.clamped(x, y);
        sums.cells += 1;
        sums.moved += i64::from(cell.has_moved());
        let neighbours = [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)];
        let is_still = cell.age >= STILL_TICKS;
        if neighbours.iter().any(|&(x, y)| mask.clamped(x, y) == 0) {
            let now = frame.cell(x, y);
            sums.outline_now += levels(now.edge);
            sums.outline_in_model += levels(cell.edge);
            if is_still {
                sums.still.edge += levels(now.edge);
                sums.still.difference += levels(now.colour[0] - cell.colour[0]).abs();
            }
        } else if is_still {
            let now = gradient(neighbours.map(|(x, y)| luma.clamped(x, y).into()));
            let model = gradient(neighbours.map(|(x, y)| levels(cells.clamped(x, y).colour[0])));
            sums.still.inner_cells += 1;
            sums.still.now_now += dot(now, now);
            sums.still.model_model += dot(model, model);
            sums.still.now_model += dot(now, model);
        }
    }
    sums
}

/// Replaces the model by the frame in those of the component's cells whose age is at least `min_age`.
fn absorb_into_model(job: &mut Job<Cpu>, component: &Component, min_age: u16) {
    let (frame, pitch) = (FrameView::new(&job.frame), job.model.cells.pitch());
    for (x, y) in members(job, component) {
        let cell = &mut job.model.cells.buffer[y as usize * pitch + x as usize];
        if cell.age >= min_age {
            *cell = Cell {
                noise: cell.noise,
                ..frame.cell(x, y)
            };
        }
    }
}

/// Splits the columns at each valley that is below two thirds of the peaks on both sides, if those
/// peaks reach two fifths of the highest.
fn split_at_valleys(columns: &[Column]) -> impl Iterator<Item = Range<usize>> {
    let highest = columns.iter().map(Column::weight).max().unwrap_or(0);
    let (mut cuts, mut count) = ([0; MAX_PIECES + 1], 1);
    let (mut peak, mut valley, mut valley_at) = (0, 0, 0);
    for (x, weight) in columns.iter().map(Column::weight).enumerate() {
        let lower_side = weight.min(peak);
        if 5 * lower_side >= 2 * highest && 3 * valley < 2 * lower_side && count < MAX_PIECES {
            cuts[count] = valley_at;
            count += 1;
            peak = 0;
        }
        if weight > peak || weight < valley {
            peak = peak.max(weight);
            valley = weight;
            valley_at = x;
        }
    }
    cuts[count] = columns.len();
    (0..count).map(move |piece| cuts[piece]..cuts[piece + 1])
}

/// A piece's box, without the thin columns that shadows and swinging limbs add at its sides.
fn trim(columns: &[Column], piece: Range<usize>, origin: u16) -> Option<Bounds> {
    let highest = columns[piece.clone()].iter().map(Column::weight).max()?;
    let is_solid = |x: &usize| 7 * columns[*x].weight() > highest;
    let first = piece.clone().find(is_solid)?;
    let last = piece.clone().rfind(is_solid)?;
    let kept = &columns[first..=last];
    Some(Bounds {
        left: origin + first as u16,
        top: kept.iter().map(|column| column.top).min()?,
        right: origin + last as u16 + 1,
        bottom: kept.iter().map(|column| column.bottom).max()?,
    })
}

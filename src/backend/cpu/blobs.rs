//! Turns components into object boxes. kernels/blobs.cu applies the same rules.

use std::ops::Range;

use super::Cpu;
use super::background::FrameView;
use crate::geometry::Vec2;
use crate::ops::Result;
use crate::ops::background::{Cell, UNITS_PER_LEVEL};
use crate::ops::blobs::{Blobs, Job, MAX_PIECES};
use crate::ops::box_flow::BoxQuery;
use crate::ops::components::{Bounds, Component};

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
    cells: u64,
    moved: u64,
    outline_now: u64,
    outline_in_model: u64,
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
                    absorb_into_model(&mut job, component);
                } else if 5 * sums.moved >= sums.cells {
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
    let mask = job.mask.view();
    let cells = job.model.cells.view();
    let bounds = component.bounds;
    columns.clear();
    columns.resize((bounds.right - bounds.left).into(), Column::EMPTY);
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
        sums.moved += u64::from(cell.has_moved());
        if [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]
            .iter()
            .any(|&(x, y)| mask.clamped(x, y) == 0)
        {
            sums.outline_now += frame.cell(x, y).edge as u64 / UNITS_PER_LEVEL as u64;
            sums.outline_in_model += cell.edge as u64 / UNITS_PER_LEVEL as u64;
        }
    }
    sums
}

fn absorb_into_model(job: &mut Job<Cpu>, component: &Component) {
    let (frame, pitch) = (FrameView::new(&job.frame), job.model.cells.pitch());
    for (x, y) in members(job, component) {
        let cell = &mut job.model.cells.buffer[y as usize * pitch + x as usize];
        *cell = Cell {
            noise: cell.noise,
            ..frame.cell(x, y)
        };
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

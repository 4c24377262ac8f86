use std::ops::Range;

use super::Cpu;
use super::background::Present;
use crate::geometry::Vec2;
use crate::ops::Result;
use crate::ops::background::{Cell, LEVEL};
use crate::ops::blobs::{Blobs, Job, MAX_PIECES};
use crate::ops::box_flow::BoxQuery;
use crate::ops::components::{Bounds, Component};

/// What one column holds of a component.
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

    /// Counts a hole half: a car's windows should not narrow it as a gap between two people does.
    fn weight(&self) -> u32 {
        u32::from(self.count) + u32::from(self.bottom.saturating_sub(self.top))
    }
}

#[derive(Default)]
struct Evidence {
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
                let evidence = survey(&job, component, &mut columns);
                if 5 * evidence.outline_in_model > 6 * evidence.outline_now {
                    absorb(&mut job, component);
                } else if 5 * evidence.moved >= evidence.cells {
                    let left = component.bounds.left;
                    objects.extend(cut(&columns).filter_map(|piece| trim(&columns, piece, left)));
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

/// The cells that bear a component's label.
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

fn survey(job: &Job<Cpu>, component: &Component, columns: &mut Vec<Column>) -> Evidence {
    let (present, mask, cells) = (
        Present::new(&job.frame),
        job.mask.view(),
        job.model.cells.view(),
    );
    let bounds = component.bounds;
    columns.clear();
    columns.resize((bounds.right - bounds.left).into(), Column::EMPTY);
    let mut evidence = Evidence::default();
    for (x, y) in members(job, component).filter(|&(x, y)| mask.clamped(x, y) != 0) {
        let column = &mut columns[x as usize - usize::from(bounds.left)];
        *column = Column {
            count: column.count + 1,
            top: column.top.min(y as u16),
            bottom: y as u16 + 1,
        };
        let cell = cells.clamped(x, y);
        evidence.cells += 1;
        evidence.moved += u64::from(cell.has_moved());
        if [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]
            .iter()
            .any(|&(x, y)| mask.clamped(x, y) == 0)
        {
            evidence.outline_now += present.cell(x, y).edge as u64 / LEVEL as u64;
            evidence.outline_in_model += cell.edge as u64 / LEVEL as u64;
        }
    }
    evidence
}

fn absorb(job: &mut Job<Cpu>, component: &Component) {
    let (present, pitch) = (Present::new(&job.frame), job.model.cells.pitch());
    for (x, y) in members(job, component) {
        let cell = &mut job.model.cells.buffer[y as usize * pitch + x as usize];
        *cell = Cell {
            noise: cell.noise,
            ..present.cell(x, y)
        };
    }
}

/// Cuts at each valley below two thirds of the peaks on both its sides, if those peaks reach two
/// fifths of the highest.
fn cut(columns: &[Column]) -> impl Iterator<Item = Range<usize>> {
    let highest = columns.iter().map(Column::weight).max().unwrap_or(0);
    let (mut cuts, mut count) = ([0; MAX_PIECES + 1], 1);
    let (mut peak, mut valley, mut valley_at) = (0, 0, 0);
    for (x, weight) in columns.iter().map(Column::weight).enumerate() {
        let lower_side = weight.min(peak);
        if 5 * lower_side >= 2 * highest && 3 * valley < 2 * lower_side && count < MAX_PIECES {
            cuts[count] = valley_at;
            (count, peak) = (count + 1, 0);
        }
        if weight > peak || weight < valley {
            (peak, valley, valley_at) = (peak.max(weight), weight, x);
        }
    }
    cuts[count] = columns.len();
    (0..count).map(move |piece| cuts[piece]..cuts[piece + 1])
}

/// A piece's box, without the thin columns that shadows and swinging limbs add at its sides.
fn trim(columns: &[Column], piece: Range<usize>, origin: u16) -> Option<Bounds> {
    let highest = columns[piece.clone()].iter().map(Column::weight).max()?;
    let is_solid = |x: &usize| 7 * columns[*x].weight() > highest;
    let (first, last) = (
        piece.clone().find(is_solid)?,
        piece.clone().rfind(is_solid)?,
    );
    let kept = &columns[first..=last];
    Some(Bounds {
        left: origin + first as u16,
        top: kept.iter().map(|column| column.top).min()?,
        right: origin + last as u16 + 1,
        bottom: kept.iter().map(|column| column.bottom).max()?,
    })
}

//! A grid of overlapping tiles on each level, through which new objects are found.

use std::time::Duration;

use super::pyramid::{Crop, Pyramid};
use crate::geometry::{Rect, Vec2};

/// The least fraction of a tile that its neighbour covers too. An object that is too large for
/// that strip is large enough for the next coarser level.
const OVERLAP: f32 = 0.25;
/// How often the sweep returns to a tile.
const SWEEP_PERIOD: Duration = Duration::from_secs(10);
/// The same for a tile that has a line or a zone.
const RULE_PERIOD: Duration = Duration::from_secs(2);
/// The fraction of a tile's motion that is kept from one run to the next, until it is looked at.
const MOTION_DECAY: f32 = 0.8;
/// In cells. Less than this is forgotten.
const MIN_MOTION: f32 = 0.25;

struct Tile {
    crop: Crop,
    /// Video time.
    looked_at: Option<Duration>,
    /// A decaying count of the cells that have changed since then.
    motion: f32,
}

impl Tile {
    fn age(&self, time: Duration) -> Duration {
        let since = |looked_at| time.saturating_sub(looked_at);
        self.looked_at.map_or(Duration::MAX, since)
    }
}

struct Grid {
    level: usize,
    columns: Axis,
    rows: Axis,
    /// In row-major order.
    tiles: Vec<Tile>,
}

/// The centres of a grid's tiles along one axis.
struct Axis {
    first: f32,
    step: f32,
    count: usize,
}

impl Axis {
    fn new(side: f32, frame_side: u32) -> Self {
        let span = frame_side as f32 - side;
        let steps = (span / (side * (1.0 - OVERLAP))).ceil();
        Self {
            first: side / 2.0,
            step: (span / steps.max(1.0)).max(1.0),
            count: steps as usize + 1,
        }
    }

    fn centres(&self) -> impl Iterator<Item = f32> {
        (0..self.count).map(|index| self.first + self.step * index as f32)
    }

    fn nearest(&self, position: f32) -> usize {
        (((position - self.first) / self.step).round() as usize).min(self.count - 1)
    }
}

/// From the coarsest level to the finest.
pub(super) struct Tiles(Vec<Grid>);

impl Tiles {
    pub fn new(pyramid: &Pyramid) -> Self {
        let grid = |level| {
            let size = pyramid.crop_size(level);
            let columns = Axis::new(size.x, pyramid.frame.width);
            let rows = Axis::new(size.y, pyramid.frame.height);
            let mut tiles = Vec::new();
            for y in rows.centres() {
                tiles.extend(columns.centres().map(|x| Tile {
                    crop: pyramid.crop(level, Vec2::new(x, y)),
                    looked_at: None,
                    motion: 0.0,
                }));
            }
            Grid {
                level,
                columns,
                rows,
                tiles,
            }
        };
        Self((0..pyramid.levels).map(grid).collect())
    }

    /// Adds each changed cell to its nearest tile on every level, since its object's size is
    /// unknown. A level on which one of `planned` shows the cell is left out.
    pub fn add_motion(&mut self, cells: &[Rect], planned: &[Crop]) {
        for grid in &mut self.0 {
            for tile in &mut grid.tiles {
                tile.motion *= MOTION_DECAY;
            }
            for &cell in cells {
                let shows = |crop: &Crop| crop.level == grid.level && crop.rect.contains(cell);
                if !planned.iter().any(shows) {
                    let Vec2 { x, y } = cell.centre();
                    let index = grid.rows.nearest(y) * grid.columns.count + grid.columns.nearest(x);
                    grid.tiles[index].motion += 1.0;
                }
            }
        }
    }

    /// The tiles with motion, most urgent first. Age counts for more than the amount of motion, so
    /// that a tree in the wind cannot take every turn.
    pub fn moving(&self, time: Duration) -> Vec<Crop> {
        self.ranked(|tile| {
            let age = tile.age(time).min(SWEEP_PERIOD).as_secs_f32();
            (tile.motion >= MIN_MOTION).then(|| age * tile.motion.sqrt())
        })
    }

    /// The tiles that the sweep is due to visit, most overdue first.
    pub fn due(&self, time: Duration, rules: &[Rect]) -> Vec<Crop> {
        self.ranked(|tile| {
            let has_rule = rules.iter().any(|&rule| rule.touches(tile.crop.rect));
            let period = if has_rule { RULE_PERIOD } else { SWEEP_PERIOD };
            let periods = tile.age(time).div_duration_f32(period);
            (periods >= 1.0).then_some(periods)
        })
    }

    /// Of two equally urgent tiles, the coarser comes first.
    fn ranked(&self, urgency: impl Fn(&Tile) -> Option<f32>) -> Vec<Crop> {
        let tiles = self.0.iter().flat_map(|grid| &grid.tiles);
        let mut ranked: Vec<_> = tiles
            .filter_map(|tile| Some((urgency(tile)?, tile.crop)))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().map(|(_, crop)| crop).collect()
    }

    /// Notes that the network has run on `crop`, which need not be a tile.
    pub fn record(&mut self, crop: Crop, time: Duration) {
        let mut tiles = self.0[crop.level].tiles.iter_mut();
        if let Some(tile) = tiles.find(|tile| tile.crop == crop) {
            tile.looked_at = Some(time);
            tile.motion = 0.0;
        }
    }
}

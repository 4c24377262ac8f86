//! Chooses the crops of each run of one detector on one stream.

use std::collections::VecDeque;
use std::time::Duration;

use super::change::MotionFinder;
use super::merge::{RegionDetection, merge};
use super::pyramid::{Crop, Pyramid};
use super::tiles::Tiles;
use super::tracks;
use crate::geometry::{Rect, Size, Vec2};
use crate::infer::detect::InputShape;
use crate::infer::filter::Filter;
use crate::infer::request::Response;

/// The budget of one run.
pub const MAX_CROPS: usize = 8;

/// How many of the latest crops are remembered, to tell which track has waited longest.
const RECENT_CROPS: usize = 64;

#[derive(Clone, Copy)]
enum Purpose {
    Tracks,
    Motion,
    Sweep,
}

/// The purposes take turns in this order, which continues from run to run. Each therefore keeps
/// its share even if only one crop of each run is made. A turn that is not needed passes on.
const TURNS: [Purpose; 8] = {
    use Purpose::{Motion, Sweep, Tracks};
    [
        Tracks, Motion, Tracks, Tracks, Sweep, Tracks, Motion, Tracks,
    ]
};

pub struct CropPlanner {
    pyramid: Pyramid,
    tiles: Tiles,
    change: MotionFinder,
    /// The cells that have changed since the last plan.
    changed: Vec<Rect>,
    /// The crops that were run, newest first.
    recent: VecDeque<Crop>,
    /// What the last run found only a part of.
    cut_boxes: Vec<Rect>,
    /// An index into [`TURNS`].
    turn: usize,
    is_starved: bool,
}

/// The crops of one run, most urgent first. Any number may be left off the end.
pub struct CropPlan {
    time: Duration,
    /// Each with the turn that follows it.
    crops: Vec<(Crop, usize)>,
}

impl CropPlan {
    pub fn rects(&self) -> impl ExactSizeIterator<Item = Rect> {
        self.crops.iter().map(|(crop, _)| crop.rect)
    }
}

impl CropPlanner {
    /// `None` if frames of this size need no crops.
    pub fn new(frame: Size, input: InputShape) -> Option<Self> {
        let pyramid = Pyramid::new(frame, input)?;
        Some(Self {
            tiles: Tiles::new(&pyramid),
            pyramid,
            change: MotionFinder::default(),
            changed: Vec::new(),
            recent: VecDeque::new(),
            cut_boxes: Vec::new(),
            turn: 0,
            is_starved: false,
        })
    }

    /// Looks for motion in the stream's latest thumbnail.
    pub fn observe(&mut self, thumbnail: &[u8], size: Size) {
        self.changed = self.change.update(thumbnail, size, self.pyramid.frame);
    }

    /// Whether a run is worth making for its crops alone: something has moved, however small, and
    /// the last run's crops were not all shed.
    pub fn has_motion_to_search(&self) -> bool {
        !self.changed.is_empty() && !self.is_starved
    }

    /// Plans a run on the frame at video time `time`. `tracks` are in the frame's pixels, and
    /// `rules` are the bounding boxes of lines and zones, in fractions of the frame.
    pub fn plan(&mut self, time: Duration, tracks: &[Rect], rules: &[Rect]) -> CropPlan {
        let boxes = tracks.iter().chain(&self.cut_boxes).copied();
        let of_tracks = tracks::cover(&self.pyramid, boxes, &self.recent, MAX_CROPS);

        // Motion that a track explains needs no search.
        let mut cells = std::mem::take(&mut self.changed);
        cells.retain(|cell| {
            let near = cell.grown(cell.width / 4.0);
            !tracks.iter().any(|&track| track.touches(near))
        });
        self.tiles.add_motion(&cells, &of_tracks);

        let bounds = self.pyramid.bounds();
        let in_pixels = |rule: &Rect| rule.scaled(Vec2::new(bounds.width, bounds.height));
        let rules: Vec<_> = rules.iter().map(in_pixels).collect();
        let wanted = [
            of_tracks,
            self.tiles.moving(time),
            self.tiles.due(time, &rules),
        ];
        CropPlan {
            time,
            crops: take_turns(wanted, self.turn),
        }
    }

    /// Merges the response to a plan: the whole frame's result, then those of the crops that were
    /// run. Only these count as looked at.
    pub fn complete(
        &mut self,
        plan: &CropPlan,
        response: Response,
        filter: &Filter,
    ) -> Vec<RegionDetection> {
        for &(crop, turn) in plan.crops.iter().take(response.len().saturating_sub(1)) {
            self.tiles.record(crop, plan.time);
            self.recent.push_front(crop);
            self.turn = turn;
        }
        self.is_starved = response.len() == 1 && !plan.crops.is_empty();
        self.recent.truncate(RECENT_CROPS);
        let merged = merge(&self.pyramid, response, filter);
        self.cut_boxes = merged.cut_boxes;
        merged.detections
    }
}

/// Fills the budget from the crops that each [`Purpose`] wants, starting at the turn `first`.
fn take_turns(wanted: [Vec<Crop>; 3], first: usize) -> Vec<(Crop, usize)> {
    let mut wanted = wanted.map(Vec::into_iter);
    let mut crops: Vec<(Crop, usize)> = Vec::new();
    let mut turn = first;
    while crops.len() < MAX_CROPS && wanted.iter().any(|rest| rest.len() > 0) {
        let is_new = |crop: &Crop| crops.iter().all(|(chosen, _)| chosen != crop);
        let next = wanted[TURNS[turn] as usize].find(is_new);
        turn = (turn + 1) % TURNS.len();
        crops.extend(next.map(|crop| (crop, turn)));
    }
    crops
}

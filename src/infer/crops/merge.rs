//! Makes one list of the detections in a frame and in its crops, with one box for each object.
//!
//! 1. Boxes that were cut by the edges of two crops are joined. One that stays cut is dropped.
//! 2. Large objects are left to the whole frame, and what a crop saw of their parts is dropped.
//! 3. The boxes and scores of one object from different regions are averaged, as in weighted boxes fusion
//!    (Solovyev, Wang and Gabruseva, 2021).
//! 4. A box from a region that is too coarse for it gives way to the boxes of a finer one.

use super::pyramid::{Pyramid, RELIABLE_SIZE};
use crate::geometry::Rect;
use crate::infer::filter::Filter;
use crate::infer::request::Response;
use crate::object::Detection;

/// An object of this size in the whole frame's input, which COCO calls large, needs no crop.
const LARGE_SIZE: f32 = 96.0;
/// A box is cut if it ends this close to a crop's edge, in pixels of the input.
const EDGE_DISTANCE: f32 = 4.0;
/// Boxes from two regions show one object if their IoU is at least this.
const SAME_OBJECT_IOU: f32 = 0.5;
/// A box is a part of another if at least this fraction of it lies inside.
const PART_FRACTION: f32 = 0.7;
/// Crops of one level differ in scale by less than this.
const SCALE_ROUNDING: f32 = 0.1;
/// A network finds almost nothing that is smaller than this in its input.
const MIN_SIZE: f32 = 12.0;
/// Merging takes quadratic time, so only this many of each crop's best boxes take part.
const MAX_BOXES_PER_CROP: usize = 128;

/// A detection, with its [`Measurement::region`](crate::object::Measurement::region).
#[derive(Clone, Debug, PartialEq)]
pub struct RegionDetection {
    pub detection: Detection,
    pub region: Rect,
}

pub(super) struct Merged {
    pub detections: Vec<RegionDetection>,
    /// Confident boxes that were dropped because they are cut, and that no detection explains.
    pub cut_boxes: Vec<Rect>,
}

/// One region's box of an object.
#[derive(Clone)]
struct View {
    detection: Detection,
    region: Rect,
    scale: f32,
    is_confident: bool,
    /// For each axis, whether a crop's edge cuts the box at its start and at its end.
    cuts: [[bool; 2]; 2],
}

impl View {
    fn rect(&self) -> Rect {
        self.detection.rect
    }

    fn is_cut(&self) -> bool {
        self.cuts.as_flattened().contains(&true)
    }

    /// In pixels of the network's input.
    fn size(&self) -> f32 {
        self.rect().side() / self.scale
    }

    /// Whether the two have the same label, and come from different regions.
    fn may_match(&self, other: &Self) -> bool {
        self.region != other.region && self.detection.label == other.detection.label
    }
}

/// The start and the end of a box on each axis.
fn spans(rect: Rect) -> [[f32; 2]; 2] {
    [[rect.x, rect.right()], [rect.y, rect.bottom()]]
}

fn is_part(part: Rect, whole: Rect) -> bool {
    part.intersection(whole).area() >= PART_FRACTION * part.area()
}

/// The first result of `response` is the whole frame's.
pub(super) fn merge(pyramid: &Pyramid, response: Response, filter: &Filter) -> Merged {
    let regions: Vec<_> = response.iter().map(|result| result.region).collect();
    let (pieces, mut views): (Vec<_>, Vec<_>) = views(pyramid, response, filter)
        .into_iter()
        .partition(View::is_cut);
    let (pieces, joined): (Vec<_>, Vec<_>) = join(pieces).into_iter().partition(View::is_cut);
    views.extend(joined);

    let is_whole = |view: &&View| !views.iter().any(|other| is_fragment(view, other, &pieces));
    let groups = group(views.iter().filter(is_whole).collect());
    let detections: Vec<_> = groups
        .iter()
        .filter(|group| !groups.iter().any(|other| gives_way(group, other)))
        .filter_map(|group| {
            if group[0].rect().side() < LARGE_SIZE * pyramid.frame_scale() {
                return Some(fuse(pyramid, group, &regions));
            }
            let view = group.iter().find(|view| view.region == pyramid.bounds())?;
            Some(RegionDetection {
                detection: view.detection.clone(),
                region: view.region,
            })
        })
        .collect();

    let is_unexplained = |piece: &&View| {
        let mut rects = detections.iter().map(|found| found.detection.rect);
        piece.is_confident && !rects.any(|rect| is_part(piece.rect(), rect))
    };
    Merged {
        cut_boxes: pieces
            .iter()
            .filter(is_unexplained)
            .map(View::rect)
            .collect(),
        detections,
    }
}

fn views(pyramid: &Pyramid, response: Response, filter: &Filter) -> Vec<View> {
    let frame = spans(pyramid.bounds());
    let mut views = Vec::new();
    for (index, mut result) in response.into_iter().enumerate() {
        if index > 0 {
            result.detections.truncate(MAX_BOXES_PER_CROP);
        }
        let (edges, scale) = (spans(result.region), pyramid.scale_of(result.region));
        for detection in result.detections {
            let sides = spans(detection.rect);
            let is_cut = |axis: usize, end: usize| {
                let edge = edges[axis][end];
                edge != frame[axis][end] && (sides[axis][end] - edge).abs() < EDGE_DISTANCE * scale
            };
            if detection.rect.area() > 0.0 {
                views.push(View {
                    region: result.region,
                    scale,
                    is_confident: detection.score >= filter.threshold_of(&detection.label),
                    cuts: [0, 1].map(|axis| [0, 1].map(|end| is_cut(axis, end))),
                    detection,
                });
            }
        }
    }
    views
}

/// Joins the pieces that continue each other, whichever number of crops an object spans.
fn join(pieces: Vec<View>) -> Vec<View> {
    let mut joined: Vec<View> = Vec::new();
    for mut piece in pieces {
        while let Some(index) = joined
            .iter()
            .position(|other| continues(&piece, other) || continues(other, &piece))
        {
            piece = union(piece, joined.remove(index));
        }
        joined.push(piece);
    }
    joined
}

/// Whether `first` is cut at its end and `second` at its start, on an axis along which they
/// overlap, and they line up on the other axis.
fn continues(first: &View, second: &View) -> bool {
    let (a, b) = (spans(first.rect()), spans(second.rect()));
    let continues_along = |axis: usize| {
        let ([a_start, a_end], [b_start, b_end]) = (a[axis], b[axis]);
        let ([a_low, a_high], [b_low, b_high]) = (a[1 - axis], b[1 - axis]);
        let common = a_high.min(b_high) - a_low.max(b_low);
        let total = a_high.max(b_high) - a_low.min(b_low);
        first.cuts[axis][1]
            && second.cuts[axis][0]
            && (a_start..=a_end).contains(&b_start)
            && a_end <= b_end
            && common >= PART_FRACTION * total
    };
    (0..2).any(continues_along) && first.may_match(second)
}

/// Each side of the union is cut if it is in the piece that reaches further on that side.
fn union(a: View, b: View) -> View {
    let (of_a, of_b) = (spans(a.rect()), spans(b.rect()));
    let cuts = [0, 1].map(|axis| {
        let first = if of_a[axis][0] <= of_b[axis][0] {
            &a
        } else {
            &b
        };
        let last = if of_a[axis][1] >= of_b[axis][1] {
            &a
        } else {
            &b
        };
        [first.cuts[axis][0], last.cuts[axis][1]]
    });
    let rect = a.rect().union(b.rect());
    let mut best = if a.detection.score >= b.detection.score {
        a
    } else {
        b
    };
    best.detection.rect = rect;
    best.cuts = cuts;
    best
}

/// Whether `view` is a part of an object that did not fit in its crop. A network often takes a
/// head or a torso for a whole person. But if that crop has a cut box of the object as well, then
/// `view` is another one, in front of it or behind it.
fn is_fragment(view: &View, whole: &View, pieces: &[View]) -> bool {
    let shows_whole = |piece: &View| {
        let visible = whole.rect().intersection(view.region);
        piece.region == view.region && piece.rect().iou(visible) >= SAME_OBJECT_IOU
    };
    whole.is_confident
        && !view.region.contains(whole.rect())
        && is_part(view.rect(), whole.rect())
        && view.rect().iou(whole.rect()) < SAME_OBJECT_IOU
        && view.may_match(whole)
        && !pieces.iter().any(shows_whole)
}

/// Groups the views of each object, best first. A group has one view of a region at most, because
/// that region's own suppression has decided that its boxes are different objects.
fn group(mut views: Vec<&View>) -> Vec<Vec<&View>> {
    views.sort_by(|a, b| b.detection.score.total_cmp(&a.detection.score));
    let mut groups: Vec<Vec<&View>> = Vec::new();
    for view in views {
        let best = groups
            .iter_mut()
            .map(|group| (group[0].rect().iou(view.rect()), group))
            .filter(|(iou, _)| *iou >= SAME_OBJECT_IOU)
            .filter(|(_, group)| group.iter().all(|member| member.may_match(view)))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match best {
            Some((_, group)) => group.push(view),
            None => groups.push(vec![view]),
        }
    }
    groups
}

/// Whether `coarse` is a poor box of what `fine` shows better: misplaced, or around two objects.
fn gives_way(coarse: &[&View], fine: &[&View]) -> bool {
    let (rect, better) = (coarse[0].rect(), fine[0].rect());
    let replaces = |view: &&View| {
        let is_worse = |other: &&View| {
            other.size() < RELIABLE_SIZE
                && other.scale > view.scale + SCALE_ROUNDING
                && other.may_match(view)
        };
        view.is_confident && view.region.contains(rect) && coarse.iter().all(is_worse)
    };
    (is_part(rect, better) || is_part(better, rect)) && fine.iter().any(replaces)
}

/// The mean of the boxes, weighted by score and by how well each region resolves the object.
fn fuse(pyramid: &Pyramid, group: &[&View], regions: &[Rect]) -> RegionDetection {
    let best = group[0];
    let mut rect = best.rect();
    let mut total = 0.0;
    for view in group {
        let weight = view.detection.score * view.size().min(LARGE_SIZE);
        total += weight;
        let mix = |mean: f32, value: f32| mean + (value - mean) * weight / total;
        let other = view.rect();
        rect = Rect::new(
            mix(rect.x, other.x),
            mix(rect.y, other.y),
            mix(rect.width, other.width),
            mix(rect.height, other.height),
        );
    }
    let confident = group.iter().filter(|view| view.is_confident);
    let coarsest = confident.max_by(|a, b| a.scale.total_cmp(&b.scale));
    RegionDetection {
        detection: Detection {
            rect,
            score: mean_score(pyramid, group, regions, rect),
            label: best.detection.label.clone(),
        },
        region: coarsest.unwrap_or(&best).region,
    }
}

/// The mean score of the object at `rect`, weighted by how well each region resolves it. A region
/// that shows the place and found nothing gives 0. The highest score would not do: with every crop,
/// a false positive would have one more chance to reach the threshold.
fn mean_score(pyramid: &Pyramid, group: &[&View], regions: &[Rect], rect: Rect) -> f32 {
    let (mut sum, mut total) = (0.0, 0.0);
    for &region in regions {
        let scale = pyramid.scale_of(region);
        let view = group.iter().find(|view| view.region == region);
        let place = rect.grown(EDGE_DISTANCE * scale);
        if view.is_some() || region.contains(place.intersection(pyramid.bounds())) {
            let resolution = (rect.side() / scale - MIN_SIZE) / (RELIABLE_SIZE - MIN_SIZE);
            let weight = resolution.clamp(0.01, 1.0);
            sum += weight * view.map_or(0.0, |view| view.detection.score);
            total += weight;
        }
    }
    sum / total
}

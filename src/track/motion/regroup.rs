//! Makes one blob of each tracked object: joins the pieces of one that a post or its own colour
//! splits, and divides a blob in which several have met.

use super::move_alike;
use crate::geometry::{Rect, Vec2};
use crate::object::{BoxMotion, Measurement};

/// A box lies in another if this fraction of its area does.
const MIN_INSIDE: f32 = 0.6;

/// The front of an object comes out from behind a post ahead of its track's box, so pieces are also
/// sought this many box sizes ahead.
const LOOK_AHEAD: f32 = 0.5;
/// The widest gap between two pieces, in box sizes of their track.
const MAX_GAP: f32 = 0.1;
/// A piece with more than this fraction of the blob's area changes its colours.
const MAX_NEGLIGIBLE_AREA: f32 = 0.2;
/// A blob this many times as high as wide may be a whole person.
const UPRIGHT_ASPECT: f32 = 1.5;
/// Two such blobs are side by side if each spans this fraction of their joint height.
const MIN_SHARED_HEIGHT: f32 = 0.7;

/// A track with this fraction of its box inside a larger one's is hidden, or a duplicate.
const HIDDEN_INSIDE: f32 = 0.7;
/// A track with less than this fraction of another's area leaves no mark on their blob's outline.
const MIN_RELATIVE_AREA: f32 = 0.15;
/// The IoU that a group of tracks needs with a blob.
const MIN_GROUP_IOU: f32 = 0.5;
/// That IoU must also be this multiple of any single member's.
const MIN_GROUP_GAIN: f32 = 1.1;

/// Where a track is expected in this frame.
#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    pub rect: Rect,
    /// Its displacement since the previous frame.
    pub shift: Vec2,
    /// It has been in one blob with another track for a long time.
    pub has_shared_long: bool,
}

impl Prediction {
    fn search_box(&self) -> Rect {
        let direction = self.shift * self.shift.length().max(f32::EPSILON).recip();
        let ahead = direction * (LOOK_AHEAD * self.rect.side());
        self.rect.union(self.rect.shifted(ahead))
    }
}

/// Joins the blobs that lie close together, in or just ahead of a track's box, and move with it.
pub fn join(blobs: Vec<Measurement>, tracks: &[Prediction]) -> Vec<Measurement> {
    let mut pieces = vec![Vec::new(); tracks.len()];
    let mut joined = Vec::new();
    for blob in blobs {
        match owner(&blob, tracks) {
            Some(track) => pieces[track].push(blob),
            None => joined.push(blob),
        }
    }
    for (track, mut pieces) in tracks.iter().zip(pieces) {
        pieces.sort_by(|a, b| b.detection.rect.area().total_cmp(&a.detection.rect.area()));
        let mut pieces = pieces.into_iter();
        let Some(mut whole) = pieces.next() else {
            continue;
        };
        for piece in pieces {
            let (so_far, rect) = (whole.detection.rect, piece.detection.rect);
            if !belong_together(so_far, rect, track.rect) {
                joined.push(piece);
                continue;
            }
            whole.detection.rect = so_far.union(rect);
            if rect.area() > MAX_NEGLIGIBLE_AREA * so_far.area() {
                whole.appearance = None;
            }
        }
        joined.push(whole);
    }
    joined
}

/// The index of the track that a blob may be a piece of.
fn owner(blob: &Measurement, tracks: &[Prediction]) -> Option<usize> {
    let rect = blob.detection.rect;
    let index = (0..tracks.len())
        .filter(|&index| fraction_inside(rect, tracks[index].search_box()) >= MIN_INSIDE)
        .max_by(|&a, &b| {
            rect.iou(tracks[a].rect)
                .total_cmp(&rect.iou(tracks[b].rect))
        })?;
    let moves_with_it = |motion: BoxMotion| move_alike(motion.shift, tracks[index].shift);
    blob.motion.is_none_or(moves_with_it).then_some(index)
}

fn belong_together(whole: Rect, piece: Rect, track: Rect) -> bool {
    let both = whole.union(piece);
    let gap = f32::max(
        both.width - whole.width - piece.width,
        both.height - whole.height - piece.height,
    );
    let is_person = |rect: Rect| {
        rect.height > UPRIGHT_ASPECT * rect.width && rect.height > MIN_SHARED_HEIGHT * both.height
    };
    let are_two_people = is_person(whole) && is_person(piece);
    gap <= MAX_GAP * track.side() && !are_two_people
}

/// Replaces each blob that a group of tracks explains by their predicted boxes, moved and scaled so
/// that together they fill it. Also returns, for each track, whether its blob holds another.
pub fn divide(blobs: Vec<Measurement>, tracks: &[Prediction]) -> (Vec<Measurement>, Vec<bool>) {
    let mut members = vec![Vec::new(); blobs.len()];
    for (number, track) in tracks.iter().enumerate() {
        let iou = |index: usize| blobs[index].detection.rect.iou(track.rect);
        if let Some(best) = (0..blobs.len()).max_by(|&a, &b| iou(a).total_cmp(&iou(b)))
            && fraction_inside(track.rect, blobs[best].detection.rect) >= MIN_INSIDE
        {
            members[best].push(number);
        }
    }
    let (mut divided, mut shares_blob) = (Vec::new(), vec![false; tracks.len()]);
    for (blob, members) in blobs.into_iter().zip(members) {
        for &number in &members {
            shares_blob[number] = members.len() > 1;
        }
        let members = distinct(members.iter().map(|&number| tracks[number]).collect());
        let rect = blob.detection.rect;
        let Some(group) = group_that_explains(rect, &members) else {
            divided.push(blob);
            continue;
        };
        for member in members {
            let mut share = blob.clone();
            share.detection.rect = member
                .shifted(Vec2::new(-group.x, -group.y))
                .scaled(Vec2::new(
                    rect.width / group.width,
                    rect.height / group.height,
                ))
                .shifted(Vec2::new(rect.x, rect.y));
            // The blob's flow and colours are those of the whole group.
            share.motion = None;
            share.appearance = None;
            divided.push(share);
        }
    }
    (divided, shares_blob)
}

/// The boxes of the members of a group that are objects of their own, and shape its outline. The
/// others get no share, so that a second track on one object ends.
fn distinct(mut members: Vec<Prediction>) -> Vec<Rect> {
    members.sort_by(|a, b| b.rect.area().total_cmp(&a.rect.area()));
    let mut distinct: Vec<Prediction> = Vec::new();
    for member in members {
        let stands_out = |larger: &Prediction| {
            let is_attached = member.has_shared_long && move_alike(member.shift, larger.shift);
            !is_attached
                && fraction_inside(member.rect, larger.rect) < HIDDEN_INSIDE
                && member.rect.area() > MIN_RELATIVE_AREA * larger.rect.area()
        };
        if distinct.iter().all(stands_out) {
            distinct.push(member);
        }
    }
    distinct.iter().map(|member| member.rect).collect()
}

/// The box around `members`, if it fits `blob` clearly better than any one of them does.
fn group_that_explains(blob: Rect, members: &[Rect]) -> Option<Rect> {
    let group = members.iter().copied().reduce(Rect::union)?;
    let alone = members.iter().map(|member| member.iou(blob));
    let needed = MIN_GROUP_IOU.max(MIN_GROUP_GAIN * alone.fold(0.0, f32::max));
    (group.iou(blob) >= needed).then_some(group)
}

fn fraction_inside(inner: Rect, outer: Rect) -> f32 {
    inner.intersection(outer).area() / inner.area()
}

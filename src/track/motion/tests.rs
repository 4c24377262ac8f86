use super::regroup::{Prediction, divide, join};
use super::travel::Travel;
use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::{BoxMotion, Detection, Measurement};

const FRAME: Size = Size::new(800, 600);

fn rightward(shift: f32, spread: f32) -> Option<BoxMotion> {
    let shift = Vec2::new(shift, 0.0);
    Some(BoxMotion { shift, spread })
}

/// The first of 100 frames, at 10 a second, in which a blob counts as having gone somewhere.
/// `scene` gives its box and its flow in each frame.
fn confirming_frame(
    camera_motion: Similarity,
    scene: impl Fn(f32) -> (Rect, Option<BoxMotion>),
) -> Option<u32> {
    let mut travel = Travel::new(scene(0.0).0);
    (1..100).find(|&frame| {
        let (rect, motion) = scene(frame as f32);
        travel.step(0.1, rect, camera_motion, motion);
        travel.has_gone_somewhere(rect, FRAME, f32::INFINITY)
    })
}

fn goes_somewhere(scene: impl Fn(f32) -> (Rect, Option<BoxMotion>)) -> bool {
    confirming_frame(Similarity::IDENTITY, scene).is_some()
}

fn person(x: f32) -> Rect {
    Rect::new(x, 200.0, 30.0, 80.0)
}

#[test]
fn a_walker_goes_somewhere_within_half_a_second() {
    let walker = |frame: f32| (person(5.0 * frame), rightward(5.0, 0.0));
    assert_eq!(confirming_frame(Similarity::IDENTITY, walker), Some(4));
}

#[test]
fn one_who_lingers_and_then_walks_goes_somewhere() {
    let x = |frame: f32| 3.0 * frame.sin() + 5.0 * (frame - 70.0).max(0.0);
    assert!(goes_somewhere(|frame| {
        (person(x(frame)), rightward(x(frame) - x(frame - 1.0), 0.0))
    }));
}

#[test]
fn a_leaf_that_sways_by_its_own_size_goes_nowhere() {
    let x = |frame: f32| 10.0 * (0.3 * frame).sin();
    assert!(!goes_somewhere(|frame| {
        let leaf = Rect::new(x(frame), 50.0, 10.0, 10.0);
        (leaf, rightward(x(frame) - x(frame - 1.0), 0.0))
    }));
}

#[test]
fn a_small_blob_goes_somewhere_sooner_where_nothing_sways() {
    let start = Rect::new(100.0, 100.0, 10.0, 10.0);
    let mut travel = Travel::new(start);
    travel.step(1.0, start, Similarity::IDENTITY, rightward(9.0, 0.0));
    let rect = start.shifted(Vec2::new(9.0, 0.0));
    assert!(travel.has_gone_somewhere(rect, FRAME, 8.0));
    assert!(!travel.has_gone_somewhere(rect, FRAME, f32::INFINITY));
}

#[test]
fn neither_the_box_nor_the_flow_is_enough_alone() {
    let spreading_light = |frame: f32| (person(5.0 * frame), rightward(0.0, 0.0));
    let fountain = |_| (person(0.0), rightward(5.0, 0.0));
    assert!(!goes_somewhere(spreading_light));
    assert!(!goes_somewhere(fountain));
}

#[test]
fn a_pan_takes_nothing_anywhere() {
    let pan = Similarity {
        shift: Vec2::new(5.0, 0.0),
        ..Similarity::IDENTITY
    };
    let fixed = |frame: f32| (person(5.0 * frame), rightward(5.0, 0.0));
    assert_eq!(confirming_frame(pan, fixed), None);
}

#[test]
fn a_growing_blob_approaches_only_if_its_flow_expands() {
    let rect = |frame: f32| {
        let scale = 1.02_f32.powf(frame);
        Rect::around(Vec2::new(400.0, 300.0), 30.0 * scale, 80.0 * scale)
    };
    assert!(goes_somewhere(|frame| (rect(frame), rightward(0.0, 0.3))));
    assert!(!goes_somewhere(|frame| (rect(frame), rightward(0.0, 0.0))));
}

fn blob(rect: Rect, shift: f32) -> Measurement {
    Measurement {
        detection: Detection {
            label: "motion".into(),
            score: 0.9,
            rect,
        },
        region: Rect::covering(FRAME),
        carried: Vec2::ZERO,
        motion: rightward(shift, 0.0),
        appearance: None,
    }
}

fn track(rect: Rect) -> Prediction {
    Prediction {
        rect,
        shift: Vec2::new(5.0, 0.0),
        has_shared_long: false,
    }
}

fn rects(blobs: Vec<Measurement>) -> Vec<Rect> {
    blobs.iter().map(|blob| blob.detection.rect).collect()
}

#[test]
fn the_pieces_of_a_lorry_behind_a_post_are_joined() {
    let lorry = Rect::new(100.0, 100.0, 200.0, 80.0);
    let cab = Rect::new(230.0, 100.0, 70.0, 80.0);
    let trailer = Rect::new(100.0, 100.0, 120.0, 80.0);
    let joined = |shift| join(vec![blob(cab, shift), blob(trailer, 5.0)], &[track(lorry)]);
    assert_eq!(rects(joined(5.0)), [lorry]);
    // What moves the other way is another object.
    assert_eq!(rects(joined(-5.0)), [cab, trailer]);
}

#[test]
fn a_piece_outside_the_box_is_joined_only_if_it_is_ahead() {
    let van = Rect::new(100.0, 100.0, 200.0, 80.0);
    let count = |x: f32| {
        let piece = Rect::new(x, 100.0, 20.0, 80.0);
        join(vec![blob(van, 5.0), blob(piece, 5.0)], &[track(van)]).len()
    };
    assert_eq!((count(310.0), count(70.0)), (1, 2));
}

#[test]
fn objects_that_came_as_one_may_part() {
    let cars = [0.0, 110.0].map(|x| Rect::new(x, 0.0, 80.0, 40.0));
    for pair in [[person(0.0), person(31.0)], cars] {
        let blobs = pair.map(|rect| blob(rect, 5.0)).to_vec();
        assert_eq!(join(blobs, &[track(pair[0].union(pair[1]))]).len(), 2);
    }
}

#[test]
fn a_blob_in_which_two_tracks_meet_is_divided_between_them() {
    let both = person(102.0).union(person(122.0));
    let tracks = [person(100.0), person(120.0)].map(track);
    let (divided, shares_blob) = divide(vec![blob(both, 5.0)], &tracks);
    assert_eq!(shares_blob, [true, true]);
    assert_eq!(rects(divided), [person(102.0), person(122.0)]);
}

#[test]
fn a_second_track_on_one_object_gets_no_share_of_its_blob() {
    let tracks = [person(100.0), person(104.0)].map(track);
    let (divided, _) = divide(vec![blob(person(102.0), 5.0)], &tracks);
    assert_eq!(rects(divided), [person(102.0)]);
}

#[test]
fn tracks_that_have_long_moved_alike_in_one_blob_are_one_object() {
    let both = person(100.0).union(person(130.0));
    let mut tracks = [person(100.0), person(130.0)].map(|rect| Prediction {
        has_shared_long: true,
        ..track(rect)
    });
    assert_eq!(rects(divide(vec![blob(both, 5.0)], &tracks).0), [both]);
    tracks[1].shift.x = -5.0;
    assert_eq!(divide(vec![blob(both, 5.0)], &tracks).0.len(), 2);
}

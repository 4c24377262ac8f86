use std::time::Duration;

use fastrand::Rng;

use super::merge::merge;
use super::pyramid::Pyramid;
use super::{CropPlanner, MAX_CROPS, RegionDetection};
use crate::geometry::{Rect, Size, Vec2};
use crate::infer::request::RegionResult;
use crate::infer::{Filter, InputShape};
use crate::model::network::Labels;
use crate::object::Detection;

const UHD: Size = Size::new(3840, 2160);
const INPUT: InputShape = InputShape::Fixed(Size::new(416, 416));
const THUMBNAIL: Size = Size::new(60, 34);
const PERIOD: Duration = Duration::from_millis(200);

fn filter() -> Filter {
    Filter::new(0.4, Default::default(), Labels::single("person".into()))
}

fn person(x: f32, y: f32, height: f32) -> Rect {
    Rect::new(x, y, 0.4 * height, height)
}

fn result(region: Rect, boxes: &[(Rect, f32)]) -> RegionResult {
    let detection = |&(rect, score): &(Rect, f32)| Detection {
        label: "person".into(),
        score,
        rect,
    };
    RegionResult {
        region,
        detections: boxes.iter().map(detection).collect(),
    }
}

/// A 4K stream, with a network that finds the visible part of each object that is 16 pixels or
/// more in its input.
struct Stream {
    planner: CropPlanner,
    time: Duration,
    objects: Vec<Rect>,
    tracks: Vec<Rect>,
    rules: Vec<Rect>,
    /// How many crops of each run are not shed.
    capacity: usize,
}

impl Stream {
    fn new() -> Self {
        Self {
            planner: CropPlanner::new(UHD, INPUT).unwrap(),
            time: Duration::ZERO,
            objects: Vec::new(),
            tracks: Vec::new(),
            rules: Vec::new(),
            capacity: MAX_CROPS,
        }
    }

    /// A stream whose first sweep is over.
    fn swept() -> Self {
        let mut stream = Self::new();
        while !stream.run().0.is_empty() {}
        stream
    }

    /// Shows a thumbnail of `level`, in which the cell with the index `bright` is 4 levels brighter.
    fn show(&mut self, level: u8, bright: Option<usize>) {
        let mut thumbnail = vec![level; THUMBNAIL.area()];
        if let Some(index) = bright {
            thumbnail[index] += 4;
        }
        self.planner.observe(&thumbnail, THUMBNAIL);
    }

    /// The crops that were run, and what was found.
    fn run(&mut self) -> (Vec<Rect>, Vec<RegionDetection>) {
        self.time += PERIOD;
        let plan = self.planner.plan(self.time, &self.tracks, &self.rules);
        assert!(plan.rects().len() <= MAX_CROPS);
        assert!(plan.rects().all(|crop| Rect::covering(UHD).contains(crop)));
        let crops: Vec<_> = plan.rects().take(self.capacity).collect();
        let look = |&region: &Rect| {
            let parts = self.objects.iter().map(|one| one.intersection(region));
            let seen = parts.filter(|part| part.side() >= 16.0 * region.width / 416.0);
            result(region, &Vec::from_iter(seen.map(|part| (part, 0.8))))
        };
        let whole = [Rect::covering(UHD)];
        let response = whole.iter().chain(&crops).map(look).collect();
        (crops, self.planner.complete(&plan, response, &filter()))
    }
}

#[test]
fn only_a_frame_much_larger_than_the_input_gets_crops() {
    for (width, height, levels) in [
        (768, 576, None),
        (1224, 370, None),
        (1280, 720, Some(2)),
        (3840, 2160, Some(3)),
        (8192, 100, Some(4)),
    ] {
        let size = Size::new(width, height);
        assert_eq!(Pyramid::new(size, INPUT).map(|one| one.levels), levels);
        if let Some(mut planner) = CropPlanner::new(size, INPUT) {
            let plan = planner.plan(Duration::ZERO, &[], &[]);
            let is_valid = |crop: Rect| crop.area() > 0.0 && Rect::covering(size).contains(crop);
            assert!(plan.rects().len() > 0 && plan.rects().all(is_valid));
        }
    }
}

#[test]
fn crops_keep_the_frames_aspect_ratio_if_the_input_follows_it() {
    let mut planner = CropPlanner::new(UHD, InputShape::Area(1333 * 750)).unwrap();
    let plan = planner.plan(Duration::ZERO, &[], &[]);
    assert_eq!(plan.rects().len(), MAX_CROPS);
    for crop in plan.rects() {
        assert!((crop.width / crop.height - 16.0 / 9.0).abs() < 0.01);
    }
}

#[test]
fn the_sweep_finds_an_object_of_any_size_anywhere_and_never_splits_or_doubles_it() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let height = 40.0 * 50f32.powf(rng.f32());
        let (x, y) = (3840.0 - 0.4 * height, 2160.0 - height);
        let object = person(x * rng.f32(), y * rng.f32(), height);
        let mut stream = Stream::new();
        stream.objects = vec![object];
        let mut sightings = 0;
        for _ in 0..16 {
            let (_, found) = stream.run();
            assert!(found.len() <= 1, "{object:?}: {found:?}");
            assert!(
                found
                    .iter()
                    .all(|one| one.detection.rect.iou(object) > 0.99)
            );
            sightings += found.len();
        }
        assert!(sightings > 0, "{object:?}");
    }
}

#[test]
fn a_quiet_scene_and_a_large_track_cost_only_the_sweep() {
    let mut stream = Stream::swept();
    stream.tracks = vec![person(0.0, 0.0, 1000.0)];
    for run in 0..20 {
        // The exposure changes, and so does a cell inside the track.
        stream.show(100 + 5 * run, (run % 2 == 0).then_some(61));
        assert_eq!(stream.run().0, []);
    }
    assert!((0..50).any(|_| !stream.run().0.is_empty()));
}

#[test]
fn motion_in_one_cell_gets_a_crop_at_each_scale_in_the_next_run() {
    let mut stream = Stream::swept();
    stream.objects = vec![person(40.0 * 64.0 + 20.0, 20.0 * 64.0, 40.0)];
    stream.show(100, None);
    assert!(!stream.planner.has_motion_to_search());
    stream.show(100, Some(20 * 60 + 40));
    assert!(stream.planner.has_motion_to_search());
    let (crops, found) = stream.run();
    assert_eq!((crops.len(), found.len()), (3, 1));
    assert_eq!(found[0].region.width, 416.0);
}

#[test]
fn a_line_is_visited_more_often_than_the_rest() {
    let mut stream = Stream::swept();
    stream.rules = vec![Rect::new(0.1, 0.1, 0.0, 0.05)];
    stream.objects = vec![person(380.0, 250.0, 40.0), person(3000.0, 1500.0, 40.0)];
    let found: Vec<_> = (0..100).flat_map(|_| stream.run().1).collect();
    let is_on_line = |one: &&RegionDetection| one.detection.rect.x < 1000.0;
    let on_line = found.iter().filter(is_on_line).count();
    let elsewhere = found.len() - on_line;
    assert!(elsewhere > 0 && on_line >= 10, "{on_line}, {elsewhere}");
    assert!(elsewhere < 10);
}

#[test]
fn neighbours_share_a_crop_at_the_scale_that_fits_them() {
    for (height, side) in [(40.0, 416.0), (200.0, 873.0), (400.0, 1831.0)] {
        let mut stream = Stream::swept();
        stream.tracks = vec![person(900.0, 900.0, height), person(1200.0, 990.0, height)];
        let (crops, _) = stream.run();
        assert_eq!(crops.len(), 1);
        assert!((crops[0].width - side).abs() <= 1.0, "{crops:?}");
        assert!(stream.tracks.iter().all(|&track| crops[0].contains(track)));
    }
}

#[test]
fn with_one_crop_a_run_every_track_and_the_sweep_get_turns() {
    let mut stream = Stream::new();
    stream.capacity = 1;
    let spaced = |index| person(100.0 + 700.0 * index as f32, 900.0, 40.0);
    stream.tracks = (0..5).map(spaced).collect();
    let crops: Vec<_> = (0..60).flat_map(|_| stream.run().0).collect();
    for &track in &stream.tracks {
        let shows = |crop: &&Rect| crop.width == 416.0 && crop.contains(track);
        assert_eq!(crops.iter().filter(shows).count(), 10);
    }
    assert_eq!(crops.iter().filter(|crop| crop.width > 416.0).count(), 10);
}

#[test]
fn a_shed_crop_does_not_count_as_looked_at() {
    let mut starved = Stream::new();
    starved.capacity = 0;
    starved.run();
    starved.show(100, None);
    starved.capacity = MAX_CROPS;
    assert_eq!(starved.run().0, Stream::new().run().0);
}

const LEFT: Rect = Rect::new(1000.0, 1000.0, 416.0, 416.0);
const RIGHT: Rect = Rect::new(1312.0, 1000.0, 416.0, 416.0);

fn merged(whole: &[(Rect, f32)], crops: Vec<RegionResult>) -> (Vec<RegionDetection>, Vec<Rect>) {
    let mut response = vec![result(Rect::covering(UHD), whole)];
    response.extend(crops);
    let merged = merge(&Pyramid::new(UHD, INPUT).unwrap(), response, &filter());
    (merged.detections, merged.cut_boxes)
}

fn rects(found: &[RegionDetection]) -> Vec<Rect> {
    found.iter().map(|one| one.detection.rect).collect()
}

#[test]
fn a_box_that_two_or_four_crops_cut_is_joined_and_a_lone_piece_is_not_reported() {
    let down = Vec2::new(0.0, 312.0);
    let crops = [LEFT, RIGHT, LEFT.shifted(down), RIGHT.shifted(down)];
    let pieces = |object: Rect, count: usize| {
        let piece = |&crop: &Rect| result(crop, &[(object.intersection(crop), 0.8)]);
        merged(&[], crops[..count].iter().map(piece).collect())
    };
    let wide = Rect::new(1250.0, 1100.0, 250.0, 80.0);
    let large = Rect::new(1250.0, 1250.0, 250.0, 250.0);
    assert_eq!(rects(&pieces(wide, 2).0), [wide]);
    assert_eq!(rects(&pieces(large, 4).0), [large]);
    assert_eq!(pieces(wide, 1), (vec![], vec![wide.intersection(LEFT)]));
}

#[test]
fn a_head_in_a_crop_is_no_second_person() {
    let large = person(1000.0, 1050.0, 1000.0);
    let head = Rect::new(1120.0, 1060.0, 150.0, 180.0);
    let (found, _) = merged(&[(large, 0.7)], vec![result(LEFT, &[(head, 0.9)])]);
    assert_eq!(rects(&found), [large]);
}

#[test]
fn two_people_in_a_crop_replace_one_box_around_both() {
    let pair = [1100.0, 1140.0].map(|x| person(x, 1100.0, 80.0));
    let crop = result(LEFT, &pair.map(|rect| (rect, 0.8)));
    let (found, _) = merged(&[(pair[0].union(pair[1]), 0.5)], vec![crop]);
    assert_eq!(rects(&found), pair);
}

#[test]
fn a_detection_names_the_coarsest_region_that_was_confident_of_it() {
    let object = person(1100.0, 1100.0, 200.0);
    for (score, region) in [(0.5, Rect::covering(UHD)), (0.2, LEFT)] {
        let (found, _) = merged(&[(object, score)], vec![result(LEFT, &[(object, 0.9)])]);
        assert_eq!(found.len(), 1);
        assert_eq!(found[0].region, region);
    }
}

#[test]
fn a_small_person_beside_a_large_ones_cut_box_is_kept() {
    let (large, small) = (person(1000.0, 1050.0, 1000.0), person(1020.0, 1070.0, 60.0));
    let crop = result(LEFT, &[(large.intersection(LEFT), 0.8), (small, 0.7)]);
    let (found, cut_boxes) = merged(&[(large, 0.9)], vec![crop]);
    assert_eq!((rects(&found), cut_boxes), (vec![large, small], vec![]));
}

#[test]
fn only_a_region_that_could_have_found_an_object_lowers_its_score() {
    let score = |x| {
        let seen = result(LEFT, &[(person(x, 1100.0, 80.0), 0.8)]);
        merged(&[], vec![seen, result(RIGHT, &[])]).0[0]
            .detection
            .score
    };
    assert!(score(1100.0) > 0.78);
    assert!((score(1350.0) - 0.4).abs() < 0.01);
}

#[test]
fn a_large_object_keeps_the_whole_frames_box_and_score() {
    let crop = Rect::new(0.0, 0.0, 1831.0, 1831.0);
    let (large, other) = (person(100.0, 100.0, 1500.0), person(900.0, 100.0, 1500.0));
    let seen = result(crop, &[(large.grown(20.0), 0.9), (other, 0.9)]);
    let (found, _) = merged(&[(large, 0.6)], vec![seen]);
    assert_eq!(
        (rects(&found), found[0].detection.score),
        (vec![large], 0.6)
    );
}

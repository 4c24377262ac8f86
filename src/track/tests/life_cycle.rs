//! When tracks start, are reported and end.

use super::*;

const CROP: Rect = Rect::new(0.0, 100.0, 300.0, 300.0);

fn scoring(score: f32, x: f32) -> Object {
    Object { score, ..person(x) }
}

/// A run on the whole frame and on `crop`, in which only the crop shows `objects`.
fn run_with_crop(crop: Rect, objects: &[Object]) -> DetectorRun {
    let mut run = run(0, DetectorKind::Network, objects);
    run.regions.push(crop);
    for measurement in &mut run.measurements {
        measurement.region = crop;
    }
    run
}

#[test]
fn repeated_detections_at_the_threshold_start_a_track_at_any_rate_moving_or_still() {
    for (fps, speed) in [1, 2, 5, 30]
        .into_iter()
        .flat_map(|fps| [(fps, 0.0), (fps, 40.0)])
    {
        let mut simulation = Simulation::at(fps);
        for frame in 0..=fps.div_ceil(2) {
            let x = 100.0 + speed * frame as f32 / fps as f32;
            simulation.detect(&[scoring(0.4, x)]);
        }
        assert_eq!(
            simulation.started,
            [1],
            "{fps} fps, {speed} pixels per second"
        );
    }
}

#[test]
fn a_single_detection_starts_a_track_only_if_it_is_confident() {
    let mut simulation = Simulation::at(5);
    for _ in 0..10 {
        simulation.detect(&[scoring(0.5, 100.0)]);
        simulation.detect(&[]);
        simulation.detect(&[scoring(0.45, 100.0)]);
        simulation.detect_for(1.0, &[scoring(0.2, 100.0)]);
    }
    assert!(simulation.started.is_empty());
    simulation.detect(&[scoring(0.7, 100.0)]);
    assert_eq!(simulation.started, [1]);
}

#[test]
fn a_box_around_a_tracked_object_starts_a_track_only_if_it_persists() {
    let mut simulation = Simulation::at(5);
    let larger = Object {
        rect: Rect::new(80.0, 150.0, 80.0, 180.0),
        ..scoring(0.6, 0.0)
    };
    simulation.detect_for(1.0, &[person(100.0)]);
    simulation.detect_for(0.4, &[person(100.0), larger]);
    assert_eq!(simulation.started, [1]);
    simulation.detect_for(2.0, &[person(100.0), larger]);
    assert_eq!(simulation.started, [1, 2]);
}

#[test]
fn an_object_is_reported_in_its_place_while_a_passer_by_hides_it() {
    let mut simulation = Simulation::at(10);
    let standing = person(300.0);
    for frame in 0..60 {
        let passer_by = Object {
            colour: 7,
            rect: Rect::new(60.0 + 8.0 * frame as f32, 180.0, 60.0, 150.0),
            ..standing
        };
        let covered = |rect: Rect| rect.intersection(passer_by.rect).area() / rect.area();
        let mut objects = vec![passer_by];
        objects.extend((covered(standing.rect) < 0.5).then_some(standing));
        let runs = (frame % 2 == 0).then(|| run(0, DetectorKind::Network, &objects));
        let flow = |rect| Some(if covered(rect) > 0.5 { 8.0 } else { 0.0 });
        simulation.frame_with_flow(flow, runs.into_iter().collect());
        simulation.assert_at(2, standing.rect);
    }
    assert_eq!((simulation.started, simulation.ended), (vec![1, 2], vec![]));
}

#[test]
fn an_object_that_stops_while_it_is_hidden_keeps_its_id() {
    let mut simulation = Simulation::at(5);
    for step in 0..=10 {
        simulation.detect(&[person(100.0 + 12.0 * step as f32)]);
    }
    simulation.detect_for(4.0, &[]);
    simulation.detect(&[person(230.0)]);
    simulation.assert_at(1, person(230.0).rect);
}

#[test]
fn an_object_that_reappears_nearby_keeps_its_id_unless_its_colours_differ() {
    for (colour, started) in [(0, &[1][..]), (7, &[1, 2])] {
        let mut simulation = Simulation::at(5);
        simulation.detect_for(1.0, &[person(100.0)]);
        // Association rejects a jump this far.
        let moved = Object {
            colour,
            ..person(170.0)
        };
        simulation.detect_for(6.0, &[moved]);
        assert_eq!(simulation.started, started);
        assert_eq!(simulation.ended.len(), started.len() - 1);
    }
}

#[test]
fn an_object_that_leaves_slowly_has_one_track_to_the_end() {
    let mut simulation = Simulation::at(10);
    for step in 0..90 {
        let mut object = person(880.0 + 1.5 * step as f32);
        object.rect = object.rect.intersection(Rect::covering(SIZE));
        let objects: Vec<_> = (object.rect.width > 5.0)
            .then_some(object)
            .into_iter()
            .collect();
        simulation.frame(Some(1.5), vec![run(0, DetectorKind::Network, &objects)]);
        assert_eq!(
            simulation.tracker.tracks().len(),
            objects.len(),
            "step {step}"
        );
    }
    assert_eq!((simulation.started, simulation.ended), (vec![1], vec![1]));
}

#[test]
fn only_a_crop_that_holds_it_can_miss_what_only_a_crop_showed() {
    let mut simulation = Simulation::at(5);
    let elsewhere = CROP.shifted(Vec2::new(500.0, 0.0));
    for _ in 0..3 {
        simulation.frame(None, vec![run_with_crop(CROP, &[scoring(0.45, 100.0)])]);
        simulation.detect(&[]);
        simulation.frame(None, vec![run_with_crop(elsewhere, &[])]);
    }
    simulation.detect(&[scoring(0.2, 100.0)]);
    simulation.detect_for(4.0, &[]);
    simulation.assert_at(1, person(100.0).rect);
    for _ in 0..3 {
        simulation.frame(None, vec![run_with_crop(CROP, &[])]);
    }
    assert!(simulation.tracker.tracks().is_empty());
}

#[test]
fn a_track_that_no_crop_covers_any_more_still_ends() {
    let mut simulation = Simulation::at(5);
    simulation.frame(None, vec![run_with_crop(CROP, &[person(100.0)])]);
    simulation.detect_for(11.0, &[]);
    assert_eq!(simulation.ended, [1]);
}

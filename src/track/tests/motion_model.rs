//! How boxes move where the optical flow does not help.

use super::*;

#[test]
fn an_object_too_small_for_the_flow_moves_by_its_own_velocity() {
    let mut simulation = Simulation::at(10);
    simulation.next.flow_scale = 12.0;
    for frame in 0..60 {
        let object = person(100.0 + 9.0 * frame as f32);
        // The flow shows the background, so it leaves the late detection where it was.
        let late = DetectorRun {
            age: simulation.period,
            ..run(0, DetectorKind::Network, &[person(object.rect.x - 9.0)])
        };
        let runs = (frame % 2 == 0).then_some(late);
        simulation.frame(Some(0.0), runs.into_iter().collect());
        if frame > 10 {
            simulation.assert_at(1, object.rect);
        }
    }
    assert_eq!(simulation.started, [1]);
}

#[test]
fn without_flow_a_hidden_object_follows_a_pan_that_the_others_show() {
    let mut simulation = Simulation::at(10);
    simulation.next.flow_scale = 0.0;
    let people = |pan: f32| [100.0, 200.0, 300.0, 400.0, 500.0].map(|x| person(x + pan));
    simulation.detect_for(2.0, &people(0.0));
    for step in 1..=10 {
        simulation.detect(&people(20.0 * step as f32)[..4]);
    }
    simulation.detect(&people(220.0));
    simulation.assert_at(5, person(720.0).rect);
    assert_eq!(simulation.started, [1, 2, 3, 4, 5]);
}

#[test]
fn a_box_keeps_growing_between_the_detections_of_an_approaching_object() {
    let mut simulation = Simulation::at(10);
    let at = |frame: u32| {
        let scale = (0.03 * frame as f32).exp();
        Rect::around(Vec2::new(500.0, 300.0), 20.0 * scale, 50.0 * scale)
    };
    let mut heights = Vec::new();
    for frame in 0..40 {
        let object = Object {
            rect: at(frame),
            ..person(0.0)
        };
        let runs = (frame % 5 == 0).then(|| run(0, DetectorKind::Network, &[object]));
        simulation.frame(Some(0.0), runs.into_iter().collect());
        heights.push(simulation.tracker.tracks()[0].rect.height);
    }
    // The last detection was at frame 35.
    assert!(heights[39] > 1.03 * heights[35], "{heights:?}");
}

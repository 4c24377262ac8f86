mod life_cycle;
mod motion_model;

use super::*;
use crate::geometry::Similarity;
use crate::object::{Appearance, BoxMotion, Detection, DetectorKind};

const SIZE: Size = Size::new(1000, 600);

#[derive(Clone, Copy)]
struct Object {
    label: &'static str,
    score: f32,
    /// The only bin of its colour histogram that is not empty.
    colour: usize,
    rect: Rect,
}

fn person(x: f32) -> Object {
    Object {
        label: "person",
        score: 0.9,
        colour: 0,
        rect: Rect::new(x, 200.0, 40.0, 100.0),
    }
}

fn run(detector: usize, kind: DetectorKind, objects: &[Object]) -> DetectorRun {
    let measurement = |object: &Object| {
        let mut half = [0; Appearance::BINS];
        half[object.colour] = Appearance::SAMPLES as u8;
        Measurement {
            region: Rect::covering(SIZE),
            detection: Detection {
                label: object.label.into(),
                score: object.score,
                rect: object.rect,
            },
            carried: Vec2::ZERO,
            motion: None,
            appearance: Some(Appearance([half; 2])),
        }
    };
    DetectorRun {
        detector,
        kind,
        threshold: 0.4,
        label_thresholds: Default::default(),
        age: Duration::ZERO,
        regions: vec![Rect::covering(SIZE)],
        measurements: objects.iter().map(measurement).collect(),
    }
}

/// A simulated camera with a tracker, and the ids of the tracks that have started and ended.
struct Simulation {
    tracker: Tracker,
    period: Duration,
    time: Duration,
    /// The next frame's observations, except for flow and detections.
    next: Observations,
    started: Vec<u64>,
    ended: Vec<u64>,
}

impl Simulation {
    fn at(fps: u32) -> Self {
        Self {
            tracker: Tracker::default(),
            period: Duration::from_secs(1) / fps,
            time: Duration::ZERO,
            next: Observations {
                size: SIZE,
                flow_scale: 1.0,
                ..Observations::default()
            },
            started: Vec::new(),
            ended: Vec::new(),
        }
    }

    /// A frame in which every box shows a flow of `shift` to the right.
    fn frame(&mut self, shift: Option<f32>, runs: Vec<DetectorRun>) {
        self.frame_with_flow(|_| shift, runs);
    }

    /// A frame in which `flow` gives each box's flow to the right.
    fn frame_with_flow(&mut self, flow: impl Fn(Rect) -> Option<f32>, runs: Vec<DetectorRun>) {
        let motion = |&rect: &Rect| {
            flow(rect).map(|shift| BoxMotion {
                shift: Vec2::new(shift, 0.0),
                spread: 0.0,
            })
        };
        let motions = self.tracker.boxes().iter().map(motion).collect();
        self.time += self.period;
        let changes = self.tracker.step(
            self.time,
            &Observations {
                motions,
                runs,
                ..self.next.clone()
            },
        );
        self.started
            .extend(changes.started.iter().map(|track| track.id));
        self.ended
            .extend(changes.ended.iter().map(|ended| ended.track.id));
    }

    fn detect(&mut self, objects: &[Object]) {
        self.frame(None, vec![run(0, DetectorKind::Network, objects)]);
    }

    fn detect_for(&mut self, seconds: f32, objects: &[Object]) {
        let end = self.time + Duration::from_secs_f32(seconds);
        while self.time < end {
            self.detect(objects);
        }
    }

    #[track_caller]
    fn assert_at(&self, id: u64, rect: Rect) {
        let tracks = self.tracker.tracks();
        let is_there = |track: &Track| track.id == id && track.rect.iou(rect) > 0.7;
        assert!(
            tracks.iter().any(is_there),
            "no track {id} at {rect:?}: {tracks:?}"
        );
    }
}

#[test]
fn flow_moves_a_box_through_turns_between_detections_at_any_frame_rate() {
    for fps in [10, 30, 60] {
        let mut simulation = Simulation::at(fps);
        let position = |frame: u32| 400.0 + 80.0 * (1.2 * frame as f32 / fps as f32).sin();
        for frame in 0..8 * fps {
            let object = person(position(frame));
            let runs = (frame % fps == 0).then(|| run(0, DetectorKind::Network, &[object]));
            let shift = position(frame) - position(frame.saturating_sub(1));
            simulation.frame(Some(shift), runs.into_iter().collect());
            simulation.assert_at(1, object.rect);
        }
        assert_eq!(simulation.started, [1]);
    }
}

#[test]
fn the_cameras_motion_moves_the_box_but_is_not_its_velocity() {
    let mut simulation = Simulation::at(10);
    simulation.detect_for(1.0, &[person(100.0)]);
    simulation.next.camera_motion = Similarity {
        shift: Vec2::new(60.0, 0.0),
        ..Similarity::IDENTITY
    };
    for shift in [Some(60.0), None, Some(60.0)] {
        simulation.frame(shift, Vec::new());
    }
    simulation.assert_at(1, person(280.0).rect);
    assert!(simulation.tracker.tracks()[0].velocity.length() < 1.0);
}

#[test]
fn colour_keeps_ids_apart_after_a_crossing() {
    let mut simulation = Simulation::at(10);
    let pair = |first, second| {
        [
            person(first),
            Object {
                colour: 7,
                ..person(second)
            },
        ]
    };
    simulation.detect_for(1.0, &pair(100.0, 118.0));
    simulation.detect_for(0.8, &[]);
    simulation.detect_for(0.5, &pair(118.0, 100.0));
    simulation.assert_at(1, person(118.0).rect);
    assert_eq!(simulation.started, [1, 2]);
}

#[test]
fn low_score_detections_continue_a_track_but_start_none() {
    let mut simulation = Simulation::at(10);
    let weak = |x| Object {
        score: 0.2,
        ..person(x)
    };
    simulation.detect_for(1.0, &[person(100.0)]);
    simulation.detect_for(10.0, &[weak(100.0), weak(500.0)]);
    assert_eq!((simulation.started, simulation.ended), (vec![1], vec![]));
}

#[test]
fn a_parked_object_keeps_its_id_when_hidden_for_long_or_not_looked_for() {
    let mut simulation = Simulation::at(5);
    simulation.detect_for(100.0, &[person(100.0)]);
    simulation.detect_for(40.0, &[]);
    assert!(simulation.tracker.tracks().is_empty());
    simulation.detect(&[person(100.0)]);
    for _ in 0..5000 {
        simulation.frame(Some(0.002), Vec::new());
    }
    simulation.detect(&[person(100.0)]);
    simulation.assert_at(1, person(100.0).rect);
    assert_eq!((simulation.started, simulation.ended), (vec![1], vec![]));
}

#[test]
fn a_parked_object_stays_put_while_another_passes_and_the_light_changes() {
    let mut simulation = Simulation::at(10);
    simulation.detect_for(10.0, &[person(100.0)]);
    for _ in 0..10 {
        simulation.frame(Some(20.0), Vec::new());
        simulation.assert_at(1, person(100.0).rect);
    }
    simulation.detect(&[Object {
        colour: 7,
        ..person(100.0)
    }]);
    simulation.assert_at(1, person(100.0).rect);
    for step in 1..=20 {
        simulation.detect(&[person(100.0 + 5.0 * step as f32)]);
    }
    simulation.assert_at(1, person(200.0).rect);
    assert_eq!(simulation.started, [1]);
}

#[test]
fn an_alternating_label_is_one_object() {
    let mut simulation = Simulation::at(10);
    let named = |label| Object {
        label,
        ..person(100.0)
    };
    for labels in [
        &["truck"][..],
        &["car"],
        &["car", "truck"],
        &["car"],
        &["car"],
        &["truck"],
    ] {
        simulation.detect(&labels.iter().copied().map(named).collect::<Vec<_>>());
    }
    assert_eq!(simulation.started, [1]);
    assert_eq!(&*simulation.tracker.tracks()[0].label, "car");
}

#[test]
fn a_fast_detector_neither_takes_nor_starves_a_slow_ones_tracks() {
    let mut simulation = Simulation::at(10);
    for frame in 0..100 {
        let walker = person(100.0 + 3.0 * frame as f32);
        let blob = Object {
            label: "motion",
            ..walker
        };
        let mut runs = vec![run(0, DetectorKind::Motion, &[blob])];
        runs.extend((frame % 40 == 0).then(|| run(1, DetectorKind::Network, &[walker])));
        simulation.frame(Some(3.0), runs);
    }
    let mut labels: Vec<_> = simulation
        .tracker
        .tracks()
        .iter()
        .map(|track| &*track.label)
        .collect();
    labels.sort_unstable();
    assert_eq!(
        (labels, simulation.started.len()),
        (vec!["motion", "person"], 2)
    );
}

#[test]
fn tracks_follow_a_change_of_resolution() {
    let mut simulation = Simulation::at(10);
    simulation.detect_for(1.0, &[person(600.0)]);
    simulation.next.size = Size::new(500, 300);
    simulation.frame(None, Vec::new());
    simulation.assert_at(1, Rect::new(300.0, 100.0, 20.0, 50.0));
}

#[test]
fn every_track_that_starts_ends_once() {
    let (mut simulation, mut random) = (Simulation::at(10), fastrand::Rng::with_seed(1));
    for frame in 1..=2000 {
        let objects = (0..random.usize(..6)).map(|_| Object {
            score: random.f32(),
            ..person(random.f32() * 1100.0 - 50.0)
        });
        let runs = vec![run(0, DetectorKind::Network, &objects.collect::<Vec<_>>())];
        simulation.frame(Some(random.f32() * 20.0 - 10.0), runs);
        let is_open = |track: &Track| {
            simulation.started.contains(&track.id) && !simulation.ended.contains(&track.id)
        };
        assert!(simulation.tracker.tracks().iter().all(is_open));
        if frame % 500 == 0 {
            let ended = simulation.tracker.finish(EndReason::Outage);
            simulation
                .ended
                .extend(ended.iter().map(|ended| ended.track.id));
            simulation.time = Duration::ZERO;
        }
    }
    simulation.ended.sort_unstable();
    assert!(simulation.started.len() > 20);
    assert_eq!(simulation.started, simulation.ended);
}

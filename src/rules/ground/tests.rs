use std::time::Duration;

use super::*;
use crate::geometry::{Rect, Size, Vec2};
use crate::rules::tests::person;
use crate::track::Track;

const SIZE: Size = Size::new(1280, 720);
const CORNERS: [[f64; 2]; 4] = [[-4.0, 12.0], [4.0, 12.0], [4.0, 60.0], [-4.0, 60.0]];

/// Where a level pinhole camera, 8 m above the ground, sees a place: in fractions of its picture.
fn seen([x, y]: [f64; 2]) -> Vec<f32> {
    vec![(0.5 + 0.7 * x / y) as f32, (0.05 + 1.25 * 8.0 / y) as f32]
}

fn fit(seen_at: &[[f64; 2]], said_to_be: &[[f64; 2]]) -> Result<Ground, GroundError> {
    let points: Vec<_> = seen_at.iter().copied().map(seen).collect();
    let metres: Vec<_> = said_to_be.iter().map(|place| place.to_vec()).collect();
    Ground::fit(&points, &metres)
}

#[test]
fn a_plane_is_found_from_four_points_or_more_in_any_axes() {
    let six = [&CORNERS[..], &[[0.0, 12.0], [1.0, 30.0]]].concat();
    let on_map = |[x, y]: [f64; 2]| [500_000.0 + y, 5_800_000.0 + x];
    for places in [&CORNERS[..], &six] {
        let metres: Vec<_> = places.iter().copied().map(on_map).collect();
        let ground = fit(places, &metres).unwrap();
        for place in [[0.0, 11.0], [-3.0, 25.0], [9.0, 100.0]] {
            let point = seen(place);
            let found = ground.locate(Vec2::new(point[0], point[1])).unwrap();
            assert!(homography::distance(found, on_map(place)) < 0.01);
        }
        assert_eq!(ground.locate(Vec2::new(0.5, 0.04)), None, "the sky");
    }
}

#[test]
fn points_that_fit_no_plane_are_refused() {
    let [a, b, c, d] = CORNERS;
    let error = |seen_at: &[_], said: &[_]| fit(seen_at, said).unwrap_err();
    assert_eq!(error(&[a, b, c], &[a, b, c]), GroundError::Count(3));
    let in_line = [a, b, [0.0, 12.0], d];
    assert_eq!(error(&in_line, &CORNERS), GroundError::Collinear);
    assert_eq!(error(&CORNERS, &in_line), GroundError::Collinear);
    assert_eq!(error(&[a, a, c, d], &CORNERS), GroundError::Collinear);
    assert_eq!(error(&CORNERS, &[a, b, d, c]), GroundError::Folded);
    assert_eq!(error(&CORNERS, &[a, c, b, d]), GroundError::Folded);
    let misplaced = error(&[a, b, c, d, [0.0, 20.0]], &[a, b, c, d, [0.0, 30.0]]);
    assert!(matches!(misplaced, GroundError::NotFlat { .. }));
    let endless = error(&CORNERS, &[a, b, c, [f64::NAN, 0.0]]);
    assert!(matches!(endless, GroundError::NotAPlace(_)));
    let unpaired = error(&CORNERS, &[a, b, c]);
    assert!(matches!(unpaired, GroundError::Unpaired { .. }));
}

/// The speeds of a car that comes from 70 m away and drives out of the frame, with half a pixel
/// of jitter on its box.
fn speeds(kmh: f64, fps: u32, random: &mut fastrand::Rng) -> Vec<f32> {
    let mut meter = SpeedMeter::new(fit(&CORNERS, &CORNERS).unwrap());
    let mut speeds = Vec::new();
    for frame in 0.. {
        let time = Duration::from_secs(frame) / fps;
        let y = 70.0 - kmh / 3.6 * time.as_secs_f64();
        if y < 9.0 {
            break;
        }
        let (foot, side) = (seen([1.0, y]), (1600.0 / y) as f32);
        let [x, bottom] = [foot[0] * 1280.0, foot[1] * 720.0].map(|at| at + random.f32() - 0.5);
        let rect = Rect::new(x - side / 2.0, bottom - side, side, side);
        let track = Track {
            rect: rect.intersection(Rect::covering(SIZE)),
            ..person(0, 0)
        };
        meter.observe(time, SIZE, &track);
        speeds.extend(meter.motion(track.id).speed_kmh);
    }
    speeds
}

#[test]
fn speeds_hold_from_far_away_until_the_frame_cuts_the_box() {
    let mut random = fastrand::Rng::with_seed(1);
    for (kmh, fps) in [(10.0, 25), (50.0, 25), (50.0, 5), (130.0, 30)] {
        let speeds = speeds(kmh, fps, &mut random);
        assert!(speeds.len() > 10, "{kmh} km/h");
        for speed in speeds {
            assert!((speed / kmh as f32 - 1.0).abs() < 0.05, "{speed} of {kmh}");
        }
    }
}

#[test]
fn an_object_that_stops_does_not_keep_its_speed() {
    let speed_after_stop = |x: u32, interval: u64| {
        let mut meter = SpeedMeter::new(fit(&CORNERS, &CORNERS).unwrap());
        for step in 0..=20 {
            let time = Duration::from_millis(100) * step;
            meter.observe(time, SIZE, &person(x + 20 * (20 - step), 500));
        }
        assert!(meter.motion(1).speed_kmh.unwrap() > 5.0);
        for second in (2 + interval..=10).step_by(interval as usize) {
            meter.observe(Duration::from_secs(second), SIZE, &person(x, 500));
        }
        meter.motion(1).speed_kmh
    };
    assert_eq!(speed_after_stop(300, 4), Some(0.0), "on an idle camera");
    assert_eq!(speed_after_stop(10, 1), None, "at the frame's edge");
}

#[test]
fn an_object_that_reappears_after_seconds_does_not_have_its_former_speed() {
    let mut meter = SpeedMeter::new(fit(&CORNERS, &CORNERS).unwrap());
    let mut speed_at = |tenths: u32, x: u32| {
        meter.observe(Duration::from_millis(100) * tenths, SIZE, &person(x, 500));
        meter.motion(1).speed_kmh
    };
    let before: Vec<_> = (0..=20)
        .map(|step| speed_at(step, 100 + 20 * step))
        .collect();
    let after: Vec<_> = (0..=20)
        .map(|step| speed_at(60 + step, 800 + 2 * step))
        .collect();
    assert_eq!(after[0], None);
    let ratio = after[20].unwrap() / before[20].unwrap();
    assert!((ratio - 0.1).abs() < 0.01, "{ratio}");
}

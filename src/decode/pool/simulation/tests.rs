//! Start-up, dawn and overload, for up to a thousand simulated cameras.

use super::*;

/// Active for 30 s in every 300 s, at a random phase.
fn tenth_active(camera: &mut Camera, random: &mut fastrand::Rng) {
    let end = random.u64(..300 * SECOND);
    camera.visit = end.saturating_sub(30 * SECOND)..end;
}

#[test]
fn a_thousand_cameras_come_up_at_once_and_lose_no_visit() {
    let run = Simulation::run(1000, 90, |_, camera, random| {
        tenth_active(camera, random);
        let flicker = random.u64(..300 * SECOND);
        camera.dawn = flicker..flicker + SECOND;
    });
    let last_up = run.cameras.iter().map(|c| c.up_at.unwrap()).max().unwrap();
    assert!(last_up < 10 * SECOND, "{last_up}");
    let is_later = |camera: &Camera| camera.visit.start > 20 * SECOND;
    assert!(run.recall(is_later) > 0.995, "{}", run.recall(is_later));
    let later = run.cameras.iter().filter(|camera| is_later(camera));
    let worst_delay = later.filter_map(|camera| camera.delay).max().unwrap();
    assert!(worst_delay <= GOP, "{worst_delay}");
    assert!(
        run.utilisation_from(30) < 0.9,
        "{}",
        run.utilisation_from(30)
    );
}

#[test]
fn at_dawn_tracked_objects_keep_their_frames_and_all_idle_again() {
    let run = Simulation::run(1000, 120, |_, camera, random| {
        tenth_active(camera, random);
        camera.dawn = 40 * SECOND..41 * SECOND;
    });
    let was_tracked = |c: &Camera| (20 * SECOND..35 * SECOND).contains(&c.visit.start);
    assert!(
        run.recall(was_tracked) > 0.99,
        "{}",
        run.recall(was_tracked)
    );
    assert!(run.work[(42 * SECOND) as usize] >= FRAMES_PER_STEP);
    assert!(run.idle_cameras() > 800, "{}", run.idle_cameras());
}

#[test]
fn twice_the_load_keeps_the_decoders_busy_and_priority_decides() {
    let run = Simulation::run(356, 120, |index, camera, _| {
        camera.visit = 0..u64::MAX;
        camera.priority = if index % 10 == 0 { 5 } else { 1 };
    });
    assert!(
        run.utilisation_from(30) > 0.95,
        "{}",
        run.utilisation_from(30)
    );
    let [low, high] = [1, 5].map(|priority| run.recall(|camera| camera.priority == priority));
    assert!(high > 0.95 && low < 0.5, "{low} and {high}");
    assert!(run.cameras.iter().all(|camera| camera.seen > 0));
}

#[test]
fn cameras_that_fill_the_decoders_lose_the_delay_of_their_start() {
    let run = Simulation::run(177, 60, |_, camera, _| camera.visit = 0..u64::MAX);
    let worst_lag = run.cameras.iter().map(|c| run.step - c.next).max().unwrap();
    assert!(worst_lag <= 2, "{worst_lag}");
}

#[test]
fn cameras_that_fit_are_all_awake_after_their_start() {
    let run = Simulation::run(120, 60, |_, _, _| {});
    assert_eq!((run.idle_cameras(), run.governor.is_short()), (0, false));
}

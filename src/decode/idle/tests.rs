use std::ops::Range;

use super::*;

/// A camera of 10 frames per second. An object is in view during each of `visits`.
#[derive(Clone)]
struct Camera {
    gop: u64,
    quiet_bytes: usize,
    /// What an object adds to a frame.
    object_bytes: usize,
    visits: Vec<Range<u64>>,
    conditions: Conditions,
}

#[derive(Debug, Default)]
struct Outcome {
    decoded: Vec<u64>,
    checked: Vec<u64>,
    wakes: Vec<(u64, WakeCause)>,
}

impl Camera {
    fn variable_rate() -> Self {
        Self {
            gop: 20,
            quiet_bytes: 300,
            object_bytes: 2000,
            visits: Vec::new(),
            conditions: Conditions {
                may_idle: true,
                ..Conditions::default()
            },
        }
    }

    fn constant_rate() -> Self {
        Self {
            quiet_bytes: 15_000,
            object_bytes: 0,
            ..Self::variable_rate()
        }
    }

    fn visited(mut self, visit: Range<u64>) -> Self {
        self.visits.push(visit);
        self
    }

    fn shows_object(&self, frame: u64) -> bool {
        self.visits.iter().any(|visit| visit.contains(&frame))
    }

    fn play(&self, frames: u64) -> Outcome {
        let (mut policy, mut outcome) = (IdlePolicy::default(), Outcome::default());
        for sequence in 0..frames {
            let mut action = self.send(&mut policy, sequence, &outcome.decoded);
            while let Action::Check(keyframe) | Action::Sleep { keyframe, .. } = action {
                outcome.checked.push(keyframe);
                let is_reference = matches!(action, Action::Sleep { .. });
                action = policy.on_check(!is_reference && self.shows_object(keyframe));
            }
            match action {
                Action::Decode => outcome.decoded.push(sequence),
                Action::Wake { from, cause } => {
                    outcome.wakes.push((from, cause));
                    outcome.decoded.extend(from..=sequence);
                }
                _ => {}
            }
        }
        outcome
    }

    fn send(&self, policy: &mut IdlePolicy, sequence: u64, decoded: &[u64]) -> Action {
        let summary = |bytes| FrameSummary {
            sequence,
            time: Duration::from_millis(100 * sequence),
            bytes,
        };
        if !sequence.is_multiple_of(self.gop) {
            let extra = self.object_bytes * usize::from(self.shows_object(sequence));
            return policy.on_frame(summary(self.quiet_bytes + extra));
        }
        let moved_within = |frames: u64| {
            let mut recent = decoded.iter().filter(|&&frame| frame + frames >= sequence);
            recent.any(|&frame| self.shows_object(frame))
        };
        let mut conditions = self.conditions;
        conditions.had_motion = moved_within(self.gop);
        if moved_within(10) {
            conditions.activity = Activity::Moving;
        }
        policy.on_keyframe(summary(100_000), conditions)
    }
}

#[test]
fn informative_sizes_need_one_keyframe_in_ten_seconds_and_others_need_each() {
    let outcome = Camera::variable_rate().play(300);
    assert_eq!(outcome.decoded, Vec::from_iter(0..20));
    assert_eq!(outcome.checked, [20, 40, 140, 240]);
    assert_eq!(Camera::constant_rate().play(100).checked, [20, 40, 60, 80]);
}

#[test]
fn stationary_objects_get_more_frequent_keyframes() {
    let mut camera = Camera::variable_rate();
    camera.conditions.activity = Activity::Still;
    assert_eq!(camera.play(170).checked, [20, 40, 80, 120, 160]);
}

#[test]
fn short_decoders_get_fewer_keyframes_and_do_not_wait_for_tracks_to_settle() {
    let mut camera = Camera::variable_rate();
    camera.conditions.activity = Activity::Settling;
    assert_eq!(camera.play(100).decoded.len(), 100);
    camera.conditions.is_short = true;
    assert_eq!(camera.play(100).checked, [0, 20, 40, 60, 80]);
    camera.conditions.activity = Activity::Empty;
    assert_eq!(camera.play(700).checked, [0, 20, 320, 620]);
}

#[test]
fn a_visit_shorter_than_a_gop_is_decoded_whole_only_where_sizes_show_it() {
    let outcome = Camera::variable_rate().visited(205..215).play(400);
    assert_eq!(outcome.wakes, [(200, WakeCause::Sizes)]);
    assert_eq!(outcome.decoded[20..], Vec::from_iter(200..240));
    let blind = Camera::constant_rate().visited(205..215).play(400);
    assert_eq!(blind.wakes, []);
}

#[test]
fn a_changed_keyframe_wakes_the_camera_from_the_last_unchanged_one() {
    let outcome = Camera::constant_rate().visited(205..300).play(400);
    assert_eq!(outcome.wakes, [(200, WakeCause::Keyframe)]);
    assert_eq!(outcome.decoded[20..], Vec::from_iter(200..320));
}

#[test]
fn a_change_that_sizes_missed_is_traced_back_and_they_are_then_distrusted() {
    let camera = Camera {
        object_bytes: 0,
        ..Camera::variable_rate()
    };
    let outcome = camera.visited(185..260).play(400);
    assert_eq!(outcome.wakes, [(180, WakeCause::Keyframe)]);
    assert_eq!(outcome.checked[3..7], [240, 220, 200, 180]);
    assert!(outcome.checked.ends_with(&[340, 360, 380]));
}

#[test]
fn long_gops_idle_only_with_informative_sizes() {
    let with_gop = |camera, gop| Camera { gop, ..camera }.play(600).decoded.len();
    assert_eq!(with_gop(Camera::constant_rate(), 50), 600);
    assert_eq!(with_gop(Camera::constant_rate(), 40), 40);
    assert_eq!(with_gop(Camera::variable_rate(), 100), 200);
}

#[test]
fn a_camera_starts_idle_while_the_decoders_are_short() {
    let mut camera = Camera::constant_rate();
    camera.conditions.is_short = true;
    assert!(camera.play(100).decoded.is_empty());
    // It cannot know that its keyframes are too far apart, and then makes up for it.
    camera.gop = 100;
    let outcome = camera.play(300);
    assert_eq!(outcome.wakes, [(0, WakeCause::Interval)]);
    assert_eq!(outcome.decoded, Vec::from_iter(0..300));
}

#[test]
fn a_viewer_or_room_keeps_a_quiet_camera_awake() {
    let (mut watched, mut with_room) = (Camera::variable_rate(), Camera::variable_rate());
    watched.conditions.is_watched = true;
    with_room.conditions.may_idle = false;
    for camera in [watched, with_room] {
        assert_eq!(camera.play(200).decoded.len(), 200);
    }
}

#[test]
fn a_camera_that_gives_up_its_catch_up_stays_awake_until_it_has_been_analysed() {
    let (mut policy, mut camera) = (IdlePolicy::default(), Camera::constant_rate());
    let sleeps = |sequence: &u64| {
        camera.conditions.is_unseen = *sequence <= 200;
        camera.send(&mut policy, *sequence, &[]) != Action::Decode
    };
    assert_eq!((0..400).find(sleeps), Some(220));
}

#[test]
fn wakes_that_come_soon_and_find_nothing_become_rarer() {
    let (mut policy, mut wakes) = (IdlePolicy::default(), Vec::new());
    let camera = Camera::constant_rate();
    for sequence in 0..1000 {
        match camera.send(&mut policy, sequence, &[]) {
            Action::Sleep { .. } => assert_eq!(policy.on_check(false), Action::Hold),
            Action::Check(_) => {
                assert!(matches!(policy.on_check(true), Action::Wake { .. }));
                wakes.push(sequence / 10);
            }
            _ => {}
        }
    }
    assert_eq!(wakes, [4, 8, 14, 22, 36, 62, 94]);
}

#[test]
fn every_visit_that_shows_is_decoded_and_no_frame_twice() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut camera = Camera::variable_rate();
        camera.gop = random.u64(8..60);
        let mut start = 4 * camera.gop;
        while start < 2500 {
            let end = start + random.u64(5..100);
            camera.visits.push(start..end);
            start = end + random.u64(1..400);
        }
        let decoded = camera.play(2700).decoded;
        assert!(decoded.is_sorted_by(|a, b| a < b), "seed {seed}");
        let mut shown = camera.visits.iter().flat_map(Range::clone);
        assert!(
            shown.all(|frame| decoded.binary_search(&frame).is_ok()),
            "seed {seed}"
        );
    }
}

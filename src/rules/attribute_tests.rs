//! Rules that filter on attributes, whose answers may come after the event.

use super::tests::{DOWN_THE_MIDDLE, RIGHT_HALF, SIZE, line, person, zone};
use super::*;
use EventKind::{LineCrossed, ZoneEntered, ZoneLeft};

/// Rules for people without a helmet.
fn for_bare_heads(mut settings: RuleSettings) -> Rules {
    for line in settings.lines.values_mut() {
        line.attributes = "helmet:bare".parse().unwrap();
    }
    for zone in settings.zones.values_mut() {
        zone.attributes = "helmet:bare".parse().unwrap();
    }
    Rules::new(&settings)
}

fn step(rules: &mut Rules, second: u64, x: u32) -> Vec<EventKind> {
    let time = Duration::from_secs(second);
    let track = Track {
        last_seen: time,
        ..person(x, 250)
    };
    let events = rules.step(time, SIZE, &[track]);
    events.into_iter().map(|event| event.kind).collect()
}

/// The released events, each with its second and its occupancy.
fn answer(rules: &mut Rules, class: &str) -> Vec<(u64, EventKind, usize)> {
    let attributes = Attributes::from_iter([("helmet", class)]);
    let events = rules.set_attributes(&person(0, 0), attributes).into_iter();
    events
        .map(|(time, event)| (time.as_secs(), event.kind, event.occupancy))
        .collect()
}

fn occupancy(rules: &Rules) -> usize {
    rules.occupancy().map(|(_, count)| count).sum()
}

#[test]
fn a_crossing_counts_once_whether_the_answer_is_early_or_late() {
    let crossing = LineCrossed(Direction::In);
    let mut early = for_bare_heads(line(DOWN_THE_MIDDLE));
    step(&mut early, 0, 400);
    assert_eq!(answer(&mut early, "bare"), []);
    assert_eq!(step(&mut early, 1, 600), [crossing]);

    let mut late = for_bare_heads(line(DOWN_THE_MIDDLE));
    step(&mut late, 0, 400);
    assert_eq!(step(&mut late, 1, 600), []);
    assert_eq!(step(&mut late, 9, 700), []);
    assert_eq!(answer(&mut late, "bare"), [(1, crossing, 0)]);
    assert_eq!(answer(&mut late, "bare"), []);
}

#[test]
fn the_first_answer_decides_a_crossing_and_none_after_a_minute() {
    let mut rules = for_bare_heads(line(DOWN_THE_MIDDLE));
    step(&mut rules, 0, 400);
    step(&mut rules, 1, 600);
    assert_eq!(answer(&mut rules, "worn"), []);
    assert_eq!(step(&mut rules, 2, 400), []);
    assert_eq!(answer(&mut rules, "bare"), []);

    let mut rules = for_bare_heads(line(DOWN_THE_MIDDLE));
    for (second, x) in [(0, 400), (1, 600), (30, 400), (62, 400)] {
        step(&mut rules, second, x);
    }
    let expected = (30, LineCrossed(Direction::Out), 0);
    assert_eq!(answer(&mut rules, "bare"), [expected]);
}

#[test]
fn a_stay_is_reported_whole_once_the_answer_comes() {
    let mut rules = for_bare_heads(zone(RIGHT_HALF));
    for (second, x) in [(0, 400), (1, 600), (3, 400), (5, 600)] {
        assert_eq!(step(&mut rules, second, x), []);
        assert_eq!(occupancy(&rules), 0);
    }
    let left = |seconds| ZoneLeft(Duration::from_secs(seconds), EndReason::Left);
    assert_eq!(
        answer(&mut rules, "bare"),
        [(1, ZoneEntered, 1), (3, left(2), 0), (5, ZoneEntered, 1)]
    );
    assert_eq!(occupancy(&rules), 1);
    // An entry that was reported gets its exit, whatever later views say.
    assert_eq!(answer(&mut rules, "worn"), []);
    assert_eq!(step(&mut rules, 9, 400), [left(4)]);
    assert_eq!(step(&mut rules, 10, 600), []);
}

#[test]
fn a_stay_that_was_never_reported_has_no_exit() {
    let entered = || {
        let mut rules = for_bare_heads(zone(RIGHT_HALF));
        step(&mut rules, 0, 600);
        rules
    };
    let mut ruled_out = entered();
    assert_eq!(answer(&mut ruled_out, "worn"), []);
    assert_eq!(step(&mut ruled_out, 1, 400), []);

    assert_eq!(entered().update(&RuleSettings::default()), []);

    let mut unanswered = entered();
    let ended = EndedTrack {
        track: person(600, 250),
        reason: EndReason::Lost,
        exit: None,
    };
    assert_eq!(unanswered.end(Duration::ZERO, SIZE, &[ended]), []);
    unanswered.forget(1);
    assert_eq!(answer(&mut unanswered, "bare"), []);
}

#[test]
fn a_stay_without_an_answer_begins_anew_after_a_minute() {
    let mut rules = for_bare_heads(zone(RIGHT_HALF));
    for second in [0, 30, 61] {
        assert_eq!(step(&mut rules, second, 600), []);
    }
    assert_eq!(answer(&mut rules, "bare"), [(61, ZoneEntered, 1)]);
}

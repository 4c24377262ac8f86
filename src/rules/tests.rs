use super::shape::ShapeError;
use super::*;
use crate::geometry::Vec2;
use crate::object::{DetectorKind, DetectorRun, Measurement};
use Direction::{In, Out};
use EventKind::{LineCrossed, ZoneDwell, ZoneEntered, ZoneLeft};

pub(super) const SIZE: Size = Size::new(1000, 500);
pub(super) const DOWN_THE_MIDDLE: &[[f32; 2]] = &[[0.5, 0.2], [0.5, 0.8]];
pub(super) const RIGHT_HALF: &[[f32; 2]] = &[[0.5, 0.0], [1.0, 0.0], [1.0, 1.0], [0.5, 1.0]];

fn one<T>(rule: T) -> BTreeMap<String, T> {
    BTreeMap::from([("rule".into(), rule)])
}

fn shape<S: TryFrom<Vec<Vec<f32>>, Error = ShapeError>>(points: &[[f32; 2]]) -> S {
    S::try_from(points.iter().map(|point| point.to_vec()).collect()).unwrap()
}

pub(super) fn line(points: &[[f32; 2]]) -> RuleSettings {
    let line = LineSettings {
        points: shape(points),
        labels: Labels::default(),
        attributes: Default::default(),
        anchor: Anchor::default(),
        snapshot: false,
        clip: false,
    };
    RuleSettings {
        lines: one(line),
        ..RuleSettings::default()
    }
}

pub(super) fn zone(points: &[[f32; 2]]) -> RuleSettings {
    let zone = ZoneSettings {
        points: shape(points),
        labels: Labels::default(),
        attributes: Default::default(),
        anchor: Anchor::default(),
        snapshot: false,
        clip: false,
        dwell: ZoneSettings::DEFAULT_DWELL,
        traffic: TrafficSettings::default(),
    };
    RuleSettings {
        zones: one(zone),
        ..RuleSettings::default()
    }
}

pub(super) fn person(x: u32, y: u32) -> Track {
    Track {
        id: 1,
        label: "person".into(),
        score: 0.9,
        rect: Rect::around(Vec2::new(x as f32, y as f32), 40.0, 100.0),
        velocity: Vec2::ZERO,
        started: Duration::ZERO,
        last_seen: Duration::ZERO,
        visible_since: Some(Duration::ZERO),
    }
}

fn kinds(events: Vec<Event>) -> Vec<EventKind> {
    events.into_iter().map(|event| event.kind).collect()
}

/// The events of a person who is at each of `path` in turn, a second apart.
fn walk(rules: &mut Rules, path: impl IntoIterator<Item = (u32, u32)>) -> Vec<EventKind> {
    let step = |((x, y), second)| {
        let time = Duration::from_secs(second);
        let track = Track {
            last_seen: time,
            ..person(x, y)
        };
        rules.step(time, SIZE, &[track])
    };
    kinds(path.into_iter().zip(0..).flat_map(step).collect())
}

fn across(settings: &RuleSettings, y: u32, path: &[u32]) -> Vec<EventKind> {
    walk(&mut Rules::new(settings), path.iter().map(|&x| (x, y)))
}

#[test]
fn left_to_right_is_in_for_a_line_drawn_downward() {
    let path = [400, 500, 600, 100];
    assert_eq!(
        across(&line(DOWN_THE_MIDDLE), 250, &path),
        [LineCrossed(In), LineCrossed(Out)]
    );
    let upward = line(&[[0.5, 0.8], [0.5, 0.2]]);
    assert_eq!(
        across(&upward, 250, &path),
        [LineCrossed(Out), LineCrossed(In)]
    );
}

#[test]
fn lingering_on_a_line_counts_once_and_turning_back_not_at_all() {
    let lingering = [&[400][..], &[492, 508, 500].repeat(20)].concat();
    let leaving_to = |x| {
        across(
            &line(DOWN_THE_MIDDLE),
            250,
            &[&lingering[..], &[x]].concat(),
        )
    };
    assert_eq!(leaving_to(600), [LineCrossed(In)]);
    assert_eq!(leaving_to(400), []);
}

#[test]
fn a_line_ends_at_its_points_and_may_bend() {
    assert_eq!(across(&line(DOWN_THE_MIDDLE), 450, &[400, 600]), []);
    let bent = line(&[[0.4, 0.0], [0.5, 0.5], [0.4, 1.0]]);
    assert_eq!(across(&bent, 250, &[300, 600]), [LineCrossed(In)]);
}

#[test]
fn a_rule_has_its_own_anchor_and_labels() {
    let with = |anchor, labels: &[&str]| {
        let mut settings = line(DOWN_THE_MIDDLE);
        let rule = settings.lines.get_mut("rule").unwrap();
        rule.anchor = anchor;
        rule.labels = Labels(labels.iter().map(|&label| label.to_owned()).collect());
        across(&settings, 80, &[400, 600]).len()
    };
    assert_eq!(with(Anchor::default(), &[]), 0);
    assert_eq!(with(Anchor::Bottom, &["car", "person"]), 1);
    assert_eq!(with(Anchor::Bottom, &["car"]), 0);
}

#[test]
fn a_stay_on_a_zones_edge_is_entered_dwelt_and_left_once() {
    let path = [&[400][..], &[505, 495].repeat(6), &[400, 400]].concat();
    let seconds = Duration::from_secs;
    assert_eq!(
        across(&zone(RIGHT_HALF), 250, &path),
        [
            ZoneEntered,
            ZoneDwell(seconds(10)),
            ZoneLeft(seconds(12), EndReason::Left)
        ]
    );
}

#[test]
fn the_notch_of_a_concave_zone_is_outside_it() {
    let notched = zone(&[[0.0, 0.0], [0.5, 0.8], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]);
    assert_eq!(across(&notched, 200, &[500, 900]), [ZoneEntered]);
}

#[test]
fn a_hidden_track_occupies_its_zone_until_it_ends() {
    let mut rules = Rules::new(&zone(RIGHT_HALF));
    walk(&mut rules, [(700, 250); 3]);
    assert_eq!(rules.step(Duration::from_secs(5), SIZE, &[]), []);
    assert!(rules.occupancy().eq([("rule", 1)]));
    let ended = EndedTrack {
        track: person(700, 250),
        reason: EndReason::Lost,
        exit: None,
    };
    assert_eq!(
        kinds(rules.end(Duration::ZERO, SIZE, &[ended])),
        [ZoneLeft(Duration::from_secs(2), EndReason::Lost)]
    );
    assert!(rules.occupancy().eq([("rule", 0)]));
}

#[test]
fn each_event_of_a_zone_has_the_occupancy_after_it() {
    let mut rules = Rules::new(&zone(RIGHT_HALF));
    let at = |id, x| Track {
        id,
        ..person(x, 250)
    };
    let mut events = rules.step(Duration::ZERO, SIZE, &[at(1, 600), at(2, 700), at(3, 800)]);
    events.extend(rules.step(Duration::ZERO, SIZE, &[at(1, 100), at(2, 710)]));
    events.extend(rules.update(&RuleSettings::default()));
    let occupancies: Vec<_> = events.iter().map(|event| event.occupancy).collect();
    assert_eq!(occupancies, [1, 2, 3, 2, 1, 0]);
    assert_eq!(events[4].track, at(2, 710));
}

#[test]
fn an_update_empties_only_the_zones_that_changed() {
    let mut rules = Rules::new(&zone(RIGHT_HALF));
    walk(&mut rules, [(700, 250)]);
    assert_eq!(
        rules.update(&RuleSettings {
            lines: line(DOWN_THE_MIDDLE).lines,
            ..zone(RIGHT_HALF)
        }),
        []
    );
    assert!(rules.occupancy().eq([("rule", 1)]));
    let mut changed = zone(RIGHT_HALF);
    changed.zones.get_mut("rule").unwrap().dwell = Duration::from_secs(1);
    assert_eq!(
        kinds(rules.update(&changed)),
        [ZoneLeft(Duration::ZERO, EndReason::Reconfigured)]
    );
}

#[test]
fn detections_in_an_ignored_region_are_dropped() {
    let measurement = |x| Measurement {
        region: Rect::covering(SIZE),
        detection: Detection {
            label: "person".into(),
            score: 0.9,
            rect: person(x, 250).rect,
        },
        carried: Vec2::ZERO,
        motion: None,
        appearance: None,
    };
    let measurements = vec![measurement(490), measurement(510)];
    let run = DetectorRun {
        detector: 0,
        kind: DetectorKind::Network,
        threshold: 0.4,
        label_thresholds: Default::default(),
        age: Duration::ZERO,
        regions: vec![Rect::covering(SIZE)],
        measurements,
    };
    let mut observations = Observations {
        size: SIZE,
        runs: vec![run],
        ..Observations::default()
    };
    Rules::new(&RuleSettings {
        ignore: one(IgnoreSettings {
            points: shape(RIGHT_HALF),
            labels: Labels::default(),
            anchor: Anchor::default(),
        }),
        ..RuleSettings::default()
    })
    .drop_ignored(&mut observations);
    assert_eq!(observations.runs[0].measurements, [measurement(490)]);
}

use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use wildmatch::WildMatch;

use super::*;
use crate::message::tests::{crossing, frame};
use crate::message::{Direction, EndReason, EndedStay, Event, Kind, Stay, Visit};
use crate::store::Retention;

struct Rig {
    trigger: AlertTrigger,
    shared: Alerts,
    _folder: TempDir,
}

impl Rig {
    fn new(settings: AlertSettings) -> Self {
        let (folder, metrics) = (TempDir::new().unwrap(), Arc::new(Metrics::new().unwrap()));
        let retention = Retention {
            age: Duration::from_secs(3600),
            bytes: 1 << 30,
        };
        let store = EventStore::open(folder.path(), retention, metrics.store.clone()).unwrap();
        let alerts = Alerts::new(store, metrics);
        alerts.configure(&[("watch".to_owned(), settings)].into());
        Self {
            trigger: AlertTrigger::new(alerts.clone()),
            shared: alerts,
            _folder: folder,
        }
    }

    fn alerts(&mut self, second: i64, message: Message) -> Vec<Value> {
        let now = Timestamp::from_second(second).unwrap();
        let all = self.trigger.add_alerts(vec![message], now);
        all[1..].iter().map(|alert| json!(alert)).collect()
    }
}

fn of_type(kind: Kind) -> AlertSettings {
    AlertSettings {
        types: [kind].into(),
        ..AlertSettings::default()
    }
}

/// The person of [`frame`] enters the zone `lawn`, or leaves it after some seconds.
fn in_zone(left_after: Option<f64>) -> Message {
    let Body::LineCrossed(Event { id, origin, detail }) = crossing("gate").body else {
        unreachable!()
    };
    let visit = Visit {
        object: detail.object,
        zone: "lawn".into(),
        occupancy: 1,
    };
    let Some(seconds) = left_after else {
        let detail = visit;
        return Body::ZoneEntered(Event { id, origin, detail }).into();
    };
    let detail = EndedStay {
        stay: Stay { visit, seconds },
        reason: EndReason::Left,
    };
    Body::ZoneLeft(Event { id, origin, detail }).into()
}

#[test]
fn each_key_narrows_the_selection() {
    let selects = |change: &dyn Fn(&mut AlertSettings)| {
        let mut settings = of_type(Kind::LineCrossed);
        change(&mut settings);
        settings.selects(&crossing("yard-2"))
    };
    for (pattern, expected) in [("yard-*", true), ("yard-?", true), ("yard", false)] {
        assert_eq!(
            selects(&|s| s.streams = vec![WildMatch::new(pattern)]),
            expected
        );
    }
    assert!(!selects(&|s| s.types = [Kind::ZoneEntered].into()));
    assert!(selects(&|s| s.lines = vec!["exit".into(), "door".into()]));
    assert!(!selects(&|s| s.lines = vec!["exit".into()]));
    assert!(selects(&|s| s.labels = vec!["person".into()]));
    assert!(!selects(&|s| s.labels = vec!["car".into()]));
    assert!(selects(&|s| s.direction = Some(Direction::In)));
    assert!(!selects(&|s| s.direction = Some(Direction::Out)));
    let mut settings = of_type(Kind::ZoneEntered);
    settings.zones = vec!["fence".into()];
    assert!(!settings.selects(&in_zone(None)));
}

#[test]
fn a_cooldown_is_per_stream_and_is_not_prolonged_by_events_or_by_a_clock_that_goes_back() {
    let mut rig = Rig::new(AlertSettings {
        cooldown: Duration::from_secs(10),
        ..of_type(Kind::LineCrossed)
    });
    for (second, stream, expected) in [
        (100, "a", 1),
        (101, "b", 1),
        (109, "a", 0),
        (110, "a", 1),
        (110, "b", 0),
        (5, "a", 1),
    ] {
        assert_eq!(rig.alerts(second, crossing(stream)).len(), expected);
    }
}

#[test]
fn an_event_outside_the_schedule_starts_no_cooldown() {
    let window = Window {
        days: Vec::new(),
        from: "00:01".parse().unwrap(),
        to: "00:02".parse().unwrap(),
        timezone: jiff::tz::TimeZone::UTC,
    };
    let mut rig = Rig::new(AlertSettings {
        schedule: vec![window],
        cooldown: Duration::from_secs(10),
        ..of_type(Kind::LineCrossed)
    });
    let counts = [59, 60, 120].map(|second| rig.alerts(second, crossing("a")).len());
    assert_eq!(counts, [0, 1, 0]);
}

#[test]
fn a_least_stay_delays_an_entry_and_filters_an_exit() {
    let with_stay = |kind| AlertSettings {
        min_stay: Duration::from_secs(5),
        ..of_type(kind)
    };
    let mut rig = Rig::new(with_stay(Kind::ZoneEntered));
    for (second, message) in [
        (0, in_zone(None)),
        (3, in_zone(Some(3.0))),
        (9, frame("gate")),
        (10, in_zone(None)),
        (14, frame("gate")),
    ] {
        assert!(rig.alerts(second, message).is_empty(), "at {second}");
    }
    let alerts = rig.alerts(15, frame("gate"));
    assert_eq!(
        alerts[0]["summary"],
        "gate: person has been in lawn for 5 s"
    );
    assert_eq!(alerts[0]["event"]["type"], "zone_entered");
    assert!(rig.alerts(16, frame("gate")).is_empty());
    assert!(rig.alerts(17, in_zone(Some(7.0))).is_empty());

    let mut rig = Rig::new(with_stay(Kind::ZoneLeft));
    let counts = [4.9, 5.0].map(|seconds| rig.alerts(0, in_zone(Some(seconds))).len());
    assert_eq!(counts, [0, 1]);
}

#[test]
fn a_stay_that_a_stop_or_a_reload_ends_raises_no_alert_of_leaving() {
    for (reason, expected) in [
        (EndReason::Left, 1),
        (EndReason::Lost, 1),
        (EndReason::Stopped, 0),
        (EndReason::Reconfigured, 0),
        (EndReason::HandedOver, 0),
    ] {
        let mut message = in_zone(Some(3.0));
        if let Body::ZoneLeft(event) = &mut message.body {
            event.detail.reason = reason;
        }
        let alerts = Rig::new(of_type(Kind::ZoneLeft)).alerts(0, message);
        assert_eq!(alerts.len(), expected, "{reason:?}");
    }
}

/// The person of [`frame`] gets these attributes.
fn update(pairs: &[(&str, &str)]) -> Message {
    let Body::LineCrossed(Event { id, origin, detail }) = crossing("gate").body else {
        unreachable!()
    };
    let mut detail = detail.object;
    detail.attributes = pairs.iter().copied().collect();
    Body::TrackUpdated(Event { id, origin, detail }).into()
}

fn needing(filter: &str) -> AlertSettings {
    AlertSettings {
        attributes: filter.parse().unwrap(),
        attribute_wait: Duration::from_secs(5),
        ..of_type(Kind::ZoneEntered)
    }
}

#[test]
fn an_alert_waits_for_every_attribute_that_it_needs() {
    let mut rig = Rig::new(needing("helmet:bare,vest:none"));
    assert!(rig.alerts(100, in_zone(None)).is_empty());
    assert!(rig.alerts(101, update(&[("helmet", "bare")])).is_empty());
    let both = [("helmet", "bare"), ("vest", "none")];
    let alerts = rig.alerts(105, update(&both));
    assert_eq!(alerts.len(), 1);
    assert_eq!(alerts[0]["event"]["type"], "zone_entered");
    assert_eq!(alerts[0]["attributes"]["helmet"], "bare");
    assert_eq!(
        alerts[0]["summary"],
        "gate: person (helmet: bare, vest: none) entered lawn"
    );
    assert!(rig.alerts(105, update(&both)).is_empty());
}

#[test]
fn another_class_or_a_late_answer_raises_no_alert() {
    for (second, class, unanswered) in [(101, "worn", 0), (106, "bare", 1)] {
        let mut rig = Rig::new(needing("helmet:bare"));
        assert!(rig.alerts(100, in_zone(None)).is_empty());
        assert!(rig.alerts(second, update(&[("helmet", class)])).is_empty());
        assert!(rig.alerts(second, update(&[("helmet", "bare")])).is_empty());
        let state = lock(&rig.shared.state);
        assert_eq!(state.configured["watch"].1.unanswered.get(), unanswered);
    }
}

#[test]
fn an_alert_on_updates_is_raised_once_by_the_update_that_completes_its_attributes() {
    let mut rig = Rig::new(AlertSettings {
        types: [Kind::TrackUpdated].into(),
        ..needing("helmet:bare")
    });
    assert!(rig.alerts(100, update(&[("vest", "none")])).is_empty());
    let both = [("helmet", "bare"), ("vest", "none")];
    assert_eq!(rig.alerts(101, update(&both)).len(), 1);
    let in_vest = [("helmet", "bare"), ("vest", "worn")];
    assert!(rig.alerts(200, update(&in_vest)).is_empty());
    assert!(rig.alerts(300, update(&[("helmet", "worn")])).is_empty());
    assert_eq!(rig.alerts(400, update(&both)).len(), 1);
}

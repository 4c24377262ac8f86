//! Builds the message of an alert.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::AlertSettings;
use crate::attributes::Attributes;
use crate::message::{
    Alert, Body, Clock, Event, Message, Object, Origin, PicturePaths, Subject, Visit,
};

/// Why an alert is raised. After a least stay or a wait for attributes, its frame and its object are later than its event's.
pub(super) struct Cause<'a> {
    pub event: &'a Message,
    pub origin: &'a Origin,
    pub object: Option<&'a Object>,
    /// The seconds of the stay that the alert has waited for.
    pub stayed: Option<f64>,
}

impl<'a> Cause<'a> {
    pub fn of(event: &'a Message) -> Self {
        Self {
            event,
            origin: event.header().1,
            object: event.object(),
            stayed: None,
        }
    }
}

pub(super) fn alert(
    name: &Arc<str>,
    settings: &AlertSettings,
    cause: Cause,
    now: Timestamp,
) -> Event<Alert> {
    let event = cause.event;
    Event {
        id: Uuid::now_v7(),
        origin: cause.origin.clone(),
        detail: Alert {
            alert: name.clone(),
            summary: summary(&cause),
            to: settings.to.clone(),
            raised: now,
            object: cause.object.cloned(),
            line: event.line().cloned(),
            direction: event.direction(),
            zone: event.zone().cloned(),
            event: Box::new(event.clone()),
            test: false,
            pictures: PicturePaths::default(),
        },
    }
}

fn summary(cause: &Cause) -> String {
    let who = cause.object.map_or("the camera".into(), describe);
    let place = cause.event.zone().map_or("view", |zone| zone);
    let stay = |seconds: f64| format!("has been in {place} for {seconds:.0} s");
    let what = match &cause.event.body {
        Body::TrackStarted(_) => "appeared".into(),
        Body::TrackUpdated(_) => "was classified".into(),
        Body::TrackEnded(event) => format!("was gone after {:.0} s", event.detail.seconds),
        Body::LineCrossed(Event { detail, .. }) => {
            format!("crossed {} ({})", detail.line, detail.direction.name())
        }
        Body::ZoneEntered(_) => format!("entered {place}"),
        Body::ZoneDwell(event) => stay(event.detail.seconds),
        Body::ZoneLeft(event) => format!("left {place} after {:.0} s", event.detail.stay.seconds),
        Body::ZoneSpeeding(event) => {
            let speed = event.detail.visit.object.speed_kmh.unwrap_or_default();
            format!("moved at {speed:.0} km/h in {place}")
        }
        Body::ZoneWrongWay(_) => format!("went the wrong way in {place}"),
        Body::ZoneStopped(_) => format!("has stopped in {place}"),
        Body::StreamUp(_) => "came up".into(),
        Body::StreamDown(event) => format!("went down ({})", event.detail.cause),
        Body::CameraHealth(event) => {
            format!("is {}", event.detail.condition.name().replace('_', " "))
        }
        Body::Frame(_) | Body::Alert(_) => "raised an alert".into(),
    };
    let what = cause.stayed.map_or(what, stay);
    format!("{}: {who} {what}", cause.origin.stream)
}

/// An object's label, with its attributes if it has any: `person (helmet: bare)`.
fn describe(object: &Object) -> String {
    let label = &object.subject.label;
    if object.attributes.is_empty() {
        return label.to_string();
    }
    let pairs = object.attributes.iter();
    let pairs: Vec<_> = pairs
        .map(|(name, class)| format!("{name}: {class}"))
        .collect();
    format!("{label} ({})", pairs.join(", "))
}

/// A made-up alert on `stream`, marked as a test, about an object that enters a zone.
pub fn example(name: &str, settings: &AlertSettings, stream: &str) -> Message {
    let first = |names: &[String], default: &str| {
        Arc::<str>::from(names.first().map_or(default, String::as_str))
    };
    let now = Timestamp::now();
    let wanted = settings.attributes.0.iter();
    let classes = wanted.filter_map(|(name, classes)| Some((&**name, &**classes.first()?)));
    let object = Object {
        subject: Subject {
            track: 1,
            track_uuid: Uuid::now_v7(),
            label: first(&settings.labels, "person"),
        },
        score: 0.9,
        rect: [140, 50, 40, 100],
        velocity: [20.0, 0.0],
        position: Some([3.0, 12.0]),
        speed_kmh: Some(4.0),
        attributes: Attributes::from_iter(classes),
    };
    let entry = Event {
        id: Uuid::now_v7(),
        origin: Origin {
            stream: stream.into(),
            frame: 0,
            time: now,
            clock: Clock::Arrival,
            owner: None,
        },
        detail: Visit {
            object,
            zone: first(&settings.zones, "zone"),
            occupancy: 1,
        },
    };
    let entry = Body::ZoneEntered(entry).into();
    let mut event = alert(&name.into(), settings, Cause::of(&entry), now);
    event.detail.summary.insert_str(0, "Test: ");
    event.detail.test = true;
    Body::Alert(event).into()
}

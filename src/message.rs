//! The wire format of the messages that sightd publishes. The doc comments of these types become
//! docs/messages.schema.json.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use crate::object::EndReason;

/// Incremented only when a field is removed or changes its meaning.
const VERSION: u32 = 1;

/// One message from sightd. Later releases may add fields and types without changing `v`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Message {
    /// The version of this format.
    #[schemars(extend("const" = VERSION))]
    v: u32,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    /// A frame was analysed.
    Frame(Frame),
    /// A new object is being followed.
    TrackStarted(Event<Object>),
    /// An object is followed no more. Every track that starts also ends, once.
    TrackEnded(Event<EndedTrack>),
    /// An object crossed a line.
    LineCrossed(Event<Crossing>),
    /// An object entered a zone.
    ZoneEntered(Event<Visit>),
    /// An object has been in a zone for the zone's `dwell_seconds`.
    ZoneDwell(Event<Stay>),
    /// An object left a zone, or its track ended there.
    ZoneLeft(Event<EndedStay>),
    /// Frames began to arrive.
    StreamUp(Event<Picture>),
    /// Frames stopped, or the first attempt to get them failed.
    StreamDown(Event<Outage>),
    /// A camera began or ceased to be covered, out of focus, moved or frozen.
    CameraHealth(Event<Change>),
}

/// A message's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Frame,
    TrackStarted,
    TrackEnded,
    LineCrossed,
    ZoneEntered,
    ZoneDwell,
    ZoneLeft,
    StreamUp,
    StreamDown,
    CameraHealth,
}

impl Kind {
    pub const EVENTS: [Self; 9] = [
        Self::TrackStarted,
        Self::TrackEnded,
        Self::LineCrossed,
        Self::ZoneEntered,
        Self::ZoneDwell,
        Self::ZoneLeft,
        Self::StreamUp,
        Self::StreamDown,
        Self::CameraHealth,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Frame => "frame",
            Self::TrackStarted => "track_started",
            Self::TrackEnded => "track_ended",
            Self::LineCrossed => "line_crossed",
            Self::ZoneEntered => "zone_entered",
            Self::ZoneDwell => "zone_dwell",
            Self::ZoneLeft => "zone_left",
            Self::StreamUp => "stream_up",
            Self::StreamDown => "stream_down",
            Self::CameraHealth => "camera_health",
        }
    }
}

impl From<Body> for Message {
    fn from(body: Body) -> Self {
        Self { v: VERSION, body }
    }
}

impl Message {
    /// The message's type, and the fields that every message has.
    pub fn header(&self) -> (Kind, &Origin) {
        match &self.body {
            Body::Frame(frame) => (Kind::Frame, &frame.origin),
            Body::TrackStarted(event) => (Kind::TrackStarted, &event.origin),
            Body::TrackEnded(event) => (Kind::TrackEnded, &event.origin),
            Body::LineCrossed(event) => (Kind::LineCrossed, &event.origin),
            Body::ZoneEntered(event) => (Kind::ZoneEntered, &event.origin),
            Body::ZoneDwell(event) => (Kind::ZoneDwell, &event.origin),
            Body::ZoneLeft(event) => (Kind::ZoneLeft, &event.origin),
            Body::StreamUp(event) => (Kind::StreamUp, &event.origin),
            Body::StreamDown(event) => (Kind::StreamDown, &event.origin),
            Body::CameraHealth(event) => (Kind::CameraHealth, &event.origin),
        }
    }

    /// An event's id, and the object that it is about, if any. `None` for a frame message.
    pub fn event(&self) -> Option<(Uuid, Option<&Subject>)> {
        Some(match &self.body {
            Body::Frame(_) => return None,
            Body::TrackStarted(event) => (event.id, Some(&event.detail.subject)),
            Body::TrackEnded(event) => (event.id, Some(&event.detail.object.subject)),
            Body::LineCrossed(event) => (event.id, Some(&event.detail.subject)),
            Body::ZoneEntered(event) => (event.id, Some(&event.detail.subject)),
            Body::ZoneDwell(event) => (event.id, Some(&event.detail.visit.subject)),
            Body::ZoneLeft(event) => (event.id, Some(&event.detail.stay.visit.subject)),
            Body::StreamUp(event) => (event.id, None),
            Body::StreamDown(event) => (event.id, None),
            Body::CameraHealth(event) => (event.id, None),
        })
    }

    /// One line of JSON, without the newline.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key of a message is a string")
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Origin {
    /// The stream's name in the config.
    pub stream: Arc<str>,
    /// The stream's latest analysed frame, counted from 0. The count goes on over a reconnect.
    pub frame: u64,
    /// RFC 3339, in UTC.
    #[serde(serialize_with = "milliseconds")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    pub clock: Clock,
    /// Only in a fleet.
    #[serde(flatten)]
    pub owner: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Owner {
    /// The node of the fleet that analysed the frame.
    pub node: Arc<str>,
    #[serde(flatten)]
    pub epoch: LeaseEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeaseEpoch {
    /// The revision of the node's lease on the stream. Each later owner has a higher one, unless NATS
    /// has lost its data in between.
    pub lease: u64,
    /// When the lease was taken, by the clock of NATS: RFC 3339, in UTC.
    #[serde(serialize_with = "milliseconds")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub leased: Timestamp,
}

/// Always writes three decimals, so that times sort correctly as text.
fn milliseconds<S: serde::Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{time:.3}"))
}

/// Where `time` comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// The camera's own time of capture.
    Camera,
    /// The server's clock, when the frame arrived or the event happened.
    Arrival,
    /// The position in the file, counted from the start of 1970: `sightd analyze` only.
    Video,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Frame {
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(flatten)]
    pub picture: Picture,
    /// The objects in view.
    pub objects: Vec<Object>,
    /// What the stream's own kernel wrote, if it has one. A value that is not finite is null.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Option<f32>>", default)]
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Event<T> {
    /// Unique to this event, and the same in every sink.
    #[schemars(with = "String", extend("format" = "uuid"))]
    pub id: Uuid,
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(flatten)]
    pub detail: T,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Picture {
    /// In the camera's own pixels.
    pub width: u32,
    /// In the camera's own pixels.
    pub height: u32,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Subject {
    /// The object's id, which its stream does not use again while sightd runs.
    pub track: u64,
    /// The track's id across all streams, nodes and restarts.
    #[schemars(with = "String", extend("format" = "uuid"))]
    pub track_uuid: Uuid,
    /// The detector's name for what it is.
    pub label: Arc<str>,
}

/// A tracked object.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Object {
    #[serde(flatten)]
    pub subject: Subject,
    /// The latest detection's, from 0 to 1.
    pub score: f32,
    /// Left, top, width and height, in the camera's own pixels.
    #[serde(rename = "box")]
    pub rect: [i32; 4],
    /// Rightward and downward, in pixels a second.
    pub velocity: [f32; 2],
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct EndedTrack {
    #[serde(flatten)]
    pub object: Object,
    /// From its first detection until it was last seen.
    pub seconds: f64,
    pub reason: EndReason,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Crossing {
    #[serde(flatten)]
    pub subject: Subject,
    /// The line's name in the config.
    pub line: Arc<str>,
    pub direction: Direction,
}

/// Over a line drawn from top to bottom, "in" is from left to right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Visit {
    #[serde(flatten)]
    pub subject: Subject,
    /// The zone's name in the config.
    pub zone: Arc<str>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Stay {
    #[serde(flatten)]
    pub visit: Visit,
    /// From its entry until it was last seen in the zone.
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct EndedStay {
    #[serde(flatten)]
    pub stay: Stay,
    pub reason: EndReason,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Outage {
    /// One word for why; docs/guide/troubleshooting.md lists them.
    pub cause: &'static str,
    /// The same for people. Its wording may change.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The lens is blocked, or the picture is blank.
    Covered,
    OutOfFocus,
    /// The camera points somewhere else.
    Moved,
    /// The same picture comes again and again.
    Frozen,
}

impl Condition {
    pub const ALL: [Self; 4] = [Self::Covered, Self::OutOfFocus, Self::Moved, Self::Frozen];

    pub fn name(self) -> &'static str {
        match self {
            Self::Covered => "covered",
            Self::OutOfFocus => "out_of_focus",
            Self::Moved => "moved",
            Self::Frozen => "frozen",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Change {
    pub condition: Condition,
    /// Whether it starts here, rather than ends.
    pub active: bool,
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::Value;

    use super::*;

    fn origin(stream: &str) -> Origin {
        Origin {
            stream: stream.into(),
            frame: 12,
            time: Timestamp::from_millisecond(1_500).unwrap(),
            clock: Clock::Camera,
            owner: None,
        }
    }

    fn subject() -> Subject {
        Subject {
            track: 7,
            track_uuid: Uuid::max(),
            label: "person".into(),
        }
    }

    pub fn frame(stream: &str) -> Message {
        let object = Object {
            subject: subject(),
            score: 0.91,
            rect: [10, 20, 30, 80],
            velocity: [41.5, -2.0],
        };
        let frame = Frame {
            origin: origin(stream),
            picture: Picture {
                width: 768,
                height: 576,
            },
            objects: vec![object],
            values: Vec::new(),
        };
        Body::Frame(frame).into()
    }

    pub fn crossing(stream: &str) -> Message {
        let event = Event {
            id: Uuid::nil(),
            origin: origin(stream),
            detail: Crossing {
                subject: subject(),
                line: "door".into(),
                direction: Direction::In,
            },
        };
        Body::LineCrossed(event).into()
    }

    fn schema() -> Value {
        let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
        let schema = settings.into_generator().into_root_schema_for::<Message>();
        schema.to_value()
    }

    #[test]
    fn the_wire_format_is_fixed() {
        let origin =
            r#""stream":"gate","frame":12,"time":"1970-01-01T00:00:01.500Z","clock":"camera""#;
        let subject =
            r#""track":7,"track_uuid":"ffffffff-ffff-ffff-ffff-ffffffffffff","label":"person""#;
        let object =
            format!(r#"{{{subject},"score":0.91,"box":[10,20,30,80],"velocity":[41.5,-2.0]}}"#);
        assert_eq!(
            frame("gate").to_json(),
            format!(
                r#"{{"v":1,"type":"frame",{origin},"width":768,"height":576,"objects":[{object}]}}"#
            )
        );
        let id = Uuid::nil();
        assert_eq!(
            crossing("gate").to_json(),
            format!(
                r#"{{"v":1,"type":"line_crossed","id":"{id}",{origin},{subject},"line":"door","direction":"in"}}"#
            )
        );
    }

    #[test]
    fn the_schema_in_the_docs_is_current() {
        let current = format!("{:#}\n", schema());
        if std::env::var_os("SIGHTD_WRITE_DOCS").is_some() {
            std::fs::write("docs/messages.schema.json", current).unwrap();
            return;
        }
        assert!(
            current == include_str!("../docs/messages.schema.json"),
            "run this test with SIGHTD_WRITE_DOCS=1 to write the schema anew"
        );
    }

    #[test]
    fn every_type_can_be_chosen_and_is_in_the_manual() {
        let manual = include_str!("../docs/reference/messages.md");
        for variant in schema()["oneOf"].as_array().unwrap() {
            let fields = variant["properties"].as_object().unwrap();
            let name = &fields["type"]["const"];
            let kind = Kind::deserialize(name).unwrap();
            assert_eq!(name, kind.name());
            assert_eq!(Kind::EVENTS.contains(&kind), kind != Kind::Frame);
            for word in fields.keys().map(String::as_str).chain(name.as_str()) {
                assert!(manual.contains(&format!("`{word}`")), "{word} is missing");
            }
        }
    }
}

//! The wire format of the messages that sightd publishes. The doc comments of these types become
//! docs/messages.schema.json.

mod alert;
mod fields;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::attributes::Attributes;
pub use crate::object::EndReason;
pub use alert::{Alert, PicturePaths};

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
    /// An object's `attributes` have changed.
    TrackUpdated(Event<Object>),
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
    /// An object in a zone is faster than the zone's `speed_limit_kmh`.
    ZoneSpeeding(Event<Speeding>),
    /// An object in a zone moves against the zone's `direction`.
    ZoneWrongWay(Event<Visit>),
    /// An object in a zone has stood still for the zone's `stopped_seconds`.
    ZoneStopped(Event<Standstill>),
    /// Frames began to arrive.
    StreamUp(Event<Picture>),
    /// Frames stopped, or the first attempt to get them failed.
    StreamDown(Event<Outage>),
    /// A camera began or ceased to be covered, out of focus, moved or frozen.
    CameraHealth(Event<Change>),
    /// An event raised one of the config's alerts.
    Alert(Event<Alert>),
}

/// A message's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Frame,
    TrackStarted,
    TrackUpdated,
    TrackEnded,
    LineCrossed,
    ZoneEntered,
    ZoneDwell,
    ZoneLeft,
    ZoneSpeeding,
    ZoneWrongWay,
    ZoneStopped,
    StreamUp,
    StreamDown,
    CameraHealth,
    Alert,
}

impl Kind {
    pub const EVENTS: [Self; 14] = [
        Self::TrackStarted,
        Self::TrackUpdated,
        Self::TrackEnded,
        Self::LineCrossed,
        Self::ZoneEntered,
        Self::ZoneDwell,
        Self::ZoneLeft,
        Self::ZoneSpeeding,
        Self::ZoneWrongWay,
        Self::ZoneStopped,
        Self::StreamUp,
        Self::StreamDown,
        Self::CameraHealth,
        Self::Alert,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Frame => "frame",
            Self::TrackStarted => "track_started",
            Self::TrackUpdated => "track_updated",
            Self::TrackEnded => "track_ended",
            Self::LineCrossed => "line_crossed",
            Self::ZoneEntered => "zone_entered",
            Self::ZoneDwell => "zone_dwell",
            Self::ZoneLeft => "zone_left",
            Self::ZoneSpeeding => "zone_speeding",
            Self::ZoneWrongWay => "zone_wrong_way",
            Self::ZoneStopped => "zone_stopped",
            Self::StreamUp => "stream_up",
            Self::StreamDown => "stream_down",
            Self::CameraHealth => "camera_health",
            Self::Alert => "alert",
        }
    }

    pub fn is_of_zone(self) -> bool {
        self.name().starts_with("zone_")
    }
}

impl From<Body> for Message {
    fn from(body: Body) -> Self {
        Self { v: VERSION, body }
    }
}

impl Message {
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
    /// Where the foot of its box is on the stream's `ground`, in metres.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<[f64; 2]>,
    /// Its speed over the stream's `ground`, once it has been followed for long enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed_kmh: Option<f32>,
    /// The class that each classifier has given it, by the classifier's name. A classifier that has
    /// not answered, or is unsure, is left out.
    #[serde(skip_serializing_if = "Attributes::is_empty")]
    #[schemars(with = "BTreeMap<String, String>", default)]
    pub attributes: Attributes,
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
    pub object: Object,
    /// The line's name in the config.
    pub line: Arc<str>,
    pub direction: Direction,
}

/// Over a line drawn from top to bottom, "in" is from left to right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    In,
    Out,
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::In => "in",
            Self::Out => "out",
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Visit {
    #[serde(flatten)]
    pub object: Object,
    /// The zone's name in the config.
    pub zone: Arc<str>,
    /// How many objects are in the zone after this event.
    pub occupancy: usize,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Speeding {
    #[serde(flatten)]
    pub visit: Visit,
    /// The zone's `speed_limit_kmh`.
    pub limit_kmh: f32,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Standstill {
    #[serde(flatten)]
    pub visit: Visit,
    /// How long it has stood still.
    pub seconds: f64,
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

impl Outage {
    /// Whether sightd or its operator brought about an outage with this cause, so that it is no fault.
    pub fn is_planned(cause: &str) -> bool {
        ["stopped", "reconfigured", "handed_over", "rebalanced"].contains(&cause)
    }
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

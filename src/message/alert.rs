//! The message of type `alert`.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Direction, Message, Object, milliseconds};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Alert {
    /// The alert's name in the config.
    pub alert: Arc<str>,
    /// What happened, in one sentence for people. Its wording may change.
    pub summary: String,
    /// The sinks that it is sent to.
    pub to: Vec<String>,
    /// The time that its schedule and its cooldown go by, which is the server's: RFC 3339, in UTC.
    #[serde(serialize_with = "milliseconds")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub raised: Timestamp,
    #[serde(flatten)]
    pub object: Option<Object>,
    /// The event's line, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<Direction>,
    /// The event's zone, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Arc<str>>,
    /// The event that raised it.
    pub event: Box<Message>,
    /// True in an alert from `sightd alerts test`, and absent in any other.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(default)]
    pub test: bool,
    #[serde(flatten)]
    pub pictures: PicturePaths,
}

/// Where an alert's pictures are. These fields are added when it is sent, for the files that are whole.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct PicturePaths {
    /// The path, in the API, of the frame with the object and the rule marked.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<String>,
    /// The path of the part of that frame around the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    crop: Option<String>,
    /// For a webhook with a `public_url`: a link to the snapshot that needs no token, and expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot_url: Option<String>,
    /// The same for the crop.
    #[serde(skip_serializing_if = "Option::is_none")]
    crop_url: Option<String>,
}

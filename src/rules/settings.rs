//! The settings of lines, zones and ignored regions. Deserialisation validates them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::shape::{Polygon, Polyline};
use crate::geometry::{Rect, Vec2};

/// All the rules of one stream, by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleSettings {
    pub lines: BTreeMap<String, LineSettings>,
    pub zones: BTreeMap<String, ZoneSettings>,
    pub ignore: BTreeMap<String, IgnoreSettings>,
}

impl RuleSettings {
    /// Each (rule name, label) pair, to be checked against the labels of the stream's detectors.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.lines.iter().map(|(name, rule)| (name, &rule.labels));
        let zones = self.zones.iter().map(|(name, rule)| (name, &rule.labels));
        let ignore = self.ignore.iter().map(|(name, rule)| (name, &rule.labels));
        lines
            .chain(zones)
            .chain(ignore)
            .flat_map(|(name, labels)| labels.0.iter().map(|label| (name.as_str(), label.as_str())))
    }
}

/// A line that counts crossings. Drawn from top to bottom, "in" is from left to right.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineSettings {
    pub points: Polyline,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub anchor: Anchor,
    /// Whether to save a snapshot of each crossing. `clip` does the same for video.
    #[serde(default)]
    pub snapshot: bool,
    #[serde(default)]
    pub clip: bool,
}

/// A polygon that reports entries, stays and exits.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZoneSettings {
    pub points: Polygon,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub anchor: Anchor,
    /// Whether to save a snapshot of each entry and dwell. `clip` does the same for video.
    #[serde(default)]
    pub snapshot: bool,
    #[serde(default)]
    pub clip: bool,
    /// How long a stay must last to raise a dwell event.
    #[serde(
        rename = "dwell_seconds",
        default = "default_dwell",
        deserialize_with = "seconds"
    )]
    pub dwell: Duration,
}

/// An area whose detections never reach the tracker.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IgnoreSettings {
    pub points: Polygon,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub anchor: Anchor,
}

/// The labels that a rule applies to. An empty list means all.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Labels(pub Vec<String>);

impl Labels {
    pub fn matches(&self, label: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|wanted| wanted == label)
    }
}

/// The point of a box that stands for the object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Anchor {
    #[default]
    #[serde(alias = "center")]
    Centre,
    /// The middle of the lower edge, where feet and wheels meet the ground.
    Bottom,
    Top,
}

impl Anchor {
    pub fn of(self, rect: Rect) -> Vec2 {
        // Half a pixel inside the box, so that a box clipped by the frame's edge is in a zone that
        // ends there.
        let y = match self {
            Self::Centre => rect.centre().y,
            Self::Bottom => rect.bottom() - 0.5,
            Self::Top => rect.y + 0.5,
        };
        Vec2::new(rect.centre().x, y)
    }
}

fn default_dwell() -> Duration {
    Duration::from_secs(10)
}

fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let seconds = f64::deserialize(deserializer)?;
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| de::Error::custom(format!("expected 0 seconds or more, found {seconds}")))
}

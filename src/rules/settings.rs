//! The settings of lines, zones and ignored regions.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Ground;
use super::shape::{Polygon, Polyline};
use crate::attributes::AttributeFilter;
use crate::geometry::{Rect, Vec2};

/// All the rules of one stream, by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleSettings {
    pub lines: BTreeMap<String, LineSettings>,
    pub zones: BTreeMap<String, ZoneSettings>,
    pub ignore: BTreeMap<String, IgnoreSettings>,
    pub ground: Option<Ground>,
    /// Whether snapshots are saved without the object and the rule drawn on them.
    pub plain_snapshots: bool,
}

/// What a line or a zone selects tracks by.
pub struct RuleFilter<'a> {
    /// `lines` or `zones`.
    pub table: &'static str,
    pub name: &'a str,
    pub labels: &'a Labels,
    pub attributes: &'a AttributeFilter,
}

impl RuleSettings {
    pub fn filters(&self) -> impl Iterator<Item = RuleFilter<'_>> {
        let lines = self.lines.iter().map(|(name, line)| RuleFilter {
            table: "lines",
            name,
            labels: &line.labels,
            attributes: &line.attributes,
        });
        lines.chain(self.zones.iter().map(|(name, zone)| RuleFilter {
            table: "zones",
            name,
            labels: &zone.labels,
            attributes: &zone.attributes,
        }))
    }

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
#[derive(Clone, Debug, PartialEq)]
pub struct LineSettings {
    pub points: Polyline,
    pub labels: Labels,
    pub attributes: AttributeFilter,
    pub anchor: Anchor,
    /// Whether to save a snapshot of each crossing. `clip` does the same for video.
    pub snapshot: bool,
    pub clip: bool,
}

/// A polygon that reports entries, stays and exits.
#[derive(Clone, Debug, PartialEq)]
pub struct ZoneSettings {
    pub points: Polygon,
    pub labels: Labels,
    pub attributes: AttributeFilter,
    pub anchor: Anchor,
    /// Whether to save a snapshot of each event but an exit. `clip` does the same for video.
    pub snapshot: bool,
    pub clip: bool,
    /// How long a stay must last to raise a dwell event.
    pub dwell: Duration,
    pub traffic: TrafficSettings,
}

/// The ways of moving that a zone reports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TrafficSettings {
    pub speed_limit_kmh: Option<f32>,
    /// The tail and the head of an arrow along the right way, in fractions of the frame.
    pub direction: Option<[Vec2; 2]>,
    /// How long an object must stand still to have stopped.
    pub stopped: Option<Duration>,
}

impl ZoneSettings {
    pub const DEFAULT_DWELL: Duration = Duration::from_secs(10);
}

/// An area whose detections never reach the tracker.
#[derive(Clone, Debug, PartialEq)]
pub struct IgnoreSettings {
    pub points: Polygon,
    pub labels: Labels,
    pub anchor: Anchor,
}

/// The labels that a rule applies to. An empty list means all.
#[derive(Clone, Debug, Default, PartialEq)]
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

//! What an alert selects, and where it goes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use wildmatch::WildMatch;

use super::Window;
use crate::attributes::AttributeFilter;
use crate::message::{Body, Direction, EndReason, Kind, Message, Outage};
use crate::rules::RuleSettings;

/// An empty list matches everything. A list says nothing about an event without that field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AlertSettings {
    pub streams: Vec<WildMatch>,
    /// Never empty.
    pub types: BTreeSet<Kind>,
    pub lines: Vec<String>,
    pub zones: Vec<String>,
    pub direction: Option<Direction>,
    pub labels: Vec<String>,
    pub attributes: AttributeFilter,
    /// How long an event waits for the answers that `attributes` needs.
    pub attribute_wait: Duration,
    pub min_stay: Duration,
    pub schedule: Vec<Window>,
    pub cooldown: Duration,
    /// The names of sinks.
    pub to: Vec<String>,
}

impl AlertSettings {
    pub const DEFAULT_COOLDOWN: Duration = Duration::from_secs(60);
    pub const DEFAULT_ATTRIBUTE_WAIT: Duration = Duration::from_secs(5);
    /// The types whose events begin, continue or end a stay in a zone or in the picture.
    pub const TYPES_WITH_STAY: [Kind; 5] = [
        Kind::TrackStarted,
        Kind::TrackEnded,
        Kind::ZoneEntered,
        Kind::ZoneDwell,
        Kind::ZoneLeft,
    ];

    pub fn covers_stream(&self, stream: &str) -> bool {
        self.streams.is_empty() || self.streams.iter().any(|pattern| pattern.matches(stream))
    }

    /// Whether a stream with these rules has the lines or the zones for any of the alert's types.
    pub fn has_events_with(&self, rules: &RuleSettings) -> bool {
        self.types.iter().any(|kind| match kind {
            Kind::LineCrossed => !rules.lines.is_empty(),
            kind if kind.is_of_zone() => !rules.zones.is_empty(),
            _ => true,
        })
    }

    pub(super) fn selects(&self, event: &Message) -> bool {
        let (kind, origin) = event.header();
        let allows = |names: &[String], name: Option<&Arc<str>>| {
            names.is_empty() || name.is_none_or(|name| names.iter().any(|one| *one == **name))
        };
        let label = event.object().map(|object| &object.subject.label);
        let directions = self.direction.zip(event.direction());
        self.types.contains(&kind)
            && self.covers_stream(&origin.stream)
            && allows(&self.lines, event.line())
            && allows(&self.zones, event.zone())
            && allows(&self.labels, label)
            && directions.is_none_or(|(wanted, found)| wanted == found)
            && !is_harmless(event)
    }

    pub(super) fn is_scheduled(&self, time: Timestamp) -> bool {
        self.schedule.is_empty() || self.schedule.iter().any(|window| window.contains(time))
    }
}

/// Whether `event` reports only what sightd itself has done, or the end of a fault.
fn is_harmless(event: &Message) -> bool {
    let is_planned = |reason| {
        matches!(
            reason,
            EndReason::Stopped
                | EndReason::Reconfigured
                | EndReason::HandedOver
                | EndReason::Rebalanced
        )
    };
    match &event.body {
        Body::StreamDown(event) => Outage::is_planned(event.detail.cause),
        Body::ZoneLeft(event) => is_planned(event.detail.reason),
        Body::TrackEnded(event) => is_planned(event.detail.reason),
        Body::CameraHealth(event) => !event.detail.active,
        _ => false,
    }
}

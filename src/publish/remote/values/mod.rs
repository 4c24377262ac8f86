//! The retained values of an MQTT sink: each camera's state, its zones' occupancy, and today's counts.

mod discovery;
mod today;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Error, Result};
use futures_util::future::try_join_all;
use jiff::tz::TimeZone;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::watch;
use tracing::warn;

use super::worker::with_timeout;
use super::{Outcome, RemoteSettings, Transport, mqtt};
use crate::log_throttle::LogThrottle;
use crate::metrics::CameraStats;
use crate::publish::CameraSamples;
use crate::store::{EventStore, Period};
use today::Today;

/// Home Assistant reads this payload as "unknown".
const UNKNOWN: &str = "None";
const MAX_IN_FLIGHT: usize = 16;
/// A rule's name is free text, and must not add a level or a wildcard to a topic.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Debug, PartialEq)]
pub struct ValueSettings {
    /// Where "today" begins at midnight.
    pub timezone: TimeZone,
    /// The prefix of Home Assistant's discovery topics, if they are wanted.
    pub discovery_prefix: Option<String>,
}

#[derive(Clone, Copy)]
enum Meaning {
    State,
    Occupancy,
    CountToday,
}

struct Value {
    topic: String,
    /// For people.
    name: String,
    meaning: Meaning,
    /// `None` leaves the retained payload as it is.
    payload: Option<String>,
}

pub(super) struct ValuePublisher {
    settings: ValueSettings,
    prefix: String,
    status_topic: String,
    samples: watch::Receiver<Arc<CameraSamples>>,
    store: EventStore,
    today: HashMap<Arc<str>, Today>,
    /// Each topic's stream, and its payload if the present session has sent it.
    retained: BTreeMap<String, (Arc<str>, Option<String>)>,
    refusal_log: LogThrottle,
}

impl ValuePublisher {
    /// `None` if the sink has no values.
    pub fn new(
        sink: &RemoteSettings,
        samples: watch::Receiver<Arc<CameraSamples>>,
        store: &EventStore,
    ) -> Option<Self> {
        Some(Self {
            settings: sink.values.clone()?,
            prefix: sink.prefix.clone(),
            status_topic: mqtt::status_topic(sink),
            samples,
            store: store.clone(),
            today: HashMap::new(),
            retained: BTreeMap::new(),
            refusal_log: LogThrottle::per_hour(),
        })
    }

    /// Publishes every value, since the broker may have lost them, and then each change. It returns
    /// when the connection fails.
    pub async fn run(&mut self, transport: &impl Transport) -> Error {
        for (_, payload) in self.retained.values_mut() {
            *payload = None;
        }
        while self.samples.changed().await.is_ok() {
            let samples = self.samples.borrow_and_update().clone();
            if let Err(error) = self.update(transport, &samples).await {
                return error;
            }
        }
        std::future::pending().await
    }

    async fn update(&mut self, transport: &impl Transport, samples: &CameraSamples) -> Result<()> {
        let wanted = self.wanted(samples).await;
        // Another node of a fleet takes over the topics of a camera that leaves this one.
        let is_here = |stream: &Arc<str>| samples.cameras.contains_key(stream);
        self.retained
            .retain(|_, (stream, _)| is_here(stream) || !samples.is_in_fleet);
        self.today.retain(|stream, _| is_here(stream));
        let mut changes: Vec<(String, Arc<str>, String)> = Vec::new();
        for (topic, (stream, _)) in &self.retained {
            if !wanted.contains_key(topic) {
                // An empty payload deletes a retained message, and an entity of Home Assistant.
                changes.push((topic.clone(), stream.clone(), String::new()));
            }
        }
        for (topic, (stream, payload)) in wanted {
            let is_sent = self
                .retained
                .get(&topic)
                .is_some_and(|(_, sent)| *sent == payload);
            if let (Some(payload), false) = (payload, is_sent) {
                changes.push((topic, stream, payload));
            }
        }
        for batch in changes.chunks(MAX_IN_FLIGHT) {
            let mut sends = Vec::new();
            for (topic, _, payload) in batch {
                sends.push(with_timeout(transport.retain(topic, payload)));
            }
            let outcomes = try_join_all(sends).await?;
            for ((topic, stream, payload), outcome) in batch.iter().cloned().zip(outcomes) {
                self.record(topic, stream, payload, outcome);
            }
        }
        Ok(())
    }

    /// A refusal is only logged, so that a user who may publish events but no values still delivers.
    fn record(&mut self, topic: String, stream: Arc<str>, payload: String, outcome: Outcome) {
        if let Outcome::Refused(cause) | Outcome::Failed { cause, .. } = &outcome
            && self.refusal_log.allows()
        {
            warn!("the broker did not take the value on {topic}: {cause}");
        }
        if matches!(outcome, Outcome::Failed { .. }) {
            return;
        }
        if payload.is_empty() {
            self.retained.remove(&topic);
        } else {
            self.retained.insert(topic, (stream, Some(payload)));
        }
    }

    async fn wanted(
        &mut self,
        samples: &CameraSamples,
    ) -> BTreeMap<String, (Arc<str>, Option<String>)> {
        let mut wanted = BTreeMap::new();
        for (stream, stats) in &samples.cameras {
            let today = self.today.entry(stream.clone()).or_default();
            let totals = today
                .totals(&self.store, stream, &self.settings.timezone)
                .await;
            let root = format!("{}/{stream}", self.prefix);
            for value in values(&root, stats, totals.as_ref()) {
                if let Some(prefix) = &self.settings.discovery_prefix {
                    let (topic, config) =
                        discovery::entity(prefix, &value, &root, stream, &self.status_topic);
                    wanted.insert(topic, (stream.clone(), Some(config)));
                }
                wanted.insert(value.topic, (stream.clone(), value.payload));
            }
        }
        wanted
    }
}

/// The values of one camera, whose topics start with `root`. `today` is `None` if it cannot be read.
fn values(root: &str, stats: &CameraStats, today: Option<&Period>) -> Vec<Value> {
    let mut values = vec![Value {
        topic: format!("{root}/state"),
        name: "Video".into(),
        meaning: Meaning::State,
        payload: Some(if stats.is_up() { "up" } else { "down" }.into()),
    }];
    let lines = stats.lines.keys().map(|name| (name, None));
    let zones = stats.zones.iter().map(|(name, zone)| (name, Some(zone)));
    for (rule, zone) in lines.chain(zones) {
        let level = if zone.is_some() { "zones" } else { "lines" };
        let root = format!("{root}/{level}/{}", utf8_percent_encode(rule, ESCAPED));
        if let Some(zone) = zone {
            values.push(Value {
                topic: format!("{root}/occupancy"),
                name: format!("{rule} occupancy"),
                meaning: Meaning::Occupancy,
                payload: Some(
                    zone.occupancy
                        .map_or(UNKNOWN.into(), |count| count.to_string()),
                ),
            });
        }
        let sums = today.map(|today| {
            let totals = today.totals.iter();
            let of_rule =
                totals.filter(|total| total.rule == *rule && total.is_zone == zone.is_some());
            of_rule.fold([0, 0], |sum, total| {
                [sum[0] + total.inward, sum[1] + total.outward]
            })
        });
        for (index, way) in ["in", "out"].into_iter().enumerate() {
            values.push(Value {
                topic: format!("{root}/{way}_today"),
                name: format!("{rule} {way} today"),
                meaning: Meaning::CountToday,
                payload: sums.map(|sums: [u64; 2]| sums[index].to_string()),
            });
        }
    }
    values
}

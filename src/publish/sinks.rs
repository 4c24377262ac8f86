//! The sinks that the config names, started, changed and stopped by difference.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::JoinSet;
use tracing::{error, info_span};

use super::jsonl::JsonLines;
use super::{Bus, Filter, Subscription};
use crate::metrics::{Metrics, SinkMetrics};

/// In bytes: several seconds of all that 200 cameras say, or some 60,000 events.
const QUEUE: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct SinkSettings {
    pub destination: Destination,
    pub filter: Filter,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    JsonLines(PathBuf),
}

pub struct Sinks {
    bus: Bus,
    metrics: Arc<Metrics>,
    running: BTreeMap<String, Sink>,
    /// Also those of removed sinks, while they write what they still hold.
    writers: JoinSet<()>,
}

struct Sink {
    settings: SinkSettings,
    subscription: Subscription,
    metrics: SinkMetrics,
}

/// A set of sinks whose new destinations are open, so that nothing more can fail.
pub struct PreparedSinks(BTreeMap<String, (SinkSettings, Option<JsonLines>)>);

impl Sinks {
    pub fn new(bus: Bus, metrics: Arc<Metrics>) -> Self {
        Self {
            bus,
            metrics,
            running: BTreeMap::new(),
            writers: JoinSet::new(),
        }
    }

    pub fn prepare(
        &self,
        wanted: &BTreeMap<String, SinkSettings>,
    ) -> anyhow::Result<PreparedSinks> {
        let mut prepared = BTreeMap::new();
        for (name, settings) in wanted {
            let running = self.running.get(name);
            let is_open = running.is_some_and(|s| s.settings.destination == settings.destination);
            let Destination::JsonLines(path) = &settings.destination;
            let writer = (!is_open).then(|| JsonLines::open(path)).transpose();
            let writer =
                writer.with_context(|| format!("sink `{name}` cannot write {}", path.display()))?;
            prepared.insert(name.clone(), (settings.clone(), writer));
        }
        Ok(PreparedSinks(prepared))
    }

    /// New sinks start before old ones stop, so no message falls between them.
    pub fn apply(&mut self, prepared: PreparedSinks) {
        while self.writers.try_join_next().is_some() {}
        let mut old = std::mem::take(&mut self.running);
        for (name, (settings, writer)) in prepared.0 {
            let sink = match (writer, old.remove(&name)) {
                (Some(writer), Some(old)) => self.start(&name, settings, writer, old.metrics),
                (Some(writer), None) => {
                    self.start(&name, settings, writer, self.metrics.sink(&name))
                }
                (None, Some(sink)) if sink.settings == settings => sink,
                (None, Some(sink)) => {
                    sink.subscription.set_filter(settings.filter.clone());
                    Sink { settings, ..sink }
                }
                (None, None) => unreachable!("`prepare` opens every sink that is not running"),
            };
            self.running.insert(name, sink);
        }
    }

    fn start(
        &mut self,
        name: &str,
        settings: SinkSettings,
        writer: JsonLines,
        metrics: SinkMetrics,
    ) -> Sink {
        let (filter, counters) = (settings.filter.clone(), metrics.counters());
        let (subscription, inbox) = self.bus.subscribe(filter, QUEUE, counters.clone());
        let span = info_span!("sink", name);
        (self.writers).spawn_blocking(move || span.in_scope(|| writer.run(inbox, &counters)));
        Sink {
            settings,
            subscription,
            metrics,
        }
    }

    /// Lets every sink write what it holds, but waits no longer than `patience` for one that hangs.
    pub async fn close(mut self, patience: Duration) {
        self.running.clear();
        let written = tokio::time::timeout(patience, self.writers.join_all());
        if written.await.is_err() {
            error!("a sink is stuck: the messages that were waiting for it are lost");
        }
    }
}

//! The running sinks. Applying a config starts, updates and stops only those that differ.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, error, error_span};

use super::bus::event_record;
use super::jsonl::JsonLines;
use super::pictures::PictureSource;
use super::remote::{SinkWorker, send_once};
use super::{Bus, FileSettings, Filter, RemoteSettings, Subscription};
use crate::message::Message;
use crate::metrics::{Metrics, SinkCounters, SinkMetrics};
use crate::store::EventStore;

/// The queue of a file sink: several seconds of the messages of 200 cameras, or about 60,000
/// events.
const QUEUE_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct SinkSettings {
    pub destination: Destination,
    /// Without `types`, a file gets every message and the others get every event.
    pub filter: Filter,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    JsonLines(FileSettings),
    Remote(RemoteSettings),
}

impl SinkSettings {
    pub fn file(&self) -> Option<&FileSettings> {
        match &self.destination {
            Destination::JsonLines(file) => Some(file),
            Destination::Remote(_) => None,
        }
    }

    fn destination_digest(&self) -> Option<String> {
        match &self.destination {
            Destination::JsonLines(_) => None,
            Destination::Remote(remote) => Some(remote.destination_digest()),
        }
    }

    /// Sends one alert with the test picture, outside any daemon, and waits for the answer.
    pub async fn send_test(&self, alert: &Message) -> anyhow::Result<()> {
        let record = event_record(alert).context("an alert is an event")?;
        let alert = PictureSource::Test.complete(&record).await;
        match &self.destination {
            Destination::JsonLines(file) => {
                Ok(JsonLines::open(&file.path)?.append(&alert.record.json)?)
            }
            Destination::Remote(remote) => send_once(remote, &alert).await,
        }
    }

    pub fn shares_file_with(&self, other: &Self) -> bool {
        match (self.file(), other.file()) {
            (Some(mine), Some(theirs)) => mine.path == theirs.path,
            _ => false,
        }
    }
}

pub struct Sinks {
    bus: Bus,
    store: EventStore,
    metrics: Arc<Metrics>,
    running: BTreeMap<String, Sink>,
    /// The workers' tasks, including those of removed sinks that are still draining their queues.
    workers: JoinSet<()>,
}

struct Sink {
    settings: SinkSettings,
    worker: WorkerHandle,
    metrics: SinkMetrics,
}

/// Dropping it tells the worker to finish.
enum WorkerHandle {
    File {
        subscription: Subscription,
        max_bytes: watch::Sender<u64>,
    },
    Remote {
        _stop: DropGuard,
        stopped: oneshot::Receiver<()>,
    },
}

/// The sinks of a config, with their new files already open, so that applying them cannot fail.
pub struct PreparedSinks(BTreeMap<String, (SinkSettings, Option<JsonLines>)>);

impl Sinks {
    pub fn new(bus: Bus, store: EventStore, metrics: Arc<Metrics>) -> Self {
        Self {
            bus,
            store,
            metrics,
            running: BTreeMap::new(),
            workers: JoinSet::new(),
        }
    }

    /// Opens the new files. It contacts no remote receiver, since one that is down is no reason to
    /// refuse a config.
    pub fn prepare(
        &self,
        wanted: &BTreeMap<String, SinkSettings>,
    ) -> anyhow::Result<PreparedSinks> {
        let mut prepared = BTreeMap::new();
        for (name, settings) in wanted {
            let running = self.running.get(name);
            let is_open = running.is_some_and(|sink| sink.settings.shares_file_with(settings));
            let writer = settings.file().filter(|_| !is_open).map(|file| {
                JsonLines::open(&file.path)
                    .with_context(|| format!("sink `{name}` cannot write {}", file.path.display()))
            });
            prepared.insert(name.clone(), (settings.clone(), writer.transpose()?));
        }
        Ok(PreparedSinks(prepared))
    }

    /// New sinks start before old ones stop, so no message falls between them.
    pub fn apply(&mut self, prepared: PreparedSinks) {
        while self.workers.try_join_next().is_some() {}
        let mut old = std::mem::take(&mut self.running);
        let mut destinations = BTreeMap::new();
        for (name, (settings, _)) in &prepared.0 {
            destinations.insert(name.clone(), settings.destination_digest());
        }
        // The worker under a sink's old name stops before the one under its new name starts.
        let mut renamed = BTreeMap::new();
        for (from, to) in self.store.assign_cursors(&destinations) {
            renamed.insert(to, old.remove(&from).map(|sink| sink.worker));
        }
        for (name, (settings, writer)) in prepared.0 {
            let sink = match (old.remove(&name), renamed.remove(&name)) {
                (Some(sink), None) if sink.settings == settings => sink,
                (old, renamed) => {
                    let (worker, metrics) = old.map(|sink| (sink.worker, sink.metrics)).unzip();
                    self.change(&name, settings, writer, renamed.unwrap_or(worker), metrics)
                }
            };
            self.running.insert(name, sink);
        }
        for (record, receipt) in self.store.take_crash_endings() {
            self.bus.publish_stored(record, receipt);
        }
    }

    fn change(
        &mut self,
        name: &str,
        settings: SinkSettings,
        writer: Option<JsonLines>,
        previous: Option<WorkerHandle>,
        metrics: Option<SinkMetrics>,
    ) -> Sink {
        let metrics = metrics.unwrap_or_else(|| self.metrics.sink(name));
        let (filter, counters) = (&settings.filter, metrics.counters());
        let worker = match (&settings.destination, writer, previous) {
            (Destination::Remote(remote), _, previous) => {
                self.start_remote(name, remote, filter, counters, previous)
            }
            (Destination::JsonLines(file), Some(writer), _before) => {
                self.start_file(name, writer, file.max_bytes, filter, counters)
            }
            (Destination::JsonLines(file), None, Some(worker)) => {
                if let WorkerHandle::File {
                    subscription,
                    max_bytes,
                } = &worker
                {
                    subscription.set_filter(filter.clone());
                    max_bytes.send_replace(file.max_bytes);
                }
                worker
            }
            (_, None, None) => unreachable!("`prepare` opens every file that is not open"),
        };
        Sink {
            settings,
            worker,
            metrics,
        }
    }

    fn start_file(
        &mut self,
        name: &str,
        writer: JsonLines,
        max_bytes: u64,
        filter: &Filter,
        counters: SinkCounters,
    ) -> WorkerHandle {
        let (subscription, receiver) =
            self.bus
                .subscribe(filter.clone(), QUEUE_BYTES, counters.clone());
        subscription.set_sink(name);
        let (max_bytes, max_bytes_updates) = watch::channel(max_bytes);
        let span = error_span!("sink", name);
        counters.backlog.set(0);
        let run = move || writer.run(receiver, &max_bytes_updates, &counters);
        self.workers.spawn_blocking(move || span.in_scope(run));
        WorkerHandle::File {
            subscription,
            max_bytes,
        }
    }

    fn start_remote(
        &mut self,
        name: &str,
        remote: &RemoteSettings,
        filter: &Filter,
        counters: SinkCounters,
        previous: Option<WorkerHandle>,
    ) -> WorkerHandle {
        let stop = CancellationToken::new();
        let sink_worker = SinkWorker::new(
            name,
            remote.clone(),
            filter,
            &self.bus,
            &self.store,
            counters,
            stop.clone(),
        );
        let previous = previous.and_then(|worker| match worker {
            WorkerHandle::Remote { stopped, .. } => Some(stopped),
            WorkerHandle::File { .. } => None,
        });
        let (running, stopped) = oneshot::channel();
        let run = async move {
            // Two workers on one cursor would deliver out of order.
            if let Some(previous) = previous {
                let _ = previous.await;
            }
            sink_worker.run().await;
            drop(running);
        };
        self.workers
            .spawn(run.instrument(error_span!("sink", name)));
        WorkerHandle::Remote {
            _stop: stop.drop_guard(),
            stopped,
        }
    }

    /// Lets every sink drain its queue, for at most `timeout`.
    pub async fn close(mut self, timeout: Duration) {
        self.running.clear();
        let written = tokio::time::timeout(timeout, self.workers.join_all());
        if written.await.is_err() {
            error!("a sink is stuck: the messages that were waiting for it are lost");
        }
    }
}

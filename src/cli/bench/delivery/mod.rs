//! `sightd bench delivery`: whether the sinks keep up with a steady rate of events, in order.

mod receivers;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::message::Kind;
use crate::metrics::{Metrics, SinkCounters};
use crate::publish::{Bus, Destination, Filter, RemoteSettings, SinkSettings, Sinks};
use crate::store::{EventRecord, EventStore, Retention};
use receivers::{NatsReceiver, WebhookReceiver};

/// A sink keeps up if it has delivered everything this long after the last event.
const MAX_LAG: Duration = Duration::from_secs(1);
/// A trial ends when nothing has been delivered for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Pads an event's JSON to a typical size.
const PADDING_BYTES: usize = 190;

#[derive(clap::Args)]
pub struct Args {
    /// Also measure a NATS sink, on a temporary stream of this server, which needs JetStream
    #[arg(long, value_name = "nats://HOST:PORT")]
    nats: Option<String>,
    /// How many cameras share the events
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    cameras: u32,
    /// Events per second, of all cameras together
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rate: u32,
    /// For how long events are made
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=600))]
    seconds: u32,
    /// The delay that is added between a request and its answer
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u64).range(..=1000))]
    round_trip: u64,
}

#[derive(Serialize)]
pub struct Report {
    cameras: u32,
    offered_per_second: u32,
    events: u32,
    round_trip_ms: u64,
    sinks: Vec<Trial>,
}

#[derive(Serialize)]
struct Trial {
    kind: &'static str,
    delivered_per_second: f64,
    /// From when the last event was due until every event was acknowledged.
    lag_seconds: f64,
    lost: usize,
    out_of_order: usize,
    repeated: usize,
}

/// The body of an event.
#[derive(Deserialize)]
struct Payload {
    /// Events are numbered from 0, and the cameras take turns.
    index: u32,
}

impl Args {
    pub async fn run(self) -> Result<Report> {
        let round_trip = Duration::from_millis(self.round_trip);
        // A wrong URL is reported before any time is spent.
        let nats = match &self.nats {
            Some(url) => Some(NatsReceiver::start(url, round_trip).await?),
            None => None,
        };
        let webhook = WebhookReceiver::start(round_trip).await?;
        let elapsed = self.deliver_to(webhook.settings.clone()).await?;
        let mut sinks = vec![self.evaluate("webhook", elapsed, &webhook.received())];
        if let Some(nats) = nats {
            let elapsed = self.deliver_to(nats.settings.clone()).await;
            let received = nats.read_and_delete_stream().await;
            sinks.push(self.evaluate("nats", elapsed?, &received?));
        }
        Ok(Report {
            cameras: self.cameras,
            offered_per_second: self.rate,
            events: self.timed_events(),
            round_trip_ms: self.round_trip,
            sinks,
        })
    }

    fn timed_events(&self) -> u32 {
        self.rate * self.seconds
    }

    /// One event of each camera comes first, untimed, while the sink connects.
    fn all_events(&self) -> u32 {
        self.cameras + self.timed_events()
    }

    /// Runs a store and a sink as the daemon does. Returns how long the timed events took.
    async fn deliver_to(&self, settings: RemoteSettings) -> Result<Duration> {
        let (folder, metrics) = (tempfile::tempdir()?, Arc::new(Metrics::new()?));
        let everything = Retention {
            age: Duration::from_secs(24 * 3600),
            bytes: u64::MAX,
        };
        let store = EventStore::open(folder.path(), everything, metrics.store.clone())?;
        let mut sinks = Sinks::new(Bus::new(store.clone()), store.clone(), metrics.clone());
        let sink = SinkSettings {
            destination: Destination::Remote(settings),
            filter: Filter::default(),
        };
        sinks.apply(sinks.prepare(&BTreeMap::from([("bench".to_owned(), sink)]))?);
        let counters = metrics.sink("bench").counters();

        for index in 0..self.cameras {
            store.submit(self.event(index));
        }
        wait_for_deliveries(&counters, self.cameras).await;
        ensure!(counters.delivered.get() > 0, "the sink delivers nothing");
        let start = Instant::now();
        for index in self.cameras..self.all_events() {
            let due = Duration::from_secs((index - self.cameras).into()) / self.rate;
            while start.elapsed() < due {
                sleep(POLL_INTERVAL).await;
            }
            store.submit(self.event(index));
        }
        wait_for_deliveries(&counters, self.all_events()).await;
        let elapsed = start.elapsed();
        sinks.close(STALL_TIMEOUT).await;
        Ok(elapsed)
    }

    fn event(&self, index: u32) -> EventRecord {
        EventRecord {
            id: Uuid::now_v7(),
            stream: format!("camera-{}", index % self.cameras).into(),
            kind: Kind::LineCrossed.name().into(),
            label: None,
            rule: None,
            direction: None,
            time: Timestamp::now(),
            json: format!(r#"{{"index":{index},"padding":"{:PADDING_BYTES$}"}}"#, ""),
        }
    }

    /// `received` has the events' indices in their order of arrival.
    fn evaluate(&self, kind: &'static str, elapsed: Duration, received: &[u32]) -> Trial {
        let mut seen = vec![false; self.all_events() as usize];
        let mut latest = vec![0; self.cameras as usize];
        let (mut out_of_order, mut repeated) = (0, 0);
        for &index in received {
            let latest = &mut latest[(index % self.cameras) as usize];
            match seen.get_mut(index as usize) {
                Some(is_seen) if !*is_seen => {
                    *is_seen = true;
                    out_of_order += usize::from(index < *latest);
                    *latest = index.max(*latest);
                }
                _ => repeated += 1,
            }
        }
        let lost = seen.iter().filter(|&&is_seen| !is_seen).count();
        let delivered = (self.timed_events() as usize).saturating_sub(lost);
        let last_due = f64::from(self.timed_events() - 1) / f64::from(self.rate);
        Trial {
            kind,
            delivered_per_second: delivered as f64 / elapsed.as_secs_f64(),
            lag_seconds: elapsed.as_secs_f64() - last_due,
            lost,
            out_of_order,
            repeated,
        }
    }
}

/// Returns early if deliveries stall.
async fn wait_for_deliveries(counters: &SinkCounters, count: u32) {
    let (mut delivered, mut last_progress) = (counters.delivered.get(), Instant::now());
    while delivered < u64::from(count) && last_progress.elapsed() < STALL_TIMEOUT {
        sleep(POLL_INTERVAL).await;
        if counters.delivered.get() > delivered {
            delivered = counters.delivered.get();
            last_progress = Instant::now();
        }
    }
}

impl Report {
    /// Fails if a sink lost or reordered events, or did not keep up.
    pub fn check(&self) -> Result<()> {
        for trial in &self.sinks {
            let (kind, lag) = (trial.kind, trial.lag_seconds);
            ensure!(trial.lost == 0, "the {kind} sink lost events");
            ensure!(
                trial.out_of_order == 0,
                "the {kind} sink delivered a camera's events out of order"
            );
            ensure!(
                lag <= MAX_LAG.as_secs_f64(),
                "the {kind} sink does not keep up: it ended {lag:.1} s behind"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} events from {} cameras, {} per second, at a round trip of {} ms\n",
            self.events, self.cameras, self.offered_per_second, self.round_trip_ms
        )?;
        writeln!(
            f,
            "sink     delivered/s  lag, s  lost  out of order  repeated"
        )?;
        for trial in &self.sinks {
            writeln!(
                f,
                "{:<8} {:>11.0} {:>7.2} {:>5} {:>13} {:>9}",
                trial.kind,
                trial.delivered_per_second,
                trial.lag_seconds,
                trial.lost,
                trial.out_of_order,
                trial.repeated
            )?;
        }
        Ok(())
    }
}

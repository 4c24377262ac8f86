//! The task of one sink: it connects, reads the store, and sends what the scheduler allows.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::scheduler::{Refusal, Request, RetryTimer, Scheduler};
use super::status::{SinkStatus, log_backlog_growth};
use super::values::ValuePublisher;
use super::{Outcome, RemoteSettings, Transport, mqtt, nats, webhook};
use crate::endpoint::Protocol;
use crate::message::Kind;
use crate::metrics::SinkCounters;
use crate::publish::pictures::PictureSource;
use crate::publish::{Bus, Filter, MessageReceiver, SerializedMessage, Subscription};
use crate::store::{EventStore, Outbox};

/// How long a receiver may take to answer.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a stopping sink may keep delivering its backlog.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// The capacity of the subscription for frame messages, of which the bus lets them fill half.
const FRAME_QUEUE_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the event store: {0:#}")]
struct StoreError(anyhow::Error);

pub struct SinkWorker {
    settings: RemoteSettings,
    client_id: String,
    outbox: Arc<Outbox>,
    pictures: PictureSource,
    values: Option<ValuePublisher>,
    scheduler: Scheduler,
    frames: MessageReceiver,
    _subscription: Subscription,
    status: SinkStatus,
    stop: CancellationToken,
    connection_backoff: RetryTimer,
    /// Frames are dropped while this lasts. It never delays an event.
    frame_backoff: RetryTimer,
}

impl SinkWorker {
    /// From now on, every event that passes `filter` is pending for the sink.
    pub fn new(
        name: &str,
        settings: RemoteSettings,
        filter: &Filter,
        bus: &Bus,
        store: &EventStore,
        counters: SinkCounters,
        stop: CancellationToken,
    ) -> Self {
        let mut types = filter.types.clone().unwrap_or_else(|| Kind::EVENTS.into());
        // An alert's `to` decides whether the sink gets it.
        types.insert(Kind::Alert);
        let only_frames = Filter {
            types: Some(&types & &BTreeSet::from([Kind::Frame])),
            ..filter.clone()
        };
        let (_subscription, frames) =
            bus.subscribe(only_frames, FRAME_QUEUE_BYTES, counters.clone());
        let types = types.into_iter().map(Kind::name).collect();
        Self {
            client_id: new_client_id(),
            pictures: bus.pictures.clone(),
            values: ValuePublisher::new(&settings, bus.cameras.subscribe(), store),
            outbox: Arc::new(store.outbox(name, types, counters.clone())),
            scheduler: Scheduler::new(settings.order),
            status: SinkStatus::new(settings.endpoint().to_string(), counters),
            settings,
            frames,
            _subscription,
            stop,
            connection_backoff: RetryTimer::default(),
            frame_backoff: RetryTimer::default(),
        }
    }

    pub async fn run(mut self) {
        let stop = self.stop.clone();
        let outbox = self.outbox.clone();
        let work = async {
            match self.settings.endpoint().protocol {
                Protocol::Mqtt => self.deliver_with_reconnects::<mqtt::Mqtt>().await,
                Protocol::Nats => self.deliver_with_reconnects::<nats::Nats>().await,
                Protocol::Webhook => self.deliver_with_reconnects::<webhook::Webhook>().await,
            }
        };
        let shutdown_timeout = async {
            stop.cancelled().await;
            sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            () = work => {}
            () = shutdown_timeout => {}
            () = log_backlog_growth(&outbox) => {}
        }
    }

    async fn deliver_with_reconnects<T: Transport>(&mut self) {
        self.status.counters.up.set(0);
        while let Err(error) = self.connect_and_deliver::<T>().await {
            self.scheduler.cancel_requests();
            if error.is::<StoreError>() {
                self.status.failed(error.to_string());
            } else {
                self.status.delivery_failed(&format!("{error:#}"));
            }
            let retry_at = self.connection_backoff.fail(Instant::now());
            loop {
                tokio::select! {
                    biased;
                    () = self.stop.cancelled() => return,
                    () = sleep_until(retry_at) => break,
                    Some(_) = self.frames.next() => self.status.counters.frames_dropped.inc(),
                }
            }
        }
    }

    async fn connect_and_deliver<T: Transport>(&mut self) -> Result<()> {
        let transport = with_timeout(T::open(&self.settings, &self.client_id)).await?;
        let mut values = self.values.take();
        let keep_values = async {
            match &mut values {
                Some(values) => values.run(&transport).await,
                None => std::future::pending().await,
            }
        };
        let delivered = tokio::select! {
            delivered = self.deliver(&transport) => delivered,
            error = keep_values => Err(error),
        };
        self.values = values;
        delivered?;
        if self.scheduler.queues.by_key.is_empty() {
            self.outbox.leave();
        }
        transport.close().await;
        Ok(())
    }

    /// Returns `Ok` once the sink is told to stop and has nothing that it can send at once.
    async fn deliver<T: Transport>(&mut self, transport: &T) -> Result<()> {
        let outbox = &*self.outbox.clone();
        let pictures = &self.pictures.clone();
        let mut failure = pin!(transport.failure());
        let mut requests = FuturesUnordered::new();
        // Holds at most one read.
        let mut reads = FuturesUnordered::new();
        loop {
            let now = Instant::now();
            while let Some(request) = self.scheduler.next_request(now) {
                requests.push(async move {
                    let record = &request.record;
                    let outcome = if &*record.kind == Kind::Alert.name() {
                        let alert = pictures.complete(record).await;
                        outcome_of::<T>(transport.send_alert(&alert)).await
                    } else {
                        outcome_of::<T>(transport.send(record)).await
                    };
                    (request, outcome)
                });
            }
            self.advance_cursor();
            if reads.is_empty()
                && let Some(after) = self.scheduler.queues.next_read(outbox.head())
            {
                reads.push(async move { (after, outbox.read_after(after).await) });
            }
            let is_idle = requests.is_empty() && reads.is_empty();
            let is_caught_up = is_idle && self.scheduler.queues.by_key.is_empty();
            if is_caught_up && (T::HAS_SESSION || !self.status.is_failing()) {
                self.succeeded();
            }
            let read_through = self.scheduler.queues.read_through();
            let deadline = self.scheduler.next_deadline(now);
            tokio::select! {
                biased;
                error = &mut failure => return Err(error),
                Some((after, batch)) = reads.next() => {
                    self.scheduler.extend(after, batch.map_err(StoreError)?);
                }
                Some((request, outcome)) = requests.next() => self.complete(&request, outcome?),
                () = outbox.wait_for_events_after(read_through), if reads.is_empty() => {}
                () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
                () = self.stop.cancelled(), if is_idle => return Ok(()),
                Some(frame) = self.frames.next(), if is_idle => {
                    self.deliver_frame(transport, &frame).await?;
                }
            }
        }
    }

    /// Advances the cursor to just before the oldest undelivered event, so that a crash repeats
    /// events and loses none.
    fn advance_cursor(&mut self) {
        let cursor = self.outbox.position();
        self.scheduler.queues.start_after(cursor);
        let mark = self.scheduler.queues.low_water_mark();
        if mark > cursor {
            self.outbox.advance(mark);
        }
    }

    fn complete(&mut self, request: &Request, outcome: Outcome) {
        let now = Instant::now();
        match outcome {
            Outcome::Accepted => {
                self.scheduler.accepted(request);
                self.status.counters.delivered.inc();
                self.succeeded();
            }
            Outcome::Refused(cause) => match self.scheduler.refused(request, now) {
                Refusal::Skipped => self.status.skipped(request.record.id, &cause),
                Refusal::Undecided => self.status.counters.errors.inc(),
                Refusal::Outage => self.status.delivery_failed(&cause),
            },
            Outcome::Failed { cause, retry_after } => {
                self.scheduler.failed(request, now);
                self.failed(&cause, retry_after);
            }
        }
        let done = self.scheduler.queues.done_through(&request.key);
        self.outbox.advance_stream(&request.record.stream, done);
    }

    async fn deliver_frame<T: Transport>(
        &mut self,
        transport: &T,
        frame: &SerializedMessage,
    ) -> Result<()> {
        let now = Instant::now();
        if self.scheduler.is_paused(now) || !self.frame_backoff.is_over(now) {
            self.status.counters.frames_dropped.inc();
            return Ok(());
        }
        let outcome = outcome_of::<T>(transport.send_frame(frame)).await;
        if matches!(outcome, Ok(Outcome::Accepted)) {
            self.status.counters.delivered.inc();
            self.frame_backoff = RetryTimer::default();
            // With events in backoff, the sink is still down.
            if self.scheduler.queues.by_key.is_empty() {
                self.succeeded();
            }
            return Ok(());
        }
        self.status.counters.frames_dropped.inc();
        match outcome? {
            Outcome::Failed { cause, retry_after } => self.failed(&cause, retry_after),
            Outcome::Refused(cause) if !T::HAS_SESSION => self.failed(&cause, None),
            // A broker's refusal is about the size of this frame alone.
            Outcome::Refused(_) | Outcome::Accepted => return Ok(()),
        }
        self.frame_backoff.fail(Instant::now());
        Ok(())
    }

    fn succeeded(&mut self) {
        self.connection_backoff = RetryTimer::default();
        self.status.succeeded();
    }

    fn failed(&mut self, cause: &str, retry_after: Option<Duration>) {
        self.status.delivery_failed(cause);
        if let Some(retry_after) = retry_after {
            self.scheduler.pause(retry_after, Instant::now());
        }
    }
}

/// An MQTT broker disconnects a client when another uses its id, and a cloned machine shares
/// everything that is stored. Every broker takes an id of 23 characters.
pub(super) fn new_client_id() -> String {
    format!("sightd-{:016x}", uuid::Uuid::now_v7().as_u64_pair().1)
}

/// Awaits `send` with a timeout. An error ends a session; without a session it fails only this
/// request.
async fn outcome_of<T: Transport>(send: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    match with_timeout(send).await {
        Err(error) if !T::HAS_SESSION => Ok(Outcome::Failed {
            cause: format!("{error:#}"),
            retry_after: None,
        }),
        outcome => outcome,
    }
}

pub(super) async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = timeout(RESPONSE_TIMEOUT, work).await;
    result.map_err(|_| anyhow!("no answer in {RESPONSE_TIMEOUT:?}"))?
}

//! The loop of one sink: an attempt, a rest, the next attempt.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::{Answer, Link, Protocol, RemoteSettings, mqtt, nats, webhook};
use crate::metrics::SinkCounters;
use crate::publish::{Bus, Filter, Inbox, Kind, Published, Subscription};
use crate::store::{Feed, Store};

/// How long a receiver may take to answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a sink that is told to stop may go on, to catch up.
const GRACE: Duration = Duration::from_secs(3);
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(15);
/// In bytes. Frames get half of it.
const FRAME_QUEUE: usize = 8 << 20;

pub struct Courier {
    settings: RemoteSettings,
    client: String,
    feed: Feed,
    frames: Inbox,
    _subscription: Subscription,
    counters: SinkCounters,
    stop: CancellationToken,
    /// The latest failure and the rest after it, until something is delivered.
    trouble: Option<(String, Duration)>,
}

impl Courier {
    /// From now on, the sink is owed every event that passes `filter`.
    pub fn new(
        name: &str,
        settings: RemoteSettings,
        filter: &Filter,
        (bus, store): (&Bus, &Store),
        counters: SinkCounters,
        stop: CancellationToken,
    ) -> Self {
        let types = (filter.types.clone()).unwrap_or_else(|| Kind::EVENTS.into());
        let only_frames = Filter {
            types: Some(&types & &BTreeSet::from([Kind::Frame])),
            ..filter.clone()
        };
        let (_subscription, frames) = bus.subscribe(only_frames, FRAME_QUEUE, counters.clone());
        let types = types.into_iter().map(Kind::name).collect();
        // Every MQTT broker takes an id of 23 characters.
        let digest = Sha256::digest(format!("{}{name}", store.identity()));
        Self {
            settings,
            client: format!("sightd-{}", webhook::hex(&digest[..8])),
            feed: store.feed(name, types, counters.clone()),
            frames,
            _subscription,
            counters,
            stop,
            trouble: None,
        }
    }

    pub async fn run(mut self) {
        let stop = self.stop.clone();
        let work = async {
            match self.settings.endpoint.protocol {
                Protocol::Mqtt => self.persist::<mqtt::Mqtt>().await,
                Protocol::Nats => self.persist::<nats::Nats>().await,
                Protocol::Webhook => self.persist::<webhook::Webhook>().await,
            }
        };
        let out_of_time = async {
            stop.cancelled().await;
            sleep(GRACE).await;
        };
        tokio::select! {
            () = work => {}
            () = out_of_time => {}
        }
    }

    async fn persist<L: Link>(&mut self) {
        self.counters.up.set(0);
        while let Err(error) = self.attempt::<L>().await {
            let rest = sleep(self.failed(format!("{error:#}")));
            tokio::pin!(rest);
            loop {
                tokio::select! {
                    biased;
                    () = self.stop.cancelled() => return,
                    () = &mut rest => break,
                    _ = self.frames.next() => self.counters.frames_dropped.inc(),
                }
            }
        }
    }

    /// Ends well only when the sink is told to stop, and has caught up.
    async fn attempt<L: Link>(&mut self) -> Result<()> {
        let mut link = timely(L::open(&self.settings, &self.client)).await?;
        loop {
            while self.feed.is_behind() {
                self.deliver(&mut link).await?;
            }
            if L::CONNECTS || self.trouble.is_none() {
                self.succeeded();
            }
            tokio::select! {
                biased;
                error = link.broken() => return Err(error),
                () = self.feed.news() => {}
                () = self.stop.cancelled() => break,
                Some(frame) = self.frames.next() => self.deliver_frame(&mut link, &frame).await?,
            }
        }
        self.feed.leave();
        link.close().await;
        Ok(())
    }

    async fn deliver<L: Link>(&mut self, link: &mut L) -> Result<()> {
        let batch = self.feed.read().await?;
        let (numbers, events): (Vec<_>, Vec<_>) = batch.events.into_iter().unzip();
        for (numbers, events) in numbers.chunks(L::WINDOW).zip(events.chunks(L::WINDOW)) {
            match timely(link.send(events)).await? {
                Answer::Accepted => self.counters.delivered.inc_by(events.len() as u64),
                Answer::Refused(why) => self.refused(events.len() as u64, events[0].id, &why),
            }
            self.feed.advance(numbers[numbers.len() - 1]);
            self.succeeded();
        }
        self.feed.advance(batch.through);
        Ok(())
    }

    async fn deliver_frame(&mut self, link: &mut impl Link, frame: &Published) -> Result<()> {
        let answer = timely(link.send_frame(frame)).await;
        match answer {
            Ok(Answer::Accepted) => self.counters.delivered.inc(),
            _ => self.counters.frames_dropped.inc(),
        }
        answer.map(|_| self.succeeded())
    }

    /// A receiver that refuses everything gets ever fewer lines of the log.
    fn refused(&self, count: u64, event: uuid::Uuid, why: &str) {
        self.counters.refused.inc_by(count);
        let so_far = self.counters.refused.get();
        if so_far < 16 || so_far.is_power_of_two() {
            warn!(%event, so_far, "an event was refused for good, and is skipped: {why}");
        }
    }

    fn succeeded(&mut self) {
        self.counters.up.set(1);
        if self.trouble.take().is_some() {
            info!("delivering to {} again", self.settings.endpoint);
        }
    }

    /// Returns how long to rest. A receiver that stays away for a week is worth one line.
    fn failed(&mut self, why: String) -> Duration {
        self.counters.errors.inc();
        self.counters.up.set(0);
        let (endpoint, before) = (&self.settings.endpoint, self.trouble.take());
        if before.as_ref().is_some_and(|(known, _)| *known == why) {
            debug!("still cannot deliver to {endpoint}: {why}");
        } else {
            warn!("cannot deliver to {endpoint}: {why}; events wait in the store");
        }
        let rest = before.map_or(SHORTEST_REST, |(_, rest)| LONGEST_REST.min(2 * rest));
        self.trouble = Some((why, rest));
        rest.mul_f32(1.0 - fastrand::f32() / 4.0)
    }
}

async fn timely<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    (timeout(PATIENCE, work).await).map_err(|_| anyhow!("no answer in {PATIENCE:?}"))?
}

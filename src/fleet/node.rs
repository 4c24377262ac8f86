//! A node's task: it sends heartbeats, follows the bucket, and makes the writes that are planned.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::bucket::Bucket;
use super::change_log::ChangeLog;
use super::heartbeat::HeartbeatWriter;
use super::member::Member;
use super::records::Write;
use super::{Error, FleetSettings, HEARTBEAT_INTERVAL, LEAVE_TIMEOUT, Overview, SILENT_AFTER};
use crate::sync::lock;

/// A node takes at most this many cameras in a round, which is still faster than decoders start.
const ROUND: (usize, Duration) = (64, Duration::from_millis(250));

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A node that can write but not read would be left a share that it never takes. So it falls silent
/// after this many heartbeats without reading anything.
const MAX_UNREAD_HEARTBEATS: u32 = 20;

/// How a node stands with NATS.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ConnectionState {
    Joining,
    Up,
    Cut(Error),
    Ended(Option<Error>),
}

impl ConnectionState {
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Ended(_))
    }
}

pub(super) struct Node {
    pub settings: FleetSettings,
    pub member: Mutex<Member>,
    pub link: watch::Sender<ConnectionState>,
}

impl Node {
    pub async fn run(self: Arc<Self>, leaving: CancellationToken) {
        let ended = async {
            match leaving.run_until_cancelled(self.connect()).await {
                Some(bucket) => self.take_part(&bucket?, &leaving).await,
                None => Ok(()),
            }
        };
        self.link
            .send_replace(ConnectionState::Ended(ended.await.err()));
    }

    pub async fn link_when(
        &self,
        is_wanted: impl FnMut(&ConnectionState) -> bool,
    ) -> ConnectionState {
        let mut links = self.link.subscribe();
        let link = links.wait_for(is_wanted).await;
        link.expect("the sender lives as long as self").clone()
    }

    pub fn overview(&self) -> Overview {
        let link = self.link.borrow().clone();
        let member = lock(&self.member);
        let trouble = match link {
            ConnectionState::Cut(error) | ConnectionState::Ended(Some(error)) => {
                Some(error.to_string())
            }
            _ => (!member.is_current()).then(|| "the node is catching up with the bucket".into()),
        };
        Overview {
            node: Some(self.settings.node.clone()),
            trouble,
            ..member.overview()
        }
    }

    async fn connect(&self) -> Result<Bucket, Error> {
        loop {
            match Bucket::open(&self.settings).await {
                Ok(bucket) => return Ok(bucket),
                // Later on, the node may have cameras that it should not give up for this.
                Err(error @ Error::Refused(_))
                    if *self.link.borrow() == ConnectionState::Joining =>
                {
                    return Err(error);
                }
                Err(error) => self.set_link(ConnectionState::Cut(error)),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    fn set_link(&self, link: ConnectionState) {
        match (self.link.send_replace(link.clone()), link) {
            (ConnectionState::Up, ConnectionState::Up) => {}
            (_, ConnectionState::Up) => info!(node = self.settings.node, "in the fleet"),
            (ConnectionState::Cut(Error::Refused(_)), ConnectionState::Cut(_))
            | (ConnectionState::Cut(_), ConnectionState::Cut(Error::Unavailable(_))) => {}
            (_, ConnectionState::Cut(error)) => {
                warn!("{error}; this node keeps its cameras, and keeps trying")
            }
            _ => {}
        }
    }

    async fn take_part(&self, bucket: &Bucket, leaving: &CancellationToken) -> Result<(), Error> {
        let mut writer = HeartbeatWriter::new(bucket, &self.settings.node);
        let unread_beats = AtomicU32::new(0);
        tokio::select! {
            error = self.beat(&mut writer, &unread_beats) => return Err(error),
            never = self.follow(bucket, &unread_beats) => match never {},
            () = leaving.cancelled() => {}
        }
        let session = lock(&self.member).heartbeat().session;
        match timeout(LEAVE_TIMEOUT, writer.stop(session)).await {
            Ok(Ok(())) => info!("left the fleet"),
            _ => warn!("NATS was not told that this node stops, so its leases have to expire"),
        }
        Ok(())
    }

    /// It ends only if another process has the name.
    async fn beat(&self, writer: &mut HeartbeatWriter<'_>, unread_beats: &AtomicU32) -> Error {
        loop {
            // The others count these as seconds, so two are never nearer than that.
            let next = Instant::now() + HEARTBEAT_INTERVAL;
            if unread_beats.load(Ordering::Relaxed) < MAX_UNREAD_HEARTBEATS {
                let heartbeat = lock(&self.member).heartbeat();
                match writer.beat(heartbeat).await {
                    Ok(true) => {
                        unread_beats.fetch_add(1, Ordering::Relaxed);
                        self.set_link(ConnectionState::Up);
                    }
                    Ok(false) => {}
                    Err(error @ Error::NameTaken(_)) => return error,
                    Err(error) => {
                        self.set_link(ConnectionState::Cut(error));
                        sleep(RETRY_INTERVAL).await;
                        continue;
                    }
                }
            } else {
                let why = "NATS takes this node's writes, but does not let it watch the bucket";
                self.set_link(ConnectionState::Cut(Error::Unavailable(why.into())));
            }
            sleep_until(next).await;
        }
    }

    async fn follow(&self, bucket: &Bucket, unread_beats: &AtomicU32) -> Infallible {
        let mut change_log = ChangeLog::default();
        loop {
            let Err(error) = self
                .follow_once(bucket, unread_beats, &mut change_log)
                .await;
            debug!("reading the fleet's bucket anew: {error}");
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn follow_once(
        &self,
        bucket: &Bucket,
        unread_beats: &AtomicU32,
        change_log: &mut ChangeLog,
    ) -> Result<Infallible, Error> {
        let mut entries = match bucket.entries().await {
            Ok(entries) => entries,
            Err(error) => return bucket.restore().await.and(Err(error)),
        };
        lock(&self.member).forget();
        unread_beats.store(0, Ordering::Relaxed);
        let read = async {
            while let Some(entry) = entries.try_next().await? {
                unread_beats.store(0, Ordering::Relaxed);
                lock(&self.member).see(entry);
            }
            Err(Error::Unavailable("the watch has ended".into()))
        };
        tokio::select! {
            ended = read => ended,
            error = self.act(bucket, change_log) => Err(error),
        }
    }

    /// It ends only if the copy of the bucket proves to be wrong.
    async fn act(&self, bucket: &Bucket, change_log: &mut ChangeLog) -> Error {
        let (most, rest) = ROUND;
        // A plan that missed the last one's writes would only repeat them.
        let mut awaited = 0;
        let mut refusals = Refusals::default();
        loop {
            sleep(rest).await;
            let writes = {
                let mut member = lock(&self.member);
                if !member.take_turn(awaited) {
                    continue;
                }
                let writes = member.plan(most);
                if writes.is_empty() {
                    change_log.tell(&self.settings.node, &member.overview());
                }
                writes
            };
            let write = async |write: Write| {
                (
                    (write.record.key(), write.revision),
                    bucket.write(write).await,
                )
            };
            let mut refused = Vec::new();
            for (attempt, written) in join_all(writes.into_iter().map(write)).await {
                match written {
                    Ok(Some(revision)) => awaited = awaited.max(revision),
                    Ok(None) => refused.push(attempt),
                    Err(error) => debug!("a lease was not written: {error}"),
                }
            }
            if refusals.is_lasting(refused) {
                return Error::Unavailable("a key has changed without a word".into());
            }
        }
    }
}

/// Since when each write, as its key and its revision, has been refused in every round.
#[derive(Default)]
struct Refusals(HashMap<(String, u64), Instant>);

impl Refusals {
    /// Whether a write is still planned when the one that came before it must long have been seen.
    fn is_lasting(&mut self, refused: Vec<(String, u64)>) -> bool {
        let dated = |write| {
            let since = self.0.get(&write).copied().unwrap_or_else(Instant::now);
            (write, since)
        };
        self.0 = refused.into_iter().map(dated).collect();
        self.0
            .values()
            .any(|since| since.elapsed() > HEARTBEAT_INTERVAL * SILENT_AFTER)
    }
}

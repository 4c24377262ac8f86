//! A node's task: it sends heartbeats, watches the bucket, and makes the planned writes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::bucket::Bucket;
use super::change_log::ChangeLog;
use super::heartbeat::HeartbeatWriter;
use super::member::Member;
use super::records::Write;
use super::roster::Roster;
use super::{Error, FleetSettings, HEARTBEAT_INTERVAL, LEAVE_TIMEOUT, Overview, SILENT_AFTER};
use crate::sync::lock;

/// This limits how fast a node takes cameras, but is still faster than decoders start.
const MAX_WRITES_PER_ROUND: usize = 64;
const ROUND_INTERVAL: Duration = Duration::from_millis(250);

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A node that can write but not read would be given a share that it never takes. So it stops its
/// heartbeats after this many without reading a change.
const MAX_UNREAD_HEARTBEATS: u32 = 20;

/// The state of a node's connection to the fleet.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ConnectionState {
    Joining,
    Up,
    Disconnected(Error),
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
    pub state: watch::Sender<ConnectionState>,
    /// Signals a change, or a possible one, to a key that is neither a heartbeat nor a lease.
    pub other_changes: watch::Sender<()>,
}

impl Node {
    pub async fn run(self: Arc<Self>, leaving: CancellationToken) {
        let ended = async {
            match leaving.run_until_cancelled(self.connect()).await {
                Some(bucket) => self.participate(&bucket?, &leaving).await,
                None => Ok(()),
            }
        };
        self.state
            .send_replace(ConnectionState::Ended(ended.await.err()));
    }

    pub async fn wait_for_state(
        &self,
        is_wanted: impl FnMut(&ConnectionState) -> bool,
    ) -> ConnectionState {
        let mut states = self.state.subscribe();
        let state = states.wait_for(is_wanted).await;
        state.expect("the sender lives as long as self").clone()
    }

    pub fn overview(&self) -> Overview {
        let member = lock(&self.member);
        Overview {
            node: Some(self.settings.node.clone()),
            trouble: self.trouble(&member),
            ..member.overview()
        }
    }

    pub fn roster(&self, since: Timestamp) -> Roster {
        let member = lock(&self.member);
        member.roster(since, self.trouble(&member))
    }

    /// Why the node is out of touch with the bucket.
    fn trouble(&self, member: &Member) -> Option<String> {
        match &*self.state.borrow() {
            ConnectionState::Disconnected(error) | ConnectionState::Ended(Some(error)) => {
                Some(error.to_string())
            }
            _ => (!member.is_current()).then(|| "the node is catching up with the bucket".into()),
        }
    }

    async fn connect(&self) -> Result<Bucket, Error> {
        loop {
            match Bucket::open(&self.settings).await {
                Ok(bucket) => return Ok(bucket),
                // A refusal is fatal only while joining. Later, the node may have cameras that it
                // should keep.
                Err(error @ Error::Refused(_))
                    if *self.state.borrow() == ConnectionState::Joining =>
                {
                    return Err(error);
                }
                Err(error) => self.set_state(ConnectionState::Disconnected(error)),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    fn set_state(&self, state: ConnectionState) {
        match (self.state.send_replace(state.clone()), state) {
            (ConnectionState::Up, ConnectionState::Up) => {}
            (_, ConnectionState::Up) => info!(node = self.settings.node, "in the fleet"),
            (
                ConnectionState::Disconnected(Error::Refused(_)),
                ConnectionState::Disconnected(_),
            )
            | (
                ConnectionState::Disconnected(_),
                ConnectionState::Disconnected(Error::Unavailable(_)),
            ) => {}
            (_, ConnectionState::Disconnected(error)) => {
                warn!("{error}; this node keeps its cameras, and keeps trying")
            }
            _ => {}
        }
    }

    async fn participate(&self, bucket: &Bucket, leaving: &CancellationToken) -> Result<(), Error> {
        let mut writer = HeartbeatWriter::new(bucket, &self.settings.node);
        let unread_heartbeats = AtomicU32::new(0);
        tokio::select! {
            error = self.send_heartbeats(&mut writer, &unread_heartbeats) => return Err(error),
            never = self.watch_bucket(bucket, &unread_heartbeats) => match never {},
            () = leaving.cancelled() => {}
        }
        let session = lock(&self.member).heartbeat().session;
        match timeout(LEAVE_TIMEOUT, writer.stop(session)).await {
            Ok(Ok(())) => info!("left the fleet"),
            _ => warn!("NATS was not told that this node stops, so its leases have to expire"),
        }
        Ok(())
    }

    /// Sends heartbeats. Returns only if another process has the node's name.
    async fn send_heartbeats(
        &self,
        writer: &mut HeartbeatWriter<'_>,
        unread_heartbeats: &AtomicU32,
    ) -> Error {
        loop {
            // Nodes measure time in heartbeats, so two are never closer than the interval.
            let next = Instant::now() + HEARTBEAT_INTERVAL;
            if unread_heartbeats.load(Ordering::Relaxed) < MAX_UNREAD_HEARTBEATS {
                let heartbeat = lock(&self.member).heartbeat();
                match writer.send(heartbeat).await {
                    Ok(true) => {
                        unread_heartbeats.fetch_add(1, Ordering::Relaxed);
                        self.set_state(ConnectionState::Up);
                    }
                    Ok(false) => {}
                    Err(error @ Error::NameTaken(_)) => return error,
                    Err(error) => {
                        self.set_state(ConnectionState::Disconnected(error));
                        sleep(RETRY_INTERVAL).await;
                        continue;
                    }
                }
            } else {
                let why = "NATS takes this node's writes, but does not let it watch the bucket";
                self.set_state(ConnectionState::Disconnected(Error::Unavailable(
                    why.into(),
                )));
            }
            sleep_until(next).await;
        }
    }

    async fn watch_bucket(&self, bucket: &Bucket, unread_heartbeats: &AtomicU32) -> Infallible {
        let mut change_log = ChangeLog::default();
        loop {
            let Err(error) = self
                .watch_once(bucket, unread_heartbeats, &mut change_log)
                .await;
            debug!("reading the fleet's bucket anew: {error}");
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn watch_once(
        &self,
        bucket: &Bucket,
        unread_heartbeats: &AtomicU32,
        change_log: &mut ChangeLog,
    ) -> Result<Infallible, Error> {
        let mut entries = match bucket.entries().await {
            Ok(entries) => entries,
            Err(error) => return bucket.restore().await.and(Err(error)),
        };
        lock(&self.member).reset_view();
        self.other_changes.send_replace(());
        unread_heartbeats.store(0, Ordering::Relaxed);
        let read = async {
            while let Some(entry) = entries.try_next().await? {
                unread_heartbeats.store(0, Ordering::Relaxed);
                if entry.record.is_none() {
                    self.other_changes.send_replace(());
                }
                lock(&self.member).apply(entry);
            }
            Err(Error::Unavailable("the watch has ended".into()))
        };
        tokio::select! {
            ended = read => ended,
            error = self.write_plans(bucket, change_log) => Err(error),
        }
    }

    /// Plans and writes, round after round. Returns only if the mirror proves to be wrong.
    async fn write_plans(&self, bucket: &Bucket, change_log: &mut ChangeLog) -> Error {
        // The next plan waits for this revision, or it would repeat the previous round's writes.
        let mut awaited = 0;
        let mut conflicts = Conflicts::default();
        loop {
            sleep(ROUND_INTERVAL).await;
            let writes = {
                let mut member = lock(&self.member);
                if !member.should_plan(awaited) {
                    continue;
                }
                let writes = member.plan(MAX_WRITES_PER_ROUND);
                if writes.is_empty() {
                    change_log.log_changes(&self.settings.node, &member.overview());
                }
                writes
            };
            let write = async |write: Write| {
                (
                    (write.record.key(), write.revision),
                    bucket.write(write).await,
                )
            };
            let mut conflicting = Vec::new();
            for (attempt, written) in join_all(writes.into_iter().map(write)).await {
                match written {
                    Ok(Some(revision)) => awaited = awaited.max(revision),
                    Ok(None) => conflicting.push(attempt),
                    Err(error) => debug!("a lease was not written: {error}"),
                }
            }
            if conflicts.is_lasting(conflicting) {
                return Error::Unavailable("a key has changed without a word".into());
            }
        }
    }
}

/// Since when each write, identified by its key and revision, has lost its compare-and-set in every
/// round.
#[derive(Default)]
struct Conflicts(HashMap<(String, u64), Instant>);

impl Conflicts {
    /// Records this round's conflicts. Returns whether one has lasted so long that the watch must
    /// have missed the winning write.
    fn is_lasting(&mut self, conflicting: Vec<(String, u64)>) -> bool {
        let dated = |write| {
            let since = self.0.get(&write).copied().unwrap_or_else(Instant::now);
            (write, since)
        };
        self.0 = conflicting.into_iter().map(dated).collect();
        self.0
            .values()
            .any(|since| since.elapsed() > HEARTBEAT_INTERVAL * SILENT_AFTER)
    }
}

//! Writes a node's heartbeats. Each replaces the last by compare-and-set, so that of two processes
//! with one name, only one can go on.

use std::time::Instant;

use uuid::Uuid;

use super::bucket::Bucket;
use super::records::{Heartbeat, KvRecord, Write, node_key};
use super::{Error, HEARTBEAT_INTERVAL, SILENT_AFTER};

pub(super) struct HeartbeatWriter<'a> {
    bucket: &'a Bucket,
    name: &'a str,
    /// The last known revision of the node's key.
    revision: Option<u64>,
    /// Another process's heartbeat under this name: its revision, and when it was first seen.
    other_process: Option<(u64, Instant)>,
}

impl<'a> HeartbeatWriter<'a> {
    pub fn new(bucket: &'a Bucket, name: &'a str) -> Self {
        Self {
            bucket,
            name,
            revision: None,
            other_process: None,
        }
    }

    /// Returns whether the heartbeat was written. It is not while another process may still have
    /// the name.
    pub async fn send(&mut self, heartbeat: Heartbeat) -> Result<bool, Error> {
        // A write conflicts if the previous one's response was lost, or if the node was declared
        // lost.
        for _ in 0..2 {
            if self.revision.is_none() {
                self.revision = self.writable_revision(heartbeat.session).await?;
            }
            let Some(revision) = self.revision else {
                break;
            };
            self.revision = self.write(Some(heartbeat.clone()), revision).await?;
            if self.revision.is_some() {
                self.other_process = None;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes the heartbeat, if it is that of `session`.
    pub async fn stop(&self, session: Uuid) -> Result<(), Error> {
        // A heartbeat in flight may arrive between the read and the write.
        while let (revision, Some(holder)) = self.holder().await?
            && holder == session
            && self.write(None, revision).await?.is_none()
        {}
        Ok(())
    }

    /// The revision to overwrite, unless another process is using the name. A crashed process
    /// leaves its heartbeat behind, and differs from a live one in that the revision stays the
    /// same.
    async fn writable_revision(&mut self, session: Uuid) -> Result<Option<u64>, Error> {
        let holder = self.holder().await;
        if holder.is_err() {
            // Time without NATS does not show that the other process has stopped.
            self.other_process = None;
        }
        let revision = match holder? {
            (revision, Some(other)) if other != session => revision,
            (revision, _) => return Ok(Some(revision)),
        };
        let (first, since) = *self.other_process.get_or_insert((revision, Instant::now()));
        if revision != first {
            return Err(Error::NameTaken(self.name.into()));
        }
        Ok(
            (since.elapsed() + HEARTBEAT_INTERVAL / 2 > HEARTBEAT_INTERVAL * SILENT_AFTER)
                .then_some(revision),
        )
    }

    /// The revision of the node's key, and the session that has the name.
    async fn holder(&self) -> Result<(u64, Option<Uuid>), Error> {
        let key = node_key(self.name);
        Ok(match self.bucket.read(&key).await? {
            (revision, Some(KvRecord::Node(_, Some(heartbeat)))) if !heartbeat.lost => {
                (revision, Some(heartbeat.session))
            }
            (revision, _) => (revision, None),
        })
    }

    async fn write(
        &self,
        heartbeat: Option<Heartbeat>,
        revision: u64,
    ) -> Result<Option<u64>, Error> {
        let record = KvRecord::Node(self.name.into(), heartbeat);
        self.bucket.write(Write { record, revision }).await
    }
}

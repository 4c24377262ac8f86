//! Reads, writes and watches the fleet's key-value bucket.

use std::error::Error as _;

use async_nats::jetstream::kv::{self, UpdateErrorKind};
use async_nats::jetstream::stream::LastRawMessageErrorKind;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};
use jiff::Timestamp;
use tokio::time::timeout;

use super::nats::{Nats, unavailable};
use super::records::{Entry, KvRecord, Write};
use super::{Error, FleetSettings, HEARTBEAT_INTERVAL, SILENT_AFTER};

pub(super) struct Bucket {
    nats: Nats,
    store: kv::Store,
}

impl Bucket {
    /// Connects, and creates the bucket if it is missing.
    pub async fn open(settings: &FleetSettings) -> Result<Self, Error> {
        let nats = Nats::connect(settings).await?;
        let store = nats.find_or_create().await?;
        Ok(Self { nats, store })
    }

    pub async fn find(settings: &FleetSettings) -> Result<Option<Self>, Error> {
        let nats = Nats::connect(settings).await?;
        Ok(nats.find().await?.map(|store| Self { nats, store }))
    }

    /// Creates the bucket again if NATS has lost it.
    pub async fn restore(&self) -> Result<(), Error> {
        self.nats.find_or_create().await?;
        Ok(())
    }

    pub async fn delete(self) -> Result<(), Error> {
        self.nats.delete().await
    }

    /// The bucket's latest revision when it was opened, or 0 if it was empty.
    pub fn revision_when_found(&self) -> u64 {
        let state = &self.store.stream.cached_info().state;
        if state.messages == 0 {
            0
        } else {
            state.last_sequence
        }
    }

    /// Watches the bucket: each key's latest change, and then all that follow. The stream yields an
    /// error as soon as a change may have been missed.
    ///
    /// The client would resume by itself after a reconnect, although the server may have lost
    /// changes or the whole bucket. It is also slow to notice that the watch's server is gone,
    /// which shows here as a gap in the heartbeats.
    pub async fn entries(&self) -> Result<BoxStream<'static, Result<Entry, Error>>, Error> {
        self.nats.require_connection()?;
        let is_same_connection = self.nats.same_connection_check();
        let mut latest = 0;
        let watch = self
            .store
            .watch_all_from_revision(1)
            .await
            .map_err(|error| self.nats.explain(error))?;
        let next = async |mut watch: kv::Watch| {
            let entry = match timeout(HEARTBEAT_INTERVAL * SILENT_AFTER, watch.next()).await {
                Ok(entry) => entry?.map(convert_entry).map_err(unavailable),
                Err(_) => Err(unavailable("its changes have stopped coming")),
            };
            Some((entry, watch))
        };
        let check_continuity = move |entry: Result<Entry, Error>| {
            let entry = entry?;
            let has_risen = entry.revision > latest;
            latest = entry.revision;
            if has_risen && is_same_connection() {
                Ok(entry)
            } else {
                Err(unavailable("its changes broke off"))
            }
        };
        Ok(unfold(watch, next).map(check_continuity).boxed())
    }

    /// The key's current revision and value. It asks the leader, since a replica may be behind.
    pub async fn read(&self, key: &str) -> Result<(u64, Option<KvRecord>), Error> {
        let (revision, value) = self.read_value(key).await?;
        Ok((
            revision,
            KvRecord::parse(key, &value).filter(|_| revision > 0),
        ))
    }

    /// The value of a key that is missing or deleted is empty.
    pub async fn read_value(&self, key: &str) -> Result<(u64, Vec<u8>), Error> {
        self.nats.require_connection()?;
        let subject = format!("{}{key}", self.store.prefix);
        match self
            .store
            .stream
            .get_last_raw_message_by_subject(&subject)
            .await
        {
            Ok(message) => Ok((message.sequence, message.payload.into())),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {
                Ok((0, Vec::new()))
            }
            Err(error) => Err(self.nats.explain(error)),
        }
    }

    /// A compare-and-set. Returns a revision that the bucket has now reached, or `None` if another
    /// write came first.
    pub async fn write(&self, Write { record, revision }: Write) -> Result<Option<u64>, Error> {
        self.nats.require_connection()?;
        let written = match record.value() {
            Some(value) => {
                self.store
                    .update(record.key(), value.into(), revision)
                    .await
            }
            None => {
                let deleted = self
                    .store
                    .delete_expect_revision(record.key(), Some(revision));
                deleted.await.map(|()| revision + 1)
            }
        };
        self.outcome(written)
    }

    /// Like [`Self::write`], for a value of any size.
    pub async fn write_value(
        &self,
        key: &str,
        value: Vec<u8>,
        revision: u64,
    ) -> Result<Option<u64>, Error> {
        const HEADER_BYTES: usize = 256;
        self.nats.require_connection()?;
        let (size, limit) = (value.len() + HEADER_BYTES, self.nats.max_payload());
        if size > limit {
            return Err(Error::Refused(format!(
                "this needs a message of {size} bytes, and NATS takes {limit}; raise its `max_payload`"
            )));
        }
        self.outcome(self.store.update(key, value.into(), revision).await)
    }

    fn outcome(&self, written: Result<u64, kv::UpdateError>) -> Result<Option<u64>, Error> {
        match written {
            Ok(revision) => Ok(Some(revision)),
            Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(None),
            // The client's message for this kind describes a failed read, so its source is used.
            Err(error) if error.kind() == UpdateErrorKind::Other => {
                Err(self.nats.explain(error.source().unwrap_or(&error)))
            }
            Err(error) => Err(self.nats.explain(error)),
        }
    }
}

fn convert_entry(entry: kv::Entry) -> Entry {
    Entry {
        revision: entry.revision,
        written: Timestamp::from_nanosecond(entry.created.unix_timestamp_nanos())
            .unwrap_or_default(),
        record: KvRecord::parse(&entry.key, &entry.value),
    }
}

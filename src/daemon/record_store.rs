//! Where the API's records are kept: in the state folder, and in a fleet also in NATS.
//!
//! In a fleet, a write counts once NATS has it. The state folder has a copy, for a start while NATS is
//! unreachable, and for when NATS has lost its data.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracing::{debug, error, warn};

use crate::fleet::{SharedConfig, SharedContent};
use crate::log_throttle::LogThrottle;
use crate::spec::{Config, RECORDS_FILE, Records, Unreadable, limits};
use crate::{files, store};

pub struct RecordStore {
    folder: PathBuf,
    /// What the file holds.
    saved: Arc<Records>,
    shared: Option<SharedConfig>,
    has_secret: bool,
    /// The revision in NATS that was read last.
    revision: u64,
    failure_log: LogThrottle,
}

impl RecordStore {
    /// Returns the records to start with, too. It writes nothing, since another daemon may have the folder.
    pub async fn open(config: &Config) -> Result<(Self, Arc<Records>)> {
        let folder = store::state_folder(config.server.state_dir.as_deref())?;
        let read = folder.clone();
        let saved = Arc::new(tokio::task::spawn_blocking(move || Records::read(&read)).await??);
        let mut store = Self {
            folder,
            saved: saved.clone(),
            shared: config.fleet.clone().map(SharedConfig::new),
            has_secret: config
                .fleet
                .as_ref()
                .is_some_and(|fleet| fleet.secret.is_some()),
            revision: 0,
            failure_log: LogThrottle::per_minute(),
        };
        let records = match store.read_shared(&saved).await {
            Ok((merged, _)) => {
                for (section, name) in saved.local_ones_replaced_in(&merged) {
                    warn!(
                        "the fleet's {}.{name} replaces the one that was stored on a single server, \
                         with its rules and masks",
                        section.name()
                    );
                }
                Arc::new(merged)
            }
            // Joining the fleet reports it.
            Err(error) => {
                debug!("starting with this node's copy of the API's records: {error:#}");
                saved
            }
        };
        Ok((store, records))
    }

    /// `own` with the changes of other nodes. What NATS lacks of `own` is written there.
    pub async fn sync(&mut self, own: &Records) -> Result<Arc<Records>> {
        let merged = loop {
            let (merged, is_ahead) = self.read_shared(own).await?;
            if !(is_ahead && self.has_secret) || self.write_shared(&merged).await? {
                break Arc::new(merged);
            }
        };
        if merged.changed_since(&self.saved).next().is_some() {
            self.save_copy(&merged).await;
        }
        Ok(merged)
    }

    /// Stores `records` durably. Returns false if another node has written since the last [`Self::sync`].
    pub async fn commit(&mut self, records: &Arc<Records>) -> Result<bool> {
        if self.shared.is_none() {
            return self.save(records).await.map(|()| true);
        }
        let is_written = self.write_shared(records).await?;
        if is_written {
            self.save_copy(records).await;
        }
        Ok(is_written)
    }

    /// Whether the file is out of date, or was deleted.
    pub async fn needs_saving(&self, records: &Records) -> bool {
        let is_missing = async {
            tokio::fs::metadata(self.folder.join(RECORDS_FILE))
                .await
                .is_err()
        };
        records.changed_since(&self.saved).next().is_some()
            || (!records.is_empty() && is_missing.await)
    }

    /// Saves records that are already in force, so a failure is only logged.
    pub async fn save_copy(&mut self, records: &Arc<Records>) {
        if let Err(error) = self.save(records).await
            && self.failure_log.allows()
        {
            error!("{error:#}");
        }
    }

    async fn save(&mut self, records: &Arc<Records>) -> Result<()> {
        let (folder, json) = (self.folder.clone(), checked_json(records)?);
        let write = move || {
            store::create_private_folder(&folder)?;
            files::replace_private(&folder, RECORDS_FILE, &json)
        };
        let written = tokio::task::spawn_blocking(write).await?;
        written.with_context(|| format!("cannot write {RECORDS_FILE} in the state_dir"))?;
        self.saved = records.clone();
        Ok(())
    }

    /// `own` merged with what NATS has, and whether that holds more than NATS does.
    async fn read_shared(&mut self, own: &Records) -> Result<(Records, bool)> {
        let mut merged = own.clone();
        let Some(shared) = &mut self.shared else {
            return Ok((merged, false));
        };
        let (revision, content) = shared.read().await?;
        self.revision = revision;
        let theirs = match content {
            SharedContent::Absent => Ok(Records::default()),
            SharedContent::Open(json) => Records::from_json(&json).map_err(|error| Unreadable {
                reason: format!("cannot read the fleet's cameras and rules in NATS: {error}"),
                masked: own.masked_streams(),
            }),
            SharedContent::Unreadable { reason, masked } => Err(Unreadable { reason, masked }),
        };
        merged.unreadable = theirs.as_ref().err().cloned();
        let is_ahead = theirs.is_ok_and(|theirs| {
            merged.merge(&theirs);
            merged.changed_since(&theirs).next().is_some()
        });
        Ok((merged, is_ahead))
    }

    async fn write_shared(&self, records: &Records) -> Result<bool> {
        let Some(shared) = &self.shared else {
            return Ok(true);
        };
        let (json, masked) = (checked_json(records)?, records.masked_streams());
        Ok(shared.write(self.revision, &json, masked).await?)
    }
}

fn checked_json(records: &Records) -> Result<Vec<u8>> {
    let json = records.to_json();
    ensure!(
        json.len() as u64 <= limits::BYTES,
        "the API's cameras and alerts would be larger than the limit of {}",
        indicatif::BinaryBytes(limits::BYTES)
    );
    Ok(json)
}

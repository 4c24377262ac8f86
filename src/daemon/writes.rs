//! Carries out the API's writes one at a time, and follows those of the fleet's other nodes.
//!
//! A write is prepared like a reload, then stored, then applied, and only then answered.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{debug, error, info, warn};

use super::downloads::Downloads;
use super::record_store::RecordStore;
use super::{Daemon, OnStreamError, PreparedConfig};
use crate::fleet::Fleet;
use crate::http::{WriteRequest, Written};
use crate::spec::{Action, Change, Config, EditError, Edited, Records};

/// How often a failed sync is repeated, and the records' file is looked for.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How often a write starts again because another node's came first.
const MAX_ATTEMPTS: u32 = 32;

pub struct Writes {
    store: RecordStore,
    requests: mpsc::Receiver<WriteRequest>,
    /// The request that is being carried out, and its attempts so far.
    current: Option<(WriteRequest, u32)>,
    /// What the current request has stored, until the daemon has applied it.
    stored: Option<Vec<Change>>,
    fleet_changes: Option<watch::Receiver<()>>,
    is_synced: bool,
    next_retry: Instant,
}

impl Writes {
    pub fn new(
        store: RecordStore,
        requests: mpsc::Receiver<WriteRequest>,
        daemon: &Daemon,
    ) -> Self {
        Self {
            store,
            requests,
            current: None,
            stored: None,
            fleet_changes: daemon.fleet().map(Fleet::shared_config_changes),
            is_synced: daemon.fleet().is_none(),
            next_retry: Instant::now(),
        }
    }

    /// Resolves when there is something for [`Self::prepare`] to do. It is cancel safe.
    pub async fn wait(&mut self, records: &Records) {
        while self.current.is_none() {
            let fleet_change =
                OptionFuture::from(self.fleet_changes.as_mut().map(watch::Receiver::changed));
            tokio::select! {
                Some(request) = self.requests.recv() => self.current = Some((request, 0)),
                Some(Ok(())) = fleet_change => return,
                () = sleep_until(self.next_retry) => {
                    self.next_retry = Instant::now() + RETRY_INTERVAL;
                    if !self.is_synced || self.store.needs_saving(records).await {
                        return;
                    }
                }
            }
        }
    }

    /// The next config to apply, if there is one. Call [`Self::answer`] once it is applied.
    pub async fn prepare(
        &mut self,
        daemon: &Daemon,
        downloads: &mut Downloads,
    ) -> Option<PreparedConfig> {
        let running = &daemon.config.records;
        if self.current.is_none() && self.store.needs_saving(running).await {
            self.store.save_copy(running).await;
        }
        // A write is checked against the fleet's latest records, so that `If-Match` holds across nodes.
        let latest = self.store.sync(running).await;
        self.is_synced = latest.is_ok();
        let refusal = match latest {
            Ok(latest) if latest == *running => {
                latest.unreadable.as_ref().map(|one| one.reason.clone())
            }
            Ok(latest) => match follow(latest, daemon, downloads).await {
                Ok(prepared) => return Some(prepared),
                Err(error) => {
                    error!("cannot apply another node's change: {error:#}");
                    self.is_synced = false;
                    Some(format!("{error:#}"))
                }
            },
            Err(error) => {
                debug!("the API's records are not in step with the fleet's: {error:#}");
                Some(format!("{error:#}"))
            }
        };
        let (request, attempts) = self.current.take()?;
        // Its client has given up, and would not learn of the change.
        if request.reply.is_closed() {
            return None;
        }
        let attempt = match refusal {
            Some(reason) => Err(EditError::Unavailable(reason)),
            None => self.attempt(&request, daemon, downloads).await,
        };
        match attempt {
            Ok(Attempt::Stored(prepared, changes)) => {
                (self.current, self.stored) = (Some((request, attempts)), Some(changes));
                return Some(*prepared);
            }
            Ok(Attempt::Checked(written)) => request.answer(Ok(written)),
            Ok(Attempt::Overtaken) if attempts < MAX_ATTEMPTS => {
                self.current = Some((request, attempts + 1))
            }
            Ok(Attempt::Overtaken) => {
                let reason = "other nodes keep writing first; try again";
                request.answer(Err(EditError::Unavailable(reason.into())));
            }
            Err(error) => request.answer(Err(error)),
        }
        None
    }

    /// Answers the request whose change `config` has just applied.
    pub fn answer(&mut self, config: &Arc<Config>) {
        if let Some(changes) = self.stored.take()
            && let Some((request, _)) = self.current.take()
        {
            let config = config.clone();
            request.answer(Ok(Written { config, changes }));
        }
    }

    async fn attempt(
        &mut self,
        request: &WriteRequest,
        daemon: &Daemon,
        downloads: &mut Downloads,
    ) -> Result<Attempt, EditError> {
        let unavailable = |error: anyhow::Error| EditError::Unavailable(format!("{error:#}"));
        let (running, edit) = (daemon.config.clone(), request.edit.clone());
        let edited = tokio::task::spawn_blocking(move || running.edited(&edit)).await;
        let Edited { config, changes } = edited.map_err(|error| unavailable(error.into()))??;
        let prepared = daemon.prepare_with(
            downloads.hold_back(config.clone()),
            OnStreamError::KeepRunning,
        );
        let prepared = prepared.await.map_err(unavailable)?;
        let problems = prepared.config.problems_of(&changes, &daemon.config);
        if !problems.is_empty() {
            return Err(EditError::Invalid(problems));
        }
        if request.is_dry_run {
            let config = Arc::new(prepared.config);
            return Ok(Attempt::Checked(Written { config, changes }));
        }
        let is_changed = changes
            .iter()
            .any(|change| change.action != Action::Unchanged);
        if is_changed
            && !self
                .store
                .commit(&config.records)
                .await
                .map_err(unavailable)?
        {
            return Ok(Attempt::Overtaken);
        }
        for change in &changes {
            log_change(change, request);
        }
        downloads.set_config(config);
        Ok(Attempt::Stored(Box::new(prepared), changes))
    }
}

enum Attempt {
    Stored(Box<PreparedConfig>, Vec<Change>),
    /// A dry run has passed.
    Checked(Written),
    /// Another node wrote first.
    Overtaken,
}

/// Prepares records that another node has written. They cannot be refused, so a stream that does not
/// work on this node stays down here.
async fn follow(
    records: Arc<Records>,
    daemon: &Daemon,
    downloads: &mut Downloads,
) -> anyhow::Result<PreparedConfig> {
    let files = daemon.config.files().clone();
    let config = tokio::task::spawn_blocking(move || files.with_records(records)).await?;
    let held_back = downloads.hold_back(config.clone());
    let prepared = daemon
        .prepare_with(held_back, OnStreamError::KeepRunning)
        .await?;
    for (section, name) in config.records.changed_since(&daemon.config.records) {
        info!("another node's API changed {}.{name}", section.name());
    }
    downloads.set_config(config);
    Ok(prepared)
}

/// Logs the names of the keys and never their values, which may hold a password.
fn log_change(change: &Change, request: &WriteRequest) {
    let verb = match change.action {
        Action::Created => "created",
        Action::Replaced => "changed",
        Action::Deleted => "deleted",
        Action::Unchanged => return,
    };
    let (table, client) = (
        format!("{}.{}", change.section.name(), change.name),
        request.client,
    );
    let (set, removed) = (change.set.join(", "), change.removed.join(", "));
    if change.removed.iter().any(|key| key.starts_with("masks.")) {
        warn!(%client, set, removed, "the API {verb} {table}, and removed a privacy mask");
    } else {
        info!(%client, set, removed, "the API {verb} {table}");
    }
}

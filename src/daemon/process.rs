//! The daemon as a process: its signals, its limits and its exit.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::OptionFuture;
use rustix::process::{self, Resource, Rlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};

use super::control::ReloadRequests;
use super::downloads::Downloads;
use super::record_store::RecordStore;
use super::writes::Writes;
use super::{Daemon, OnStreamError, PreparedConfig, heap, systemd};
use crate::fleet::Fleet;
use crate::http::ReloadResult;
use crate::spec::{Config, FileConfig, Records, SecretFiles};

/// Longer than an orderly stop can take.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs the config at `path` until a signal or a fault stops it, and reloads it on request.
pub async fn serve(path: &Path) -> Result<()> {
    let mut stop = StopSignals::new()?;
    let mut reloads = ReloadRequests::new(path)?;
    // Without a handler for SIGXFSZ, a write past `ulimit -f` kills the process instead of failing.
    let _too_large = signal(SignalKind::from_raw(process::Signal::XFSZ.as_raw()))?;
    raise_descriptor_limit();
    heap::spawn_trim_thread()?;

    let start = async {
        let (config, records) = load_at_start(path).await?;
        let downloads = Downloads::start(&config).await?;
        anyhow::Ok((
            Daemon::start_with(downloads.hold_back(config), Some(&mut reloads)).await?,
            downloads,
            records,
        ))
    };
    let (mut daemon, mut downloads, records) = tokio::select! {
        started = systemd::extending_timeout(start) => started?,
        () = stop.received() => return Ok(()),
    };
    tokio::spawn(systemd::feed_watchdog(daemon.engine().clone()));
    let mut writes = Writes::new(records, daemon.server.accept_writes(), &daemon);
    announce(&daemon, "ready");

    let ended = loop {
        let change = tokio::select! {
            biased;
            ended = wait_for_stop(&mut stop, &daemon) => break ended,
            change = next_change(&mut reloads, path, &daemon, &mut downloads, &mut writes) => change,
        };
        match change {
            Change::Reload(prepared) => {
                let result = finish_reload(&mut daemon, prepared).await;
                let view = daemon.server.view();
                view.send_modify(|view| view.reload = Some(result.clone()));
                daemon.metrics().reloaded(result.accepted);
                reloads.answer(result);
            }
            Change::Write(Some(prepared)) => {
                daemon.apply(prepared).await;
                writes.answer(&daemon.config);
            }
            Change::Write(None) => {}
            Change::Download(Ok(prepared)) => daemon.apply(prepared).await,
            Change::Download(Err(error)) => {
                error!("the streams that waited for a model stay down: {error:#}")
            }
        }
    };
    systemd::stopping();
    daemon.stop().await;
    ended
}

/// There is no earlier config to fall back on, so an error in a stream takes down that stream alone.
async fn load_at_start(path: &Path) -> Result<(Config, RecordStore)> {
    let path = path.to_owned();
    let load = move || FileConfig::load_leniently(&path, SecretFiles::Read);
    let (files, errors) = tokio::task::spawn_blocking(load).await?;
    if let Some(fatal) = errors.fatal() {
        return Err(fatal.clone().into());
    }
    let (store, records) = RecordStore::open(files.config()).await?;
    let config = tokio::task::spawn_blocking(move || files.with_records(records)).await?;
    config.check_alerts_of_files()?;
    config.check_records_can_be_shared()?;
    Ok((config, store))
}

async fn load(path: &Path, records: Arc<Records>) -> Result<Config> {
    let path = path.to_owned();
    let load =
        move || FileConfig::load(&path, SecretFiles::Read).map(|files| files.with_records(records));
    Ok(tokio::task::spawn_blocking(load).await??)
}

enum Change {
    Reload(Result<PreparedConfig>),
    Download(Result<PreparedConfig>),
    Write(Option<PreparedConfig>),
}

async fn next_change(
    reloads: &mut ReloadRequests,
    path: &Path,
    daemon: &Daemon,
    downloads: &mut Downloads,
    writes: &mut Writes,
) -> Change {
    tokio::select! {
        () = reloads.next() => {
            systemd::reloading();
            Change::Reload(systemd::extending_timeout(prepare_reload(path, daemon, downloads)).await)
        }
        () = writes.wait(&daemon.config.records) => {
            Change::Write(writes.prepare(daemon, downloads).await)
        }
        config = downloads.next_config() => {
            Change::Download(daemon.prepare_with(config, OnStreamError::KeepRunning).await)
        }
    }
}

async fn prepare_reload(
    path: &Path,
    daemon: &Daemon,
    downloads: &mut Downloads,
) -> Result<PreparedConfig> {
    let config = load(path, daemon.config.records.clone()).await?;
    let prepared = daemon.prepare(downloads.hold_back(config.clone())).await?;
    downloads.set_config(config);
    Ok(prepared)
}

async fn finish_reload(daemon: &mut Daemon, prepared: Result<PreparedConfig>) -> ReloadResult {
    match prepared {
        Ok(prepared) => {
            daemon.apply(prepared).await;
            daemon.metrics().config_loaded();
            announce(daemon, "reloaded");
            ReloadResult::new(None)
        }
        Err(error) => {
            let status = format!("the reload was refused, and the old config stays: {error:#}");
            error!("{status}");
            systemd::ready(&status);
            ReloadResult::new(Some(format!("{error:#}")))
        }
    }
}

fn announce(daemon: &Daemon, what: &str) {
    let (streams, sinks) = (
        daemon.config.enabled_streams().count(),
        daemon.config.sinks.len(),
    );
    info!(streams, sinks, "{what}");
    systemd::ready(&format!("{what}; streams: {streams}"));
}

/// Returns when the daemon must stop: `Ok` for a signal, and an error for a fault.
async fn wait_for_stop(stop: &mut StopSignals, daemon: &Daemon) -> Result<()> {
    let name_conflict = OptionFuture::from(daemon.fleet().map(Fleet::wait_for_name_conflict));
    tokio::select! {
        biased;
        fault = daemon.engine().failed() => {
            kill_self_after(KILL_TIMEOUT);
            error!("{fault}; flushing events and exiting, since only a new process can recover");
            Err(anyhow!("{fault}"))
        }
        Some(error) = name_conflict => Err(error.into()),
        () = stop.received() => {
            info!("stopping");
            Ok(())
        }
    }
}

/// A hung GPU can block whatever calls its driver, the driver's own exit handler included.
fn kill_self_after(time: Duration) {
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(time);
        process::kill_process(process::getpid(), process::Signal::KILL)
    });
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn received(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// A camera takes 8 descriptors over TCP and 18 over UDP, and the usual soft limit is 1024.
/// It returns the limit that then holds, if there is one.
pub fn raise_descriptor_limit() -> Option<u64> {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(error) = process::setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        warn!("cannot raise the limit on open files: {error}");
    }
    process::getrlimit(Resource::Nofile).current
}

//! How the daemon is asked to reload: by SIGHUP, or through the control socket.
//!
//! The control socket is a Unix socket in the state folder, which only the daemon's user and root
//! can open, just as only they can send SIGHUP. It speaks HTTP. Besides [`CONFIG_ROUTE`] and
//! [`RELOAD_ROUTE`] it serves the API, with the usual tokens, so that a command on this machine
//! needs neither the port nor trust in the certificate.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_blocking};
use tracing::warn;

use crate::http::ReloadResult;

/// GET gives the absolute path of the config that the daemon runs.
pub const CONFIG_ROUTE: &str = "/config";
/// POST reloads, and gives a [`ReloadResult`] once that has ended.
pub const RELOAD_ROUTE: &str = "/reload";

const SOCKET_FILE: &str = "control.sock";
/// Further requests wait in their connections.
const MAX_QUEUED_RELOADS: usize = 8;
/// How often the socket is created again if it is missing, as after the state folder was deleted.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

type Reply = oneshot::Sender<ReloadResult>;

/// The control socket's path, by way of the open state folder. The folder's own path may be longer
/// than the 108 bytes that a socket's address holds.
pub struct SocketPath(File);

impl SocketPath {
    pub fn in_folder(state_folder: &Path) -> io::Result<Self> {
        File::open(state_folder).map(Self)
    }

    /// Valid for as long as `self` lives.
    pub fn get(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET_FILE}", self.0.as_raw_fd()).into()
    }
}

/// Dropping it closes the socket.
pub(super) struct ReloadRequests {
    config: PathBuf,
    hangup: Signal,
    sender: mpsc::Sender<Reply>,
    queued: mpsc::Receiver<Reply>,
    /// Who waits for the reload that is under way.
    current: Option<Reply>,
    server: JoinSet<()>,
}

impl ReloadRequests {
    /// From now on, SIGHUP no longer ends the process.
    pub fn new(config: &Path) -> io::Result<Self> {
        let (sender, queued) = mpsc::channel(MAX_QUEUED_RELOADS);
        Ok(Self {
            config: std::path::absolute(config)?,
            hangup: signal(SignalKind::hangup())?,
            sender,
            queued,
            current: None,
            server: JoinSet::new(),
        })
    }

    /// Opens the control socket. The daemon must hold the lock on `state_folder`. A reload that is
    /// requested while it is still starting waits, as SIGHUP does.
    pub async fn listen(&mut self, state_folder: PathBuf, api: Router) {
        let config = self.config.clone().into_os_string().into_vec();
        let router = Router::new()
            .route(
                CONFIG_ROUTE,
                get(move || std::future::ready(config.clone())),
            )
            .route(RELOAD_ROUTE, post(reload))
            .with_state(self.sender.clone())
            .fallback_service(api);
        match bind(state_folder.clone()).await {
            Ok(listener) => {
                self.server.spawn(serve(listener, state_folder, router));
            }
            Err(error) => warn!(
                "cannot create {SOCKET_FILE} in {}, so `sightd reload` will not work, and only \
                 SIGHUP reloads: {error}",
                state_folder.display()
            ),
        }
    }

    /// Resolves when a reload is wanted. Cancel safe.
    pub async fn next(&mut self) {
        self.current = tokio::select! {
            _ = self.hangup.recv() => None,
            reply = self.queued.recv() => reply,
        };
    }

    pub fn answer(&mut self, result: ReloadResult) {
        if let Some(reply) = self.current.take() {
            // Sending fails if the command has stopped waiting.
            let _ = reply.send(result);
        }
    }
}

async fn reload(
    State(requests): State<mpsc::Sender<Reply>>,
) -> Result<Json<ReloadResult>, StatusCode> {
    let (reply, result) = oneshot::channel();
    // A request that cannot be sent is dropped, which `result` then reports.
    let _ = requests.send(reply).await;
    let result = result.await.map(Json);
    result.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

async fn serve(mut listener: UnixListener, folder: PathBuf, router: Router) {
    loop {
        listener = tokio::select! {
            _ = axum::serve(listener, router.clone()).into_future() => return,
            listener = bind_when_missing(&folder) => listener,
        };
    }
}

async fn bind_when_missing(folder: &Path) -> UnixListener {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if let Ok(false) = tokio::fs::try_exists(folder.join(SOCKET_FILE)).await
            && let Ok(listener) = bind(folder.to_owned()).await
        {
            return listener;
        }
    }
}

async fn bind(folder: PathBuf) -> io::Result<UnixListener> {
    let bind = move || {
        let socket = SocketPath::in_folder(&folder)?;
        // An earlier process has left its socket. If that cannot be removed, binding says so.
        let _ = fs::remove_file(socket.get());
        let listener = UnixListener::bind(socket.get())?;
        fs::set_permissions(socket.get(), Permissions::from_mode(0o600))?;
        Ok(listener)
    };
    spawn_blocking(bind).await?
}

//! Finds the running daemon, and talks to it through its control socket.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Client, Method, RequestBuilder};

use crate::daemon::control::{CONFIG_ROUTE, RELOAD_ROUTE, SocketPath};
use crate::http::ReloadResult;
use crate::spec;
use crate::store::{self, FileId, SYSTEM_CONFIG, SYSTEM_STATE_FOLDER};

/// How long the daemon may take to say which config it runs.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// The config that `--config` names, or else the system's if there is one.
pub fn chosen_config(option: Option<PathBuf>) -> Option<PathBuf> {
    // A config that this user may not look at is chosen too, so that reading it says so.
    let is_missing = |path: &PathBuf| matches!(path.try_exists(), Ok(false));
    option.or_else(|| Some(SYSTEM_CONFIG.into()).filter(|path| !is_missing(path)))
}

pub struct RunningDaemon {
    pub config: PathBuf,
    pub state_folder: PathBuf,
    client: Client,
    _socket: SocketPath,
}

impl RunningDaemon {
    /// The daemon that runs `config`. Without one, the daemon in this user's default state folder.
    pub async fn find(config: Option<&Path>) -> Result<Option<Self>> {
        let folders = match config.map(spec::stated_state_dir).transpose()? {
            Some(Some(stated)) => vec![stated],
            unstated => {
                let of_system = unstated.map(|_| PathBuf::from(SYSTEM_STATE_FOLDER));
                Vec::from_iter(store::state_folder(None).into_iter().chain(of_system))
            }
        };
        for folder in folders {
            let daemon = match Self::connect(&folder).await {
                // The system's daemon is closed to other users, and runs none of their configs.
                Err(_)
                    if folder == Path::new(SYSTEM_STATE_FOLDER)
                        && config != Some(Path::new(SYSTEM_CONFIG))
                        && !rustix::process::geteuid().is_root() =>
                {
                    None
                }
                daemon => daemon?,
            };
            let runs_config = |daemon: &Self| {
                config.is_none_or(|config| FileId::at(config) == FileId::at(&daemon.config))
            };
            if let Some(daemon) = daemon.filter(runs_config) {
                return Ok(Some(daemon));
            }
        }
        Ok(None)
    }

    async fn connect(folder: &Path) -> Result<Option<Self>> {
        let name = folder.display();
        let opened = SocketPath::in_folder(folder)
            .and_then(|socket| UnixStream::connect(socket.get()).map(|_| socket));
        let socket = match opened {
            Ok(socket) => socket,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
                ErrorKind::PermissionDenied => {
                    bail!("only root and sightd's own user may use the daemon in {name}; try sudo")
                }
                _ => bail!("cannot reach the daemon in {name}: {error}"),
            },
        };
        let mut daemon = Self {
            config: PathBuf::new(),
            state_folder: folder.to_owned(),
            client: Client::builder().unix_socket(socket.get()).build()?,
            _socket: socket,
        };
        let request = daemon.request(Method::GET, CONFIG_ROUTE);
        let answer = async { request.timeout(ANSWER_TIMEOUT).send().await?.bytes().await };
        let config = answer
            .await
            .with_context(|| format!("the daemon in {name} does not answer"))?;
        daemon.config = OsString::from_vec(config.into()).into();
        Ok(Some(daemon))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, format!("http://localhost{path}"))
    }

    /// Waits for as long as the reload takes, which may be minutes if it loads a model.
    pub async fn reload(&self) -> Result<()> {
        let answer = async {
            let response = self.request(Method::POST, RELOAD_ROUTE).send().await?;
            response.error_for_status()?.bytes().await
        };
        let Ok(answer) = answer.await else {
            bail!("the daemon stopped before it had reloaded");
        };
        match serde_json::from_slice::<ReloadResult>(&answer)?.error {
            Some(error) => bail!("the daemon refused the config, and keeps its old one: {error}"),
            None => Ok(()),
        }
    }
}

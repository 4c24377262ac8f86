//! `sightd reload`: has the running daemon reread its config, and says whether it took it.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::control::{RunningDaemon, chosen_config};
use crate::spec::{Config, SecretFiles};
use crate::store::SYSTEM_CONFIG;

#[derive(clap::Args)]
pub struct Args {
    /// The config that the daemon was started with [default: /etc/sightd/sightd.toml]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    super::block_on(reload(chosen_config(args.config)))
}

async fn reload(config: Option<PathBuf>) -> Result<()> {
    if let Some(daemon) = RunningDaemon::find(config.as_deref()).await? {
        daemon.reload().await?;
        let path = daemon.config.display();
        return Ok(writeln!(std::io::stdout(), "The daemon took {path}.")?);
    }
    let Some(config) = config else {
        bail!(
            "no daemon was found, and there is no {SYSTEM_CONFIG}; name the config with --config"
        );
    };
    let path = config.display();
    // The error may be what hides `state_dir`.
    if let Err(error) = Config::load(&config, SecretFiles::Skip) {
        bail!("no daemon was found that runs {path}, which has an error: {error}");
    }
    bail!("no daemon runs {path}, or it is still starting; a change of `state_dir` needs a restart")
}

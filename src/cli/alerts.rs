//! `sightd alerts test`. It talks to the sinks itself, so it works with or without a running daemon.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::alerts;
use crate::secret::redact;
use crate::spec::{Config, SecretFiles};
use crate::store::SYSTEM_CONFIG;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Send a made-up alert with a test picture to each sink in the alert's `to`
    Test {
        /// The alert's name in the config
        name: String,
        /// The config that has the alert and its sinks
        #[arg(
            short,
            long,
            value_name = "FILE",
            default_value = SYSTEM_CONFIG
        )]
        config: PathBuf,
    },
}

pub fn run(args: Args) -> Result<()> {
    let Action::Test { name, config } = args.action;
    super::block_on(test(&name, &config))
}

async fn test(name: &str, path: &Path) -> Result<()> {
    let config = Config::load(path, SecretFiles::Read)?;
    let settings = config.alert(name)?;
    ensure!(
        !settings.to.is_empty(),
        "the alert `{name}` has no sink in its `to`"
    );
    let stream = config.streams_of(settings).next();
    let alert = alerts::example(name, settings, stream.map_or("test", |(name, _)| name));
    let mut failures = 0;
    for sink in &settings.to {
        match config.sinks[sink].send_test(&alert).await {
            Ok(()) => writeln!(std::io::stdout(), "ok      {sink}")?,
            Err(error) => {
                failures += 1;
                let cause = redact(&format!("{error:#}"));
                writeln!(std::io::stderr(), "FAILED  {sink}: {cause}")?;
            }
        }
    }
    ensure!(
        failures == 0,
        "{failures} of the sinks did not take the alert"
    );
    Ok(())
}

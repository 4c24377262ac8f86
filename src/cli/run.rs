//! `sightd run`: the daemon.

use std::path::PathBuf;

use crate::daemon;

#[derive(clap::Args)]
pub struct Args {
    /// The config. The .toml files in a conf.d folder beside it are read too
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    daemon::reexec_without_gslice();
    super::block_on(daemon::serve(&args.config))
}

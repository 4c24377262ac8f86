//! `sightd export`: the streams and alerts that the API has stored, as TOML.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use tracing::warn;

use super::output;
use crate::spec::{self, Passwords, Records};
use crate::store::{self, SYSTEM_CONFIG};

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's config, which says where its state folder is
    #[arg(short, long, value_name = "FILE", default_value = SYSTEM_CONFIG)]
    config: PathBuf,
    /// Write the passwords and the whole URLs too, so that the result can be run
    #[arg(long)]
    with_passwords: bool,
}

pub fn run(args: Args) -> Result<()> {
    let stated = spec::stated_state_dir(&args.config)?;
    let folder = store::state_folder_of(&args.config, stated.as_deref())?;
    let passwords = if args.with_passwords {
        Passwords::Include
    } else {
        Passwords::Hide
    };
    let records = Records::read(&folder)?;
    if records.is_empty() {
        warn!("the API has stored nothing in {}", folder.display());
    }
    let mut out = output::open(None)?;
    out.write_all(records.to_toml(passwords)?.as_bytes())?;
    Ok(out.flush()?)
}

//! `sightd fleet status`. It reads from NATS, so it works on any machine with the config, whichever
//! nodes are up.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Subcommand;
use serde::Serialize;
use tabwriter::TabWriter;

use super::output;
use crate::fleet::{self, Assignment, FleetSettings, NodeState, Overview};
use crate::spec::{Config, SecretFiles};
use crate::store::SYSTEM_CONFIG;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show the nodes, their load, and who has which camera
    Status {
        /// A node's config, which says where NATS is and lists the cameras
        #[arg(
            short,
            long,
            value_name = "FILE",
            default_value = SYSTEM_CONFIG
        )]
        config: PathBuf,
        /// Print JSON instead of tables
        #[arg(long)]
        json: bool,
    },
}

pub fn run(args: Args) -> Result<()> {
    let Action::Status { config, json } = args.action;
    let (settings, config) = load(&config)?;
    let observe = async { Ok(fleet::observe(&settings, &config.cameras()).await?) };
    let (overview, cameras) = super::block_on(observe)?;
    output::report(&Status { overview, cameras }, json)
}

pub(super) fn load(path: &Path) -> Result<(FleetSettings, Config)> {
    let config = Config::load(path, SecretFiles::Read)?;
    let settings = config
        .fleet
        .clone()
        .with_context(|| format!("{} has no [fleet]", path.display()))?;
    Ok((settings, config))
}

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    overview: Overview,
    cameras: Vec<Assignment>,
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

impl Status {
    fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        let Overview {
            nodes,
            listed,
            unowned,
            ..
        } = &self.overview;
        writeln!(
            out,
            "NODE\tSTATE\tCAMERAS\tSHARE\tCAPACITY\tUP\tFRAMES/S\tDROPPED/S\tVERSION"
        )?;
        for node in nodes {
            let state = match node.state {
                NodeState::Up => "up",
                NodeState::Silent => "silent",
                NodeState::Lost => "lost",
            };
            let (capacity, load) = (or_dash(node.capacity), node.load);
            write!(
                out,
                "{}\t{state}\t{}\t{}\t{capacity}\t",
                node.name, node.cameras, node.share
            )?;
            writeln!(
                out,
                "{}\t{}\t{}\t{}",
                load.up,
                load.fps,
                load.dropped_fps,
                node.version.escape_debug()
            )?;
        }
        writeln!(out, "\nCAMERA\tNODE\tLEASE")?;
        for Assignment {
            camera,
            node,
            lease,
        } in &self.cameras
        {
            writeln!(
                out,
                "{camera}\t{}\t{}",
                or_dash(node.as_ref()),
                or_dash(*lease)
            )?;
        }
        let up = self
            .overview
            .names(|node| node.state == NodeState::Up)
            .len();
        writeln!(
            out,
            "\nnodes up: {up} of {}; cameras with an owner: {} of {listed}",
            nodes.len(),
            listed - unowned
        )?;
        let silent = self.overview.names(|node| node.state == NodeState::Silent);
        let silent = silent.iter().map(|name| format!("node {name} is silent"));
        let empty = nodes.is_empty().then(|| "no node is in this fleet".into());
        for warning in silent.chain(empty).chain(self.overview.warnings()) {
            writeln!(out, "warning: {warning}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = TabWriter::new(Vec::new());
        self.write(&mut table).map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(
            &table.into_inner().map_err(|_| fmt::Error)?,
        ))
    }
}

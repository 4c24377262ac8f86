//! `sightd bench`: what this machine can do. docs/performance.md has the methods.

mod events;
mod ops;
mod streams;

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use clap::Subcommand;
use serde::Serialize;

use super::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Subject {
    /// Find how many cameras this machine holds, beside how many it can decode
    Streams(streams::Args),
    /// Time each operator on the pictures of a video
    Ops(ops::Args),
    /// Time the event store, on a temporary one
    Events(events::Args),
}

pub fn run(Args { subject, json }: Args) -> Result<()> {
    match subject {
        Subject::Streams(args) => match args.trial() {
            Some(trial) => print(&args.run_trial(trial)?, true),
            None => print(&args.run()?, json),
        },
        Subject::Ops(args) => print(&args.run()?, json),
        Subject::Events(args) => print(&super::block_on(args.run())?, json),
    }
}

fn print(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    let mut out = output::open(None)?;
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(report)?)?;
    } else {
        write!(out, "{report}")?;
    }
    Ok(out.flush()?)
}

//! `sightd bench`: the benchmarks. docs/benchmarks.md describes their methods.

mod counts;
mod delivery;
mod events;
mod fleet;
mod ops;
mod search;
mod streams;

use anyhow::Result;
use clap::Subcommand;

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
    /// Find how many cameras this machine sustains, and how many it can decode
    Streams(Box<streams::Args>),
    /// Time each operator on the frames of a video
    Ops(ops::Args),
    /// Time the event store, on a temporary one
    Events(events::Args),
    /// Time searches of many tracks, and compare their results with exact ones
    Search(search::Args),
    /// Check that a webhook and NATS get a steady rate of events, each camera's in order
    Delivery(delivery::Args),
    /// Time how a fleet distributes its leases, on a temporary bucket and without cameras
    Fleet(fleet::Args),
}

pub fn run(Args { subject, json }: Args) -> Result<()> {
    match subject {
        Subject::Streams(args) => match args.trial() {
            Some(trial) => output::report(&args.run_trial(trial)?, true),
            None => {
                let report = args.run()?;
                output::report(&report, json)?;
                report.check()
            }
        },
        Subject::Ops(args) => output::report(&args.run()?, json),
        Subject::Events(args) => output::report(&super::block_on(args.run())?, json),
        Subject::Search(args) => output::report(&super::block_on(args.run())?, json),
        Subject::Delivery(args) => {
            let report = super::block_on(args.run())?;
            output::report(&report, json)?;
            report.check()
        }
        Subject::Fleet(args) => output::report(&super::block_on(args.run())?, json),
    }
}

//! `sightd cameras`: finds cameras on the network, and adds many at once.

mod discover;
mod import;

use clap::Subcommand;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Find ONVIF cameras, or ask some by address, and print the URLs of their streams
    Discover(discover::Args),
    /// Add the cameras of a CSV file: all of them, or none if a row has a mistake
    Import(import::Args),
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Discover(args) => super::block_on(discover::run(args)),
        Action::Import(args) => super::block_on(import::run(args)),
    }
}

//! `sightd cameras`: finds cameras on the network, and adds many at once.

mod discover;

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
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Discover(args) => super::block_on(discover::run(args)),
    }
}

//! The command line. Results go to standard output and logs to standard error.

mod completions;
mod logging;
mod op;
pub mod output;
mod track;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run the tracker alone, with MOTChallenge text in and out
    Track(track::Args),
    /// Run one operator on still images
    Op(op::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Track(args) => track::run(args),
            Self::Op(args) => op::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logging.install();
    match cli.command.run() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all it wants, as with `| head`.
        Err(error) if output::reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            if cli.logging.is_json() {
                tracing::error!("{error:#}");
            } else {
                let _ = writeln!(io::stderr(), "error: {error:#}");
            }
            ExitCode::FAILURE
        }
    }
}

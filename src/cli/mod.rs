//! The command line. Results go to standard output and logs to standard error.

mod alerts;
mod analyze;
mod bench;
mod cameras;
mod check;
mod completions;
mod control;
mod exit;
mod export;
mod fleet;
mod log_queue;
mod logging;
mod models;
mod op;
mod output;
mod reload;
mod run;
mod track;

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
    /// Run the daemon. `sightd reload` or SIGHUP reloads its config, and SIGTERM stops it
    Run(run::Args),
    /// Have the running daemon reread its config, and say whether it took it
    Reload(reload::Args),
    /// Check a config, its models, the GPU and the libraries, and say how to fix each problem
    Check(check::Args),
    /// Find ONVIF cameras, or add cameras from a spreadsheet
    Cameras(cameras::Args),
    /// Print the cameras, rules and alerts that the API has stored, as TOML
    Export(export::Args),
    /// Try the alerts of a config
    Alerts(alerts::Args),
    /// Inspect a fleet of servers that share their cameras
    Fleet(fleet::Args),
    /// Run a stream's pipeline over a video file
    Analyze(analyze::Args),
    /// List the built-in models, or download one
    Models(models::Args),
    /// Run the tracker alone, with MOTChallenge text in and out
    Track(track::Args),
    /// Run one operator on image files
    Op(op::Args),
    /// Measure how many cameras this machine sustains, or the speed of one component
    Bench(bench::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Reload(args) => reload::run(args),
            Self::Check(args) => check::run(args),
            Self::Cameras(args) => cameras::run(args),
            Self::Export(args) => export::run(args),
            Self::Alerts(args) => alerts::run(args),
            Self::Fleet(args) => fleet::run(args),
            Self::Analyze(args) => analyze::run(args),
            Self::Models(args) => models::run(args),
            Self::Track(args) => track::run(args),
            Self::Op(args) => op::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Runs `work` to completion. It does not wait for blocking threads that a stuck disk or GPU still
/// holds.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let done = runtime.block_on(work);
    runtime.shutdown_background();
    done
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let is_daemon = matches!(cli.command, Command::Run(_));
    if !is_daemon {
        crate::model::network::show_download_progress();
    }
    if let Err(error) = cli.logging.install(is_daemon) {
        eprintln!("error: cannot start the log's thread: {error}");
        return ExitCode::FAILURE;
    }
    let code = match cli.command.run() {
        Ok(()) => 0,
        // The reader closed the pipe on purpose, as `| head` does.
        Err(error) if output::is_broken_pipe(&error) => 0,
        Err(error) => {
            cli.logging.report(&error, is_daemon);
            1
        }
    };
    exit::with(code)
}

//! Logs, as text or JSON, on standard error.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logs")]
pub struct Args {
    /// What to log: a level (error, warn, info, debug, trace), or a filter such as
    /// "info,sightd::ingest=debug"
    #[arg(long, global = true, env = "SIGHTD_LOG", value_name = "FILTER")]
    #[arg(value_parser = checked_filter)]
    log: Option<String>,
    /// How to write each line of the log
    #[arg(long, global = true, env = "SIGHTD_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// A lone word that is no level would be taken for a module's name, and silence the whole log.
fn checked_filter(filter: &str) -> anyhow::Result<String> {
    for word in filter.split(',').filter(|part| !part.contains('=')) {
        word.parse::<tracing::level_filters::LevelFilter>()?;
    }
    EnvFilter::try_new(filter)?;
    Ok(filter.to_owned())
}

impl Args {
    /// Only the daemon tells of each thing that it loads, so that a command's error stands alone.
    pub fn install(&self, is_daemon: bool) {
        // The NATS client would repeat, at each retry, what sightd says once.
        let usual = if is_daemon {
            "warn,sightd=info,async_nats=off"
        } else {
            "warn,sightd::cli=info,sightd::model=info,async_nats=off"
        };
        let logger = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(self.log.as_deref().unwrap_or(usual)))
            .with_writer(io::stderr)
            // Its report of a failed write would go to the same place, and panic there.
            .log_internal_errors(false);
        match self.log_format {
            Format::Json => logger
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .init(),
            Format::Text => {
                let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                logger.with_ansi(colour).with_target(false).init();
            }
        }
    }

    pub fn is_json(&self) -> bool {
        self.log_format == Format::Json
    }
}

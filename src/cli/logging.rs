//! Logs, as text or JSON, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use gstreamer::glib::{self, LogField, LogLevel, LogWriterOutput};
use tracing_subscriber::EnvFilter;

use super::log_queue;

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

/// Rejects a bare word that is not a level. `EnvFilter` would take it for a module name, and
/// silence the whole log.
fn checked_filter(filter: &str) -> anyhow::Result<String> {
    for word in filter.split(',').filter(|part| !part.contains('=')) {
        word.parse::<tracing::level_filters::LevelFilter>()?;
    }
    EnvFilter::try_new(filter)?;
    Ok(filter.to_owned())
}

impl Args {
    /// Installs the logger. By default only the daemon logs what it loads, so that a command's
    /// error stands out.
    pub fn install(&self, is_daemon: bool) -> io::Result<()> {
        // The NATS client would log, at each retry, what sightd logs once.
        let default_filter = if is_daemon {
            "warn,sightd=info,async_nats=off"
        } else {
            "warn,sightd::cli=info,sightd::model=info,async_nats=off"
        };
        let logger = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(
                self.log.as_deref().unwrap_or(default_filter),
            ))
            .with_writer(move || writer(is_daemon))
            // tracing reports a failed write on standard error too, and would panic there.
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
        if is_daemon {
            log_queue::start()?;
            log_panics();
            log_glib();
        }
        Ok(())
    }

    /// Writes the error that ends the process.
    pub fn report(&self, error: &anyhow::Error, is_daemon: bool) {
        if self.log_format == Format::Json {
            tracing::error!("{error:#}");
        } else {
            let _ = writer(is_daemon).write_all(format!("error: {error:#}\n").as_bytes());
        }
    }
}

/// A command blocks on its reader and loses no line. The daemon must never block.
fn writer(is_daemon: bool) -> Box<dyn Write> {
    if is_daemon {
        Box::new(log_queue::Writer)
    } else {
        Box::new(io::stderr())
    }
}

/// Logs panics. The default hook writes directly to standard error, where it could block forever.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        let backtrace = Backtrace::capture();
        let backtrace =
            (backtrace.status() == BacktraceStatus::Captured).then(|| backtrace.to_string());
        tracing::error!(thread = thread.name(), backtrace, "{panic}");
        // A panic inside a C callback aborts the process next.
        log_queue::flush();
    }));
}

/// Logs GLib's messages. Its default handlers could block GStreamer's streaming threads in the same
/// way.
fn log_glib() {
    glib::log_set_writer_func(log_glib_record);
    glib::set_print_handler(|text| tracing::info!(target: "glib", "{}", text.trim_end()));
    glib::set_printerr_handler(|text| tracing::warn!(target: "glib", "{}", text.trim_end()));
}

fn log_glib_record(level: LogLevel, fields: &[LogField<'_>]) -> LogWriterOutput {
    let field = |key: &str| fields.iter().find(|field| field.key() == key)?.value_str();
    let domain = field("GLIB_DOMAIN");
    let text = field("MESSAGE").unwrap_or_default();
    match level {
        LogLevel::Error => {
            tracing::error!(target: "glib", domain, "{text}");
            // GLib aborts the process next.
            log_queue::flush();
        }
        LogLevel::Critical => tracing::error!(target: "glib", domain, "CRITICAL: {text}"),
        LogLevel::Warning | LogLevel::Message => tracing::warn!(target: "glib", domain, "{text}"),
        LogLevel::Info | LogLevel::Debug => tracing::debug!(target: "glib", domain, "{text}"),
    }
    LogWriterOutput::Handled
}

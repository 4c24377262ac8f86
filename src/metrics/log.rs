//! The counter of dropped log lines.

use std::sync::LazyLock;

use prometheus::IntCounter;

/// A process has one log, so all its registries share this counter.
pub static DROPPED_LOG_LINES: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new(
        "sightd_log_lines_dropped_total",
        "Log lines that were lost, because standard error was not read in time or was closed.",
    )
    .expect("the name is valid")
});

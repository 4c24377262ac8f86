//! The output of commands. They do not use `println!`, which panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use serde::Serialize;

use crate::files;

/// Opens the file that `--out` names, or else standard output. Flush it, or a failed write goes
/// unnoticed.
pub fn open(path: Option<&Path>) -> anyhow::Result<impl Write + Send + use<>> {
    let target: Box<dyn Write + Send> = match path {
        Some(path) => Box::new(
            files::create_restricted(path)
                .with_context(|| format!("cannot write {}", path.display()))?,
        ),
        None => Box::new(io::stdout()),
    };
    Ok(BufWriter::new(target))
}

/// Whether `error` is a write to a pipe that its reader has closed.
pub(super) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = error.root_cause();
    let kind = match cause.downcast_ref::<serde_json::Error>() {
        Some(error) => error.io_error_kind(),
        None => error.downcast_ref::<io::Error>().map(io::Error::kind),
    };
    kind == Some(io::ErrorKind::BrokenPipe)
}

/// Prints a report as text, or as JSON.
pub fn report(report: &(impl Serialize + Display), json: bool) -> anyhow::Result<()> {
    let mut out = open(None)?;
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(report)?)?;
    } else {
        write!(out, "{report}")?;
    }
    Ok(out.flush()?)
}

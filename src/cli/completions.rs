//! `sightd completions`: a shell's completion script.

use std::io::Write;

use clap::CommandFactory;

use super::{Cli, output};

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "sightd", &mut script);
    let mut out = output::open(None)?;
    out.write_all(&script)?;
    Ok(out.flush()?)
}

//! `sightd models`: lists the built-in models, and downloads models ahead of their use.

use std::fmt::{self, Display};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tabwriter::TabWriter;

use super::output;
use crate::model::network::{BUILT_INS, BuiltIn, ModelSource, cache_folder};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Download models into the cache, and print their paths
    Fetch {
        /// Built-in names, or hf://owner/name [default: the default detector]
        #[arg(value_name = "MODEL")]
        models: Vec<String>,
    },
}

#[derive(Serialize)]
struct Listing {
    cache: PathBuf,
    models: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    licence: &'static str,
    bytes: u64,
    cached: bool,
    repository: &'static str,
    summary: &'static str,
}

pub fn run(args: Args) -> Result<()> {
    let Some(Command::Fetch { models }) = args.command else {
        return output::report(&list()?, args.json);
    };
    let mut sources = models
        .iter()
        .map(|name| source(name))
        .collect::<Result<Vec<_>>>()?;
    if sources.is_empty() {
        sources.push(ModelSource::default());
    }
    let mut out = output::open(None)?;
    for source in sources {
        let file = source
            .locate()
            .with_context(|| format!("cannot fetch the model {source}"))?;
        writeln!(out, "{}", file.display())?;
        out.flush()?;
    }
    Ok(())
}

/// A local path is nothing to fetch, so here it does not go before a built-in name.
fn source(name: &str) -> Result<ModelSource> {
    match (
        BuiltIn::named(name),
        ModelSource::parse(Path::new(name), Path::new("")),
    ) {
        (Some(model), _) => Ok(ModelSource::BuiltIn(model)),
        (None, source @ ModelSource::Hub(_)) => Ok(source),
        (None, _) => {
            let names: Vec<_> = BUILT_INS.iter().map(|model| model.name).collect();
            bail!(
                "unknown model {name:?}; expected {}, or hf://owner/name",
                names.join(", ")
            )
        }
    }
}

fn list() -> Result<Listing> {
    let entry = |model: &BuiltIn| {
        Ok(Entry {
            name: model.name,
            licence: model.licence,
            bytes: model.files().map(|file| file.bytes).sum(),
            cached: model.is_cached()?,
            repository: model.file.repo,
            summary: model.summary,
        })
    };
    Ok(Listing {
        cache: cache_folder()?,
        models: BUILT_INS.iter().map(entry).collect::<Result<_>>()?,
    })
}

impl Listing {
    fn table(&self) -> Result<String> {
        let mut table = TabWriter::new(Vec::new());
        writeln!(table, "NAME\tLICENCE\tSIZE\tCACHED\tREPOSITORY\tMODEL")?;
        for model in &self.models {
            let Entry {
                name,
                licence,
                repository,
                summary,
                ..
            } = model;
            let megabytes = (model.bytes as f64 / 1e6).round();
            let cached = if model.cached { "yes" } else { "no" };
            writeln!(
                table,
                "{name}\t{licence}\t{megabytes} MB\t{cached}\t{repository}\t{summary}"
            )?;
        }
        Ok(String::from_utf8(table.into_inner()?)?)
    }
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.table().map_err(|_| fmt::Error)?;
        writeln!(f, "{table}\nThe cache is {}.", self.cache.display())?;
        writeln!(
            f,
            "A model is downloaded at its first use, or by `sightd models fetch NAME`."
        )
    }
}

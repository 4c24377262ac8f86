//! `sightd cameras import`: adds the cameras of a CSV file, all of them or none.
//!
//! `sheet`, `columns` and `rows` read the file. The cameras then go to the running daemon's API
//! (`api`) or, where that cannot take them, into a new config file (`file`).

mod api;
mod columns;
mod file;
mod rows;
mod sheet;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use encoding_rs::Encoding;

use self::rows::{Camera, Problem};
use self::sheet::Sheet;
use crate::cli::control::{RunningDaemon, chosen_config};
use crate::secret::Secret;
use crate::spec::{Config, FileConfig, Records, Right, SecretFiles, limits};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A table with the columns name and url, and any other plain keys of a stream
    #[arg(value_name = "FILE.csv")]
    file: PathBuf,
    /// The daemon's config [default: /etc/sightd/sightd.toml]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check everything, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Give a camera that exists the keys of its row. It keeps its other keys and its rules
    #[arg(long, conflicts_with = "out")]
    replace: bool,
    /// Only write the new cameras as TOML to this new file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The encoding of a file without a byte order mark, such as windows-1252
    #[arg(long, value_name = "NAME", default_value = "utf-8", value_parser = encoding_named)]
    encoding: &'static Encoding,
}

fn encoding_named(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(name.as_bytes()).ok_or("expected a name such as windows-1252 or shift_jis")
}

/// The sightd that the cameras are for.
struct Installation {
    config_path: Option<PathBuf>,
    daemon: Option<RunningDaemon>,
    /// The config files, and what the API has stored.
    config: Config,
}

/// What an import does to its rows.
#[derive(Default)]
struct Plan {
    /// The new cameras, and those that are replaced.
    cameras: Vec<Camera>,
    replaced: usize,
    unchanged: usize,
    problems: Vec<Problem>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut problems = Vec::new();
    let cameras = read(&args, &mut problems)?;
    let target = Installation::find(chosen_config(args.config.clone())).await?;
    let access = target.api_access(&cameras, &args);
    if let (true, Err(reason)) = (args.replace, &access) {
        bail!("--replace needs the API, since no config file is ever rewritten, but {reason}");
    }
    let mut plan = Plan::new(cameras, problems, &target.config, args.replace);
    let outcome = match access {
        Ok((daemon, token)) => {
            let is_dry_run = args.dry_run || !plan.problems.is_empty();
            let problems = api::add(daemon, &token, &plan.cameras, args.replace, is_dry_run);
            plan.problems.extend(problems.await?);
            plan.fail_on_problems(&args.file)?;
            api::remark(&plan.cameras, &target.config)
        }
        Err(reason) => {
            let toml = file::to_toml(&plan.cameras)?;
            plan.problems
                .extend(file::check(&target, &plan.cameras, &toml)?);
            plan.fail_on_problems(&args.file)?;
            if args.dry_run || plan.cameras.is_empty() {
                None
            } else {
                Some(file::save(&target, args.out.as_deref(), &toml, reason).await?)
            }
        }
    };
    let is_installed = args.out.is_none() && target.config_path.is_some();
    let verb = if is_installed {
        "Imported"
    } else {
        "Converted"
    };
    let lines = [Some(plan.summary(verb, args.dry_run)), outcome];
    let mut out: Box<dyn Write> = match &args.out {
        Some(path) if path == file::STANDARD_OUTPUT => Box::new(io::stderr()),
        _ => Box::new(io::stdout()),
    };
    for line in lines.into_iter().flatten() {
        writeln!(out, "{line}")?;
    }
    Ok(())
}

fn read(args: &Args, problems: &mut Vec<Problem>) -> Result<Vec<Camera>> {
    let bytes = text::read_argument_bytes(&args.file, limits::BYTES)?;
    let sheet = Sheet::read(&bytes, args.encoding)
        .with_context(|| format!("cannot import {}", args.file.display()))?;
    if !sheet.ignored.is_empty() {
        let headings = sheet.ignored.join(", ");
        writeln!(
            io::stderr(),
            "These columns are no keys of a stream, and are ignored: {headings}"
        )?;
    }
    let path = std::path::absolute(&args.file)?;
    Ok(rows::cameras(
        &sheet,
        path.parent().unwrap_or(&path),
        problems,
    ))
}

impl Installation {
    async fn find(config_path: Option<PathBuf>) -> Result<Self> {
        let daemon = RunningDaemon::find(config_path.as_deref()).await?;
        let config_path = config_path.or(daemon.as_ref().map(|daemon| daemon.config.clone()));
        let mut config = Config::default();
        if let Some(path) = &config_path {
            let (files, _) = FileConfig::load_leniently(path, SecretFiles::Skip);
            let records = match &daemon {
                Some(daemon) => Records::read(&daemon.state_folder)?,
                None if files.may_have_records() => files.stored_records()?,
                None => Records::default(),
            };
            config = files.with_records(records.into());
        }
        Ok(Self {
            config_path,
            daemon,
            config,
        })
    }

    /// The daemon and its admin token, or why the cameras go into a file.
    fn api_access(
        &self,
        cameras: &[Camera],
        args: &Args,
    ) -> Result<(&RunningDaemon, Secret), &'static str> {
        if args.out.is_some() {
            return Err("--out is given");
        }
        let daemon = self.daemon.as_ref().ok_or("no daemon is running")?;
        let (files, _) = FileConfig::load_leniently(&daemon.config, SecretFiles::Read);
        let mut tokens = files.config().access.tokens.iter();
        let admin = tokens.find(|(right, _)| *right == Right::Write);
        let (_, token) = admin.ok_or("the config has no admin token that could be read")?;
        if cameras.iter().any(|camera| camera.keys.names_local_files()) {
            return Err(
                "some rows name a file or a variable of this machine, which the API does not take",
            );
        }
        Ok((daemon, token.clone()))
    }
}

impl Plan {
    fn new(cameras: Vec<Camera>, problems: Vec<Problem>, existing: &Config, replace: bool) -> Self {
        let users = existing.camera_addresses();
        let mut plan = Self {
            problems,
            ..Self::default()
        };
        for camera in cameras {
            let differing = existing.differing_keys(&camera.name, &camera.keys);
            let mut problems = Vec::new();
            match &differing {
                Some(keys) if keys.is_empty() => {
                    plan.unchanged += 1;
                    continue;
                }
                Some(keys) if !replace => {
                    let text = format!(
                        "duplicate: the camera `{}` exists, and differs in `{}`; choose another name, \
                         or change that camera with --replace or in its config file",
                        camera.name,
                        keys.join("`, `")
                    );
                    problems.push(Problem::new(camera.row, "name", text));
                }
                Some(_) if existing.would_lose_password(&camera.name, &camera.keys) => {
                    let text = "the stored one is not sent to a new URL; give it in the row";
                    problems.push(Problem::new(camera.row, "password", text));
                }
                _ => {}
            }
            for (key, address) in camera.addresses() {
                let names = users
                    .get(&address)
                    .filter(|names| !names.contains(camera.name.as_str()));
                if let Some(other) = names.and_then(|names| names.first()) {
                    let text = format!("duplicate: the camera `{other}` has the same address");
                    problems.push(Problem::new(camera.row, key, text));
                }
            }
            if problems.is_empty() {
                plan.replaced += usize::from(differing.is_some());
                plan.cameras.push(camera);
            }
            plan.problems.append(&mut problems);
        }
        plan
    }

    fn fail_on_problems(&mut self, file: &Path) -> Result<()> {
        if self.problems.is_empty() {
            return Ok(());
        }
        self.problems.sort();
        let mut out = io::BufWriter::new(io::stderr().lock());
        for Problem { row, text } in &self.problems {
            writeln!(out, "row {row}: {text}")?;
        }
        out.flush()?;
        let bad_rows = self.problems.chunk_by(|a, b| a.row == b.row).count();
        bail!(
            "{} has mistakes in {}, so nothing was imported",
            file.display(),
            counted(bad_rows, "row")
        )
    }

    fn summary(&self, verb: &str, is_dry_run: bool) -> String {
        let new = counted(self.cameras.len() - self.replaced, "camera");
        let mut text = if is_dry_run {
            format!("No mistakes. This dry run changed nothing; an import would add {new}")
        } else {
            format!("{verb} {new}")
        };
        if self.replaced > 0 {
            let verb = if is_dry_run { "replace" } else { "replaced" };
            text += &format!(" and {verb} {}", self.replaced);
        }
        if self.unchanged > 0 {
            text += &format!(", with {} more already there", self.unchanged);
        }
        text + "."
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

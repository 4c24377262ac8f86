//! Adds cameras as a new file of the config's `conf.d`. No existing file is ever changed.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Installation;
use super::rows::{Camera, Problem};
use crate::files;
use crate::spec::{self, FileConfig};

pub const STANDARD_OUTPUT: &str = "-";

pub fn to_toml(cameras: &[Camera]) -> Result<String> {
    let streams = BTreeMap::from_iter(cameras.iter().map(|camera| (&camera.name, &camera.keys)));
    let tables = toml::to_string(&BTreeMap::from([("streams", streams)]))?;
    Ok(format!(
        "# Written by `sightd cameras import`, which does not change it again.\n\n{tables}"
    ))
}

/// The mistakes that the config would have with `toml` as one more file.
pub fn check(target: &Installation, cameras: &[Camera], toml: &str) -> Result<Vec<Problem>> {
    let by_name: HashMap<_, _> = cameras.iter().map(|one| (one.name.as_str(), one)).collect();
    let errors = FileConfig::errors_with(target.config_path.as_deref(), toml);
    let problem = |error: &spec::Error| match error.table() {
        Some(("streams", name)) if by_name.contains_key(name) => {
            Ok(by_name[name].problem(&error.field().join("."), error.problem()))
        }
        _ => bail!("nothing was imported, since the config would not load: {error}"),
    };
    errors.iter().map(problem).collect()
}

/// Writes `toml`, has a running daemon take it, and says what became of it. `reason` is why the API
/// was not used.
pub async fn save(
    target: &Installation,
    out: Option<&Path>,
    toml: &str,
    reason: &str,
) -> Result<String> {
    let next_step =
        "To run them, put that in the conf.d folder beside the config, and run `sightd reload`.";
    let config = match (out, &target.config_path) {
        (Some(out), _) if out == STANDARD_OUTPUT => {
            io::stdout().write_all(toml.as_bytes())?;
            return Ok(format!("They are on standard output. {next_step}"));
        }
        (Some(out), _) => {
            create(out, toml, None).with_context(|| format!("cannot create {}", out.display()))?;
            return Ok(format!("They are in {}. {next_step}", out.display()));
        }
        (None, None) => {
            let path = create_numbered(Path::new("."), toml, None)?;
            return Ok(format!(
                "They are only in {}, since no config was found; to use one, pass --config FILE. {next_step}",
                path.display()
            ));
        }
        (None, Some(config)) => config,
    };
    let (folder, owner) = (config.with_file_name("conf.d"), config.metadata()?);
    let name = folder.display();
    if !folder.exists() {
        files::create_restricted_folder(&folder)
            .with_context(|| format!("cannot create {name}"))?;
        give_to(&folder, &owner);
    }
    let path = create_numbered(&folder, toml, Some(&owner))?;
    let mut text = format!(
        "They are in the new file {}, since {reason}.",
        path.display()
    );
    match &target.daemon {
        Some(daemon) => {
            if let Err(error) = daemon.reload().await {
                fs::remove_file(&path)
                    .with_context(|| format!("{error}; remove {}", path.display()))?;
                // So that the daemon stops reporting a refusal of a file that is gone.
                let _ = daemon.reload().await;
                return Err(error.context("nothing was imported"));
            }
            text += " The daemon has reloaded its config.";
        }
        None => text += " They start with the daemon.",
    }
    if target.config.fleet.is_some() {
        text += " Copy that file to the fleet's other nodes, and reload them.";
    }
    Ok(text)
}

fn create_numbered(folder: &Path, toml: &str, owner: Option<&fs::Metadata>) -> Result<PathBuf> {
    let mut path = folder.join("imported.toml");
    for number in 2.. {
        match create(&path, toml, owner) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path = folder.join(format!("imported-{number}.toml"));
            }
            created => {
                created.with_context(|| format!("cannot create {}", path.display()))?;
                break;
            }
        }
    }
    Ok(path)
}

/// The file appears whole or not at all. One that exists is an error, unless it has this very text.
fn create(path: &Path, toml: &str, owner: Option<&fs::Metadata>) -> io::Result<()> {
    if path.is_file() && fs::read(path).is_ok_and(|bytes| bytes == toml.as_bytes()) {
        return Ok(());
    }
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(toml.as_bytes())?;
    if let Some(owner) = owner {
        give_to(file.path(), owner);
    }
    // It may hold passwords, and the daemon may read it through its group.
    file.as_file()
        .set_permissions(Permissions::from_mode(files::FILE_MODE))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    Ok(())
}

/// Under sudo, a new file would be root's alone. So it gets the owner and the group of the main config
/// file, unless those are root's too, which leaves it the group of its folder.
fn give_to(path: &Path, config: &fs::Metadata) {
    let unless_root = |id| Some(id).filter(|&id| id != 0);
    // Only root may give a file away, and another user's file is that user's already.
    let _ = chown(path, unless_root(config.uid()), unless_root(config.gid()));
}

//! Finds a model's ONNX file: at a path, in a folder, or on the Hugging Face Hub.

use std::fmt;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hf_hub::api::sync::ApiBuilder;
use hf_hub::{Cache, Repo, RepoType};

use super::hugging_face::CONFIG_FILES;

const SCHEME: &str = "hf://";
/// Where exporters put the model in a folder that may hold other precisions too.
const USUAL_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelSource {
    Path(PathBuf),
    /// What follows `hf://`: `owner/name[@revision][/file.onnx]`.
    Hub(String),
}

impl ModelSource {
    /// A relative path starts at `base`.
    pub fn parse(text: &Path, base: &Path) -> Self {
        match text.to_str().and_then(|text| text.strip_prefix(SCHEME)) {
            Some(name) => Self::Hub(name.trim_end_matches('/').to_owned()),
            None => Self::Path(base.join(text)),
        }
    }

    /// The ONNX file, downloaded first if it is on the Hub and not in the cache.
    pub(super) fn locate(&self) -> Result<PathBuf> {
        match self {
            Self::Path(folder) if folder.is_dir() => {
                let names = ["", "onnx/"].into_iter().flat_map(|part| {
                    let entries = folder.join(part).read_dir().into_iter().flatten().flatten();
                    entries.map(move |entry| format!("{part}{}", entry.file_name().display()))
                });
                Ok(folder.join(choose(&names.collect::<Vec<_>>())?))
            }
            Self::Path(file) => Ok(file.clone()),
            Self::Hub(name) => fetch(name),
        }
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Hub(name) => write!(f, "{SCHEME}{name}"),
        }
    }
}

fn choose(names: &[String]) -> Result<&str> {
    let mut models: Vec<&str> = names.iter().map(String::as_str).collect();
    models.retain(|name| name.ends_with(".onnx"));
    models.sort_unstable();
    match (
        USUAL_FILES.iter().find(|usual| models.contains(usual)),
        &models[..],
    ) {
        (Some(model), _) | (None, [model]) => Ok(model),
        (None, []) => bail!(
            "it holds no ONNX file; deploy/export-detector.py makes one from a Hugging Face model"
        ),
        (None, _) => bail!(
            "it holds several ONNX files, so name one: {}",
            models.join(", ")
        ),
    }
}

/// Splits a name on the Hub into the repository and, if it names one, the file.
fn split(name: &str) -> Result<(Repo, Option<&str>)> {
    let is_plain = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        part.chars().all(is_allowed) && !part.split('@').any(|word| matches!(word, "" | "." | ".."))
    };
    let parts: Vec<&str> = name.splitn(3, '/').collect();
    ensure!(
        parts.len() >= 2 && name.split('/').all(is_plain),
        "a model on the Hub is written {SCHEME}owner/name, or {SCHEME}owner/name@revision/file.onnx"
    );
    let (model, revision) = parts[1].split_once('@').unwrap_or((parts[1], "main"));
    let repo = Repo::with_revision(
        format!("{}/{model}", parts[0]),
        RepoType::Model,
        revision.into(),
    );
    Ok((repo, parts.get(2).copied()))
}

fn fetch(name: &str) -> Result<PathBuf> {
    let (repo, file) = split(name)?;
    let cache = std::env::var_os("HF_HUB_CACHE")
        .map_or_else(Cache::from_env, |path| Cache::new(path.into()));
    // The model is downloaded last, so one in the cache is complete and needs no network.
    let cached = cache.repo(repo.clone());
    let wanted = file.as_ref().map_or(&USUAL_FILES[..], std::slice::from_ref);
    let is_complete = CONFIG_FILES.iter().all(|file| cached.get(file).is_some());
    let in_cache = wanted.iter().find_map(|file| cached.get(file));
    if let Some(path) = in_cache.clone().filter(|_| is_complete) {
        return Ok(path);
    }

    let token = std::env::var("HF_TOKEN").ok().or_else(|| cache.token());
    let hub = ApiBuilder::from_env()
        .with_cache_dir(cache.path().clone())
        .with_token(token)
        .with_progress(std::io::stderr().is_terminal())
        .with_retries(3)
        .build()?
        .repo(repo);
    let listing = match (hub.info(), in_cache) {
        (Ok(listing), _) => listing,
        (Err(_), Some(path)) => return Ok(path),
        (Err(error), None) => bail!("the download failed: {error}"),
    };
    let names: Vec<String> = listing
        .siblings
        .into_iter()
        .map(|file| file.rfilename)
        .collect();
    let model = file.map_or_else(|| choose(&names), Ok)?;
    split(&format!("owner/name/{model}")).context("the Hub lists an odd file name")?;
    let get = |file: &str| {
        if cached.get(file).is_none() {
            tracing::info!(model = name, file, "downloading");
        }
        (hub.get(file)).map_err(|error| anyhow::anyhow!("the download of {file} failed: {error}"))
    };
    let weights = [format!("{model}_data"), format!("{model}.data")];
    for companion in CONFIG_FILES
        .into_iter()
        .chain(weights.iter().map(String::as_str))
    {
        if names.iter().any(|name| name == companion) {
            get(companion)?;
        }
    }
    get(model)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_on_the_hub_may_have_a_revision_and_a_file() {
        let (repo, file) = split("owner/name@v1.0/onnx/model_fp16.onnx").unwrap();
        assert_eq!(
            (repo.url().as_str(), repo.revision()),
            ("owner/name", "v1.0")
        );
        assert_eq!(file, Some("onnx/model_fp16.onnx"));
        for odd in [
            "name",
            "owner/",
            "owner/name/../x.onnx",
            "owner/name@..",
            "owner/name?x",
        ] {
            assert!(split(odd).is_err(), "{odd}");
        }
    }

    #[test]
    fn a_folder_gives_its_usual_or_its_only_model() {
        let chosen = |names: &[&str]| {
            let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
            choose(&names).map_or_else(|error| error.to_string(), String::from)
        };
        assert_eq!(
            chosen(&["onnx/model_q4.onnx", "onnx/model.onnx"]),
            "onnx/model.onnx"
        );
        assert_eq!(chosen(&["README.md", "best.onnx"]), "best.onnx");
        assert!(chosen(&["b.onnx", "a.onnx"]).ends_with("name one: a.onnx, b.onnx"));
    }
}

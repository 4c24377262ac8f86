//! Downloads a model from the Hugging Face Hub, into the cache that its Python library uses.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::api::tokio::{ApiBuilder, ApiError, ApiRepo};
use hf_hub::{Cache, Repo, RepoType};

use super::hugging_face::CONFIG_FILES;
use super::source::{SCHEME, USUAL_FILES, choose};

/// How long the Hub may take to list a model's files.
const PATIENCE: Duration = Duration::from_secs(30);

/// The ONNX file of `owner/name[@revision][/file.onnx]`. It blocks, so no async task may call it.
pub fn fetch(name: &str) -> Result<PathBuf> {
    let (repo, file) = split(name)?;
    let cache = std::env::var_os("HF_HUB_CACHE")
        .map_or_else(Cache::from_env, |path| Cache::new(path.into()));
    let cached = cache.repo(repo.clone());
    let wanted = file.as_ref().map_or(&USUAL_FILES[..], std::slice::from_ref);
    let in_cache = wanted.iter().find_map(|file| cached.get(file));
    // The model is downloaded last, so one in the cache with its config needs no network.
    let is_complete = CONFIG_FILES.iter().all(|file| cached.get(file).is_some());
    if let Some(path) = in_cache.clone().filter(|_| is_complete) {
        return Ok(path);
    }

    let token = std::env::var("HF_TOKEN")
        .ok()
        .filter(|token| !token.is_empty());
    let hub = ApiBuilder::from_env()
        .with_cache_dir(cache.path().clone())
        .with_token(token.or_else(|| cache.token()))
        .with_progress(std::io::stderr().is_terminal())
        .build()?
        .repo(repo);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let names = match (runtime.block_on(list(&hub)), in_cache) {
        (Ok(names), _) => names,
        (Err(_), Some(path)) => return Ok(path),
        (Err(error), None) => return Err(error.context("the download failed")),
    };
    let model = file.map_or_else(|| choose(&names), Ok)?;
    ensure!(
        is_plain(model),
        "the Hub lists a file with the odd name {model:?}"
    );
    let get = |file: &str| {
        if cached.get(file).is_none() {
            tracing::info!(model = name, file, "downloading");
        }
        let path = runtime.block_on(hub.get(file)).map_err(cause);
        path.with_context(|| format!("the download of {file} failed"))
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

async fn list(hub: &ApiRepo) -> Result<Vec<String>> {
    let listing = tokio::time::timeout(PATIENCE, hub.info()).await;
    let listing = listing.context("the Hub does not answer")?.map_err(cause)?;
    Ok(listing
        .siblings
        .into_iter()
        .map(|file| file.rfilename)
        .collect())
}

/// hf-hub's errors repeat their causes, and the Hub answers 401 for a model that does not exist.
fn cause(error: ApiError) -> anyhow::Error {
    match error {
        ApiError::RequestError(error) => {
            match error.status().filter(reqwest::StatusCode::is_client_error) {
                Some(status) => anyhow!(
                    "the Hub answers {status}; check the name, and set HF_TOKEN for a private model"
                ),
                None => error.into(),
            }
        }
        other => anyhow!("{other}"),
    }
}

/// Whether a name is safe as a part of an address and of a path.
fn is_plain(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.@/".contains(c))
        && !name
            .split(['/', '@'])
            .any(|word| matches!(word, "" | "." | ".."))
}

/// Splits a name into the repository and, if it names one, the file.
fn split(name: &str) -> Result<(Repo, Option<&str>)> {
    let parts: Vec<&str> = name.splitn(3, '/').collect();
    ensure!(
        parts.len() >= 2 && is_plain(name),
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
}

//! Downloads a model from the Hugging Face Hub, into the cache that its Python library uses.

mod cache;
mod client;
mod settings;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use self::cache::{CommitFiles, RepoCache};
pub use self::client::show_download_progress;
use self::client::{Client, Listing};
use self::settings::HubSettings;
use super::hugging_face::CONFIG_FILES;
use super::source::{DEFAULT_FILES, SCHEME, choose, file_names};

/// `owner/name[@revision][/file]`, taken apart.
#[derive(Debug, PartialEq)]
struct ModelReference<'a> {
    repo: String,
    revision: &'a str,
    file: Option<&'a str>,
}

impl<'a> ModelReference<'a> {
    fn parse(name: &'a str) -> Result<Self> {
        let parts: Vec<&str> = name.splitn(3, '/').collect();
        ensure!(
            parts.len() >= 2 && is_safe_name(name),
            "a model on the Hub is written {SCHEME}owner/name, or {SCHEME}owner/name@revision/file.onnx"
        );
        let (model, revision) = parts[1].split_once('@').unwrap_or((parts[1], "main"));
        Ok(Self {
            repo: format!("{}/{model}", parts[0]),
            revision,
            file: parts.get(2).copied(),
        })
    }

    fn is_at_commit(&self) -> bool {
        self.revision.len() == 40 && is_hex(self.revision)
    }

    fn cached_model(&self, snapshot: &CommitFiles) -> Option<PathBuf> {
        if let Some(file) = self.file {
            return snapshot.get(file);
        }
        let names = file_names(snapshot.folder());
        let model = choose(&names).ok()?;
        // The one file in the cache may be another precision of a default file that is not cached.
        let is_default = DEFAULT_FILES.contains(&model)
            || DEFAULT_FILES.iter().all(|file| snapshot.is_absent(file));
        snapshot.get(model).filter(|_| is_default)
    }
}

/// The ONNX file of `owner/name[@revision][/file.onnx]`. It blocks, so no async task may call it.
pub fn fetch(name: &str) -> Result<PathBuf> {
    let reference = ModelReference::parse(name)?;
    let settings = HubSettings::from_env()?;
    let cache = RepoCache::new(&settings.cache, &reference.repo);
    let snapshot = if reference.is_at_commit() {
        Some(cache.snapshot(reference.revision))
    } else {
        cache.snapshot_of_ref(reference.revision)
    };
    let mut cached = None;
    if let Some(snapshot) = snapshot
        && let Some(model) = reference.cached_model(&snapshot)
    {
        // Another program may have fetched the model without its config files.
        let is_known = |file: &&str| snapshot.get(file).is_some() || snapshot.is_absent(file);
        if reference.is_at_commit() || CONFIG_FILES.iter().all(is_known) {
            return Ok(model);
        }
        cached = Some(model);
    }
    if settings.is_offline {
        return cached.context("it is not in the cache, and HF_HUB_OFFLINE is set");
    }

    let client = Client::new(settings, &reference.repo)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let model = runtime.block_on(async {
        match client.list(reference.revision).await {
            Ok(listing) => download(&client, &cache, &reference, &listing).await,
            Err(error) => cached.ok_or_else(|| error.context("the download failed")),
        }
    });
    // Dropping the runtime would wait for a name lookup that has timed out.
    runtime.shutdown_background();
    model
}

async fn download(
    client: &Client,
    cache: &RepoCache,
    reference: &ModelReference<'_>,
    listing: &Listing,
) -> Result<PathBuf> {
    let Listing { commit, files } = listing;
    let model = reference.file.map_or_else(|| choose(files), Ok)?;
    let snapshot = cache.snapshot(commit);
    let weights = [format!("{model}_data"), format!("{model}.data")];
    let is_companion = |file: &&str| {
        CONFIG_FILES.contains(file) || weights.iter().any(|prefix| file.starts_with(prefix))
    };
    let companions = files.iter().map(String::as_str).filter(is_companion);
    // The model comes last, so that one in the cache has all that it needs.
    for file in companions.chain([model]) {
        ensure!(
            is_safe_name(file),
            "the Hub lists a file with the odd name {file:?}"
        );
        if snapshot.get(file).is_none() {
            tracing::info!(model = reference.repo, file, "downloading");
            download_file(client, cache, commit, file)
                .await
                .with_context(|| format!("the download of {file} failed"))?;
        }
    }

    let mut looked_for = CONFIG_FILES.to_vec();
    if reference.file.is_none() {
        looked_for.extend(DEFAULT_FILES);
    }
    looked_for.retain(|file| !files.iter().any(|listed| listed == file));
    let branch = (!reference.is_at_commit()).then_some(reference.revision);
    // A read-only cache that has the files still serves.
    if let Err(error) = snapshot.record(branch, &looked_for) {
        tracing::warn!("cannot write to the Hub's cache, so the next start asks again: {error}");
    }
    Ok(snapshot.folder().join(model))
}

async fn download_file(client: &Client, cache: &RepoCache, commit: &str, file: &str) -> Result<()> {
    let remote = client.describe(commit, file).await?;
    let blob = cache.lock_blob(&remote.blob_name, client.download_timeout().duration())?;
    if !blob.exists() {
        let mut partial = blob.create()?;
        client.download(&remote, &mut partial).await?;
        blob.finish(partial)?;
    }
    cache.snapshot(commit).link(file, &remote.blob_name)
}

/// Whether a name is safe as a part of an address and of a path.
fn is_safe_name(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.@/".contains(c))
        && !name
            .split(['/', '@'])
            .any(|word| matches!(word, "" | "." | ".."))
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_on_the_hub_may_have_a_revision_and_a_file() {
        assert_eq!(
            ModelReference::parse("owner/name@v1.0/onnx/model_fp16.onnx").unwrap(),
            ModelReference {
                repo: "owner/name".into(),
                revision: "v1.0",
                file: Some("onnx/model_fp16.onnx"),
            }
        );
        for odd in [
            "name",
            "owner/",
            "owner/name/../x.onnx",
            "owner/name@..",
            "owner/name?x",
        ] {
            assert!(ModelReference::parse(odd).is_err(), "{odd}");
        }
    }
}

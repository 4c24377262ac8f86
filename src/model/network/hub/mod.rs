//! Downloads a model from the Hugging Face Hub, into the cache that its Python library uses.

mod cache;
mod client;
mod service;
mod settings;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use self::cache::{CommitFiles, RepoCache, is_hex};
use self::client::{Client, Listing, RemoteFile};
pub use self::client::{hex, show_download_progress};
use self::settings::HubSettings;
use super::folder::{CONFIG_FILES, DEFAULT_FILES, choose, file_names};

pub const SCHEME: &str = "hf://";
const OFFLINE: &str = "it is not in the cache, and HF_HUB_OFFLINE is set";

/// A file whose content is known in advance.
pub struct PinnedFile {
    pub repo: &'static str,
    pub commit: &'static str,
    pub name: &'static str,
    pub bytes: u64,
    pub sha256: &'static str,
}

impl PinnedFile {
    pub fn cached(&self) -> Result<Option<PathBuf>> {
        let cache = RepoCache::new(&cache_folder()?, self.repo);
        Ok(cache.snapshot(self.commit).get(self.name))
    }

    /// The file, downloaded first if it is not in the cache. It blocks, so no async task may call it.
    pub fn fetch(&self) -> Result<PathBuf> {
        if let Some(path) = self.cached()? {
            ensure!(
                path.metadata()?.len() == self.bytes,
                "the cached file {} is damaged; delete it",
                path.canonicalize()?.display()
            );
            return Ok(path);
        }
        let settings = HubSettings::from_env()?;
        ensure!(!settings.is_offline, OFFLINE);
        let cache = RepoCache::new(&settings.cache, self.repo);
        let client = Client::new(settings, self.repo)?;
        let remote = client.pinned(self)?;
        let megabytes = self.bytes / 1_000_000;
        tracing::info!(
            model = self.repo,
            file = self.name,
            megabytes,
            "downloading"
        );
        run(
            &client,
            download_file(&client, &cache, self.commit, &remote),
        )
        .with_context(|| format!("the download from {SCHEME}{} failed", self.repo))?;
        Ok(cache.snapshot(self.commit).folder().join(self.name))
    }
}

pub fn cache_folder() -> Result<PathBuf> {
    Ok(HubSettings::from_env()?.cache)
}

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

    fn snapshot(&self, cache: &RepoCache) -> Option<CommitFiles> {
        if self.is_at_commit() {
            Some(cache.snapshot(self.revision))
        } else {
            cache.snapshot_of_ref(self.revision)
        }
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
    let mut cached = None;
    if let Some(snapshot) = reference.snapshot(&cache)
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
        return cached.context(OFFLINE);
    }

    let client = Client::new(settings, &reference.repo)?;
    run(&client, async {
        match client.list(reference.revision).await {
            Ok(listing) => download(&client, &cache, &reference, &listing).await,
            Err(error) => cached.ok_or_else(|| error.context("the download failed")),
        }
    })
}

/// Whether the ONNX file of `owner/name[@revision][/file.onnx]` is in the cache.
pub fn is_cached(name: &str) -> Result<bool> {
    let reference = ModelReference::parse(name)?;
    let snapshot = reference.snapshot(&RepoCache::new(&cache_folder()?, &reference.repo));
    Ok(snapshot.is_some_and(|snapshot| reference.cached_model(&snapshot).is_some()))
}

/// Runs a download on this thread, as the user who owns the cache.
fn run<T>(client: &Client, download: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let _identity = client.service().map(service::ServiceCache::act_as_owner);
    let result = runtime.block_on(download);
    // Dropping the runtime would wait for a name lookup that has timed out.
    runtime.shutdown_background();
    result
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
            let transfer = async {
                let remote = client.describe(commit, file).await?;
                download_file(client, cache, commit, &remote).await
            };
            transfer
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

async fn download_file(
    client: &Client,
    cache: &RepoCache,
    commit: &str,
    remote: &RemoteFile,
) -> Result<()> {
    let blob = cache.lock_blob(&remote.blob_name, client.download_timeout().duration())?;
    if !blob.exists() {
        let mut partial = blob.create()?;
        client.download(remote, &mut partial).await?;
        blob.finish(partial)?;
    }
    cache.snapshot(commit).link(&remote.name, &remote.blob_name)
}

/// Whether a name is safe as a part of an address and of a path.
fn is_safe_name(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.@/".contains(c))
        && !name
            .split(['/', '@'])
            .any(|word| matches!(word, "" | "." | ".."))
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

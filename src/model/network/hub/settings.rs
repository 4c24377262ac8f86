//! The `HF_*` variables, with the meanings that the `huggingface_hub` library gives them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use url::Url;

use super::service::ServiceCache;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;

pub struct HubSettings {
    pub endpoint: Url,
    pub cache: PathBuf,
    /// Set if `cache` is that of the installed service.
    pub service: Option<ServiceCache>,
    pub token: Option<String>,
    pub is_offline: bool,
    /// For a model's list of files, and for a file's headers.
    pub metadata_timeout: Timeout,
    /// For each part of a file.
    pub download_timeout: Timeout,
}

impl HubSettings {
    pub fn from_env() -> Result<Self> {
        let home = path("HF_HOME").or_else(|| Some(dirs::cache_dir()?.join("huggingface")));
        let in_home = |name| Some(home.as_ref()?.join(name));
        let stored_token = || {
            let file = path("HF_TOKEN_PATH").or_else(|| in_home("token"))?;
            non_blank(&std::fs::read_to_string(file).ok()?)
        };
        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        let offline = text("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        let named_cache = path("HF_HUB_CACHE").or_else(|| Some(path("HF_HOME")?.join("hub")));
        let service = ServiceCache::find().filter(|_| named_cache.is_none());
        Ok(Self {
            endpoint: Url::parse(&endpoint).context("HF_ENDPOINT is not a URL")?,
            cache: named_cache
                .or_else(|| service.as_ref().map(ServiceCache::folder))
                .or_else(|| in_home("hub"))
                .context("there is no home folder for the Hub's cache; set HF_HOME")?,
            service,
            token: text("HF_TOKEN").or_else(stored_token),
            is_offline: ["1", "on", "yes", "true"].contains(&offline.as_str()),
            metadata_timeout: Timeout::from_env("HF_HUB_ETAG_TIMEOUT")?,
            download_timeout: Timeout::from_env("HF_HUB_DOWNLOAD_TIMEOUT")?,
        })
    }
}

/// How long a server may send nothing, and the variable that sets it.
#[derive(Clone, Copy)]
pub struct Timeout {
    variable: &'static str,
    seconds: u32,
}

impl Timeout {
    fn from_env(variable: &'static str) -> Result<Self> {
        let seconds = text(variable)
            .map_or(Ok(DEFAULT_TIMEOUT_SECONDS), |value| value.parse())
            .with_context(|| format!("{variable} is not a whole number of seconds"))?;
        Ok(Self { variable, seconds })
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    pub async fn limit<T>(self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let Self { variable, seconds } = self;
        let result = tokio::time::timeout(self.duration(), step)
            .await
            .ok()
            .with_context(|| {
                format!("timed out: the server sent nothing for {seconds} s ({variable})")
            })?;
        // The address that the Hub redirects to holds a signature.
        Ok(result.map_err(reqwest::Error::without_url)?)
    }
}

fn path(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable)?;
    (!value.is_empty()).then(|| value.into())
}

fn text(variable: &str) -> Option<String> {
    non_blank(&std::env::var(variable).ok()?)
}

fn non_blank(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| text.to_owned())
}

//! Requests to the Hub.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::header::LOCATION;
use reqwest::{Method, Response, redirect};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::PinnedFile;
use super::cache::is_hex;
use super::service::ServiceCache;
use super::settings::{HubSettings, Timeout};

const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: usize = 16 << 20;
const SHA256_DIGITS: usize = 64;

static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

/// Turns on a progress bar where standard error is a terminal. Drawing it can block, so the daemon
/// leaves it off.
pub fn show_download_progress() {
    SHOWS_PROGRESS.store(true, Ordering::Relaxed);
}

pub struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

pub struct RemoteFile {
    pub name: String,
    url: Url,
    /// Known for a file in large-file storage.
    sha256: Option<String>,
    /// Known for a pinned file.
    bytes: Option<u64>,
    pub blob_name: String,
}

pub struct Client {
    http: reqwest::Client,
    settings: HubSettings,
    repo: String,
}

impl Client {
    pub fn new(settings: HubSettings, repo: &str) -> Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("sightd/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .build()?;
        Ok(Self {
            http,
            settings,
            repo: repo.to_owned(),
        })
    }

    pub fn download_timeout(&self) -> Timeout {
        self.settings.download_timeout
    }

    pub fn service(&self) -> Option<&ServiceCache> {
        self.settings.service.as_ref()
    }

    pub async fn list(&self, revision: &str) -> Result<Listing> {
        #[derive(Deserialize)]
        struct ModelInfo {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }

        let url = self.url(&format!("api/models/{}/revision/{revision}", self.repo))?;
        let timeout = self.settings.metadata_timeout;
        let mut response = self.send(Method::GET, url, timeout).await?;
        let mut body = Vec::new();
        while let Some(chunk) = timeout.limit(response.chunk()).await? {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= MAX_LISTING_BYTES,
                "the list of files is too long"
            );
        }
        let info: ModelInfo =
            serde_json::from_slice(&body).context("the answer is not a list of a model's files")?;
        ensure!(is_hex(&info.sha), "the Hub names no valid commit");
        let files = info.siblings.into_iter().map(|file| file.rfilename);
        Ok(Listing {
            commit: info.sha,
            files: files.collect(),
        })
    }

    /// Asks with HEAD, as `huggingface_hub` does: some mirrors send no `ETag` with a GET.
    pub async fn describe(&self, commit: &str, file: &str) -> Result<RemoteFile> {
        let url = self.file_url(commit, file)?;
        let timeout = self.settings.metadata_timeout;
        let response = self.send(Method::HEAD, url.clone(), timeout).await?;
        let hash = |header| {
            let value = response.headers().get(header)?.to_str().ok()?;
            let value = value.trim_start_matches("W/").trim_matches('"');
            (is_hex(value) && value.len() <= SHA256_DIGITS).then(|| value.to_lowercase())
        };
        let linked = hash("x-linked-etag");
        let blob_name = linked.clone().or_else(|| hash("etag"));
        Ok(RemoteFile {
            name: file.to_owned(),
            url,
            sha256: linked.filter(|hash| hash.len() == SHA256_DIGITS),
            bytes: None,
            blob_name: blob_name.unwrap_or_else(|| hex(&Sha256::digest([commit, file].join("/")))),
        })
    }

    /// Describes a pinned file without a request to the Hub.
    pub fn pinned(&self, file: &PinnedFile) -> Result<RemoteFile> {
        Ok(RemoteFile {
            name: file.name.to_owned(),
            url: self.file_url(file.commit, file.name)?,
            sha256: Some(file.sha256.to_owned()),
            bytes: Some(file.bytes),
            blob_name: file.sha256.to_owned(),
        })
    }

    pub async fn download(&self, file: &RemoteFile, target: &mut impl Write) -> Result<()> {
        let timeout = self.settings.download_timeout;
        let mut response = self.send(Method::GET, file.url.clone(), timeout).await?;
        let announced = response.content_length();
        let progress = progress_bar(&file.name, announced)?;
        let mut digest = Sha256::new();
        let mut received = 0;
        while let Some(chunk) = timeout.limit(response.chunk()).await? {
            received += chunk.len() as u64;
            if let Some(expected) = file.bytes {
                ensure!(
                    announced.unwrap_or(received) <= expected,
                    "it is larger than the expected {expected} bytes"
                );
            }
            target.write_all(&chunk)?;
            if file.sha256.is_some() {
                digest.update(&chunk);
            }
            progress.set_position(received);
        }
        if let Some(expected) = &file.sha256 {
            ensure!(
                hex(&digest.finalize()) == *expected,
                "its SHA-256 is not the expected one"
            );
        }
        Ok(())
    }

    fn file_url(&self, commit: &str, file: &str) -> Result<Url> {
        self.url(&format!("{}/resolve/{commit}/{file}", self.repo))
    }

    fn url(&self, path: &str) -> Result<Url> {
        let endpoint = self.settings.endpoint.as_str().trim_end_matches('/');
        Ok(Url::parse(&format!("{endpoint}/{path}"))?)
    }

    /// Follows redirects itself, so that the token goes to the Hub's own scheme, host and port
    /// alone. A HEAD stops at a redirect that leaves the Hub, since that has the file's hash.
    async fn send(&self, method: Method, mut url: Url, timeout: Timeout) -> Result<Response> {
        let hub = self.settings.endpoint.origin();
        for _ in 0..=MAX_REDIRECTS {
            let is_hub = url.origin() == hub;
            let mut request = self.http.request(method.clone(), url.clone());
            if is_hub && let Some(token) = &self.settings.token {
                request = request.bearer_auth(token);
            }
            let host = url.host_str().unwrap_or_default();
            let response = timeout
                .limit(request.send())
                .await
                .with_context(|| format!("no answer from {host}"))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            // The Hub answers 401 for a model that does not exist.
            if is_hub && matches!(status.as_u16(), 401 | 403 | 404) {
                bail!(
                    "{host} answers {status}: it does not have the model, or it needs an HF_TOKEN"
                );
            }
            let location = response.headers().get(LOCATION);
            let Some(location) = location.filter(|_| status.is_redirection()) else {
                bail!("{host} answers {status}");
            };
            url = url.join(location.to_str()?)?;
            if method == Method::HEAD && url.origin() != hub {
                return Ok(response);
            }
        }
        bail!("there are more than {MAX_REDIRECTS} redirects")
    }
}

fn progress_bar(name: &str, length: Option<u64>) -> Result<ProgressBar> {
    let Some(length) = length.filter(|_| SHOWS_PROGRESS.load(Ordering::Relaxed)) else {
        return Ok(ProgressBar::hidden());
    };
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}  {eta} left")?;
    Ok(ProgressBar::new(length)
        .with_style(style)
        .with_message(name.to_owned())
        .with_finish(ProgressFinish::AndClear))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

//! `/metrics`, in bounded memory. The text has megabytes on a large server, and `metrics_listen`
//! serves it to anyone.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::stream;

use super::{ApiError, ApiState};
use crate::metrics::Metrics;
use crate::sync::lock;

const MAX_RENDERINGS: usize = 4;
const CHUNK_BYTES: usize = 32 << 10;

/// The text of one scrape, shared by the requests that waited for it.
struct Rendering {
    started: Instant,
    len: usize,
    content: Mutex<Content>,
}

struct Content {
    /// `None` once it has been evicted.
    text: Option<Vec<u8>>,
    read_at: Instant,
}

impl Rendering {
    /// Copies one chunk, so that the buffer of a stalled connection does not keep the whole text
    /// alive.
    fn chunk(&self, offset: usize) -> io::Result<Vec<u8>> {
        let mut content = lock(&self.content);
        content.read_at = Instant::now();
        let evicted = || io::Error::other("the client read /metrics too slowly");
        let text = content.text.as_ref().ok_or_else(evicted)?;
        Ok(text[offset..self.len.min(offset + CHUNK_BYTES)].to_vec())
    }
}

/// The renderings that are being sent. The newest is last.
#[derive(Default)]
pub struct Renderings(Vec<Weak<Rendering>>);

impl Renderings {
    /// A rendering that started after `arrived`. To make room for a new one, it evicts the one that
    /// has gone unread for longest, whose responses then end early.
    fn since(&mut self, arrived: Instant, metrics: &Metrics) -> prometheus::Result<Arc<Rendering>> {
        let mut live: Vec<_> = self.0.iter().filter_map(Weak::upgrade).collect();
        if let Some(newest) = live.last().filter(|newest| newest.started >= arrived) {
            return Ok(newest.clone());
        }
        if live.len() >= MAX_RENDERINGS {
            live.sort_by_cached_key(|rendering| lock(&rendering.content).read_at);
            lock(&live.remove(0).content).text = None;
        }
        let started = Instant::now();
        let text = metrics.render()?.into_bytes();
        let rendering = Arc::new(Rendering {
            started,
            len: text.len(),
            content: Mutex::new(Content {
                text: Some(text),
                read_at: Instant::now(),
            }),
        });
        self.0 = live
            .iter()
            .chain([&rendering])
            .map(Arc::downgrade)
            .collect();
        Ok(rendering)
    }
}

pub async fn metrics(State(api): ApiState) -> Result<impl IntoResponse, ApiError> {
    let arrived = Instant::now();
    // The lock moves to the blocking task, so that a client that hangs up does not release it early.
    let mut renderings = api.renderings.clone().lock_owned().await;
    // Rendering thousands of series and reading /proc would hold up the streams' tasks.
    let render = move || renderings.since(arrived, &api.deps.metrics);
    let rendering = tokio::task::spawn_blocking(render)
        .await
        .map_err(ApiError::internal)?
        .map_err(ApiError::internal)?;
    let headers = [
        (header::CONTENT_TYPE, prometheus::TEXT_FORMAT.to_owned()),
        (header::CONTENT_LENGTH, rendering.len.to_string()),
    ];
    let offsets = (0..rendering.len).step_by(CHUNK_BYTES);
    let chunks = offsets.map(move |offset| rendering.chunk(offset));
    Ok((headers, Body::from_stream(stream::iter(chunks))))
}

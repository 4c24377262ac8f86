//! How a stream is doing, as `/api/v1/streams` tells it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use serde::Serialize;

use crate::publish::message::{Outage, Picture};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub name: String,
    /// A file's path, or a camera's host without the credentials and the path.
    pub source: String,
    pub priority: u32,
    /// `up`, `down`, or the phase that a connection has reached.
    pub state: &'static str,
    /// When it last came up or went down, or else when it was started.
    pub since: Timestamp,
    /// Why it is not up, once an attempt has failed.
    #[serde(flatten)]
    pub outage: Option<Outage>,
    #[serde(flatten)]
    pub picture: Option<Picture>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoder: Option<&'static str>,
    /// Frames analysed a second, over the last few seconds.
    pub fps: f32,
    pub frames: u64,
    pub dropped: u64,
    pub objects: usize,
}

/// Written by the stream's task alone.
#[derive(Clone, Default)]
pub struct SharedStatus(Arc<Mutex<Status>>);

impl SharedStatus {
    pub fn get(&self) -> Status {
        self.lock().clone()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Status> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! Serves those who look at a camera that may be idle.
//!
//! An idle camera has no next frame for seconds. So a snapshot of its latest keyframe is kept, and
//! without one the camera's task has a keyframe decoded.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::EncodedSnapshot;
use crate::analysis::SnapshotRequest;
use crate::message;
use crate::sync::lock;

/// Snapshots of other sizes, past this many, are made again for each request.
const MAX_KEPT: usize = 2;

/// Clones serve the same camera.
#[derive(Clone, Default)]
pub struct Viewers(Arc<Shared>);

#[derive(Default)]
struct Shared {
    keyframe: Mutex<Option<IdleKeyframe>>,
    wants_awake: AtomicBool,
    has_asked: Notify,
}

struct IdleKeyframe {
    message: message::Frame,
    snapshots: Vec<(SnapshotRequest, Arc<EncodedSnapshot>)>,
}

impl Viewers {
    /// A snapshot of an idle camera's latest keyframe, if one has been made.
    pub fn kept(&self, request: SnapshotRequest) -> Option<Arc<EncodedSnapshot>> {
        let keyframe = lock(&self.0.keyframe);
        let mut snapshots = keyframe.as_ref()?.snapshots.iter();
        let (_, snapshot) = snapshots.find(|(kept, _)| *kept == request)?;
        Some(snapshot.clone())
    }

    /// Keeps `snapshot` if it is of an idle camera's latest keyframe.
    pub fn keep(&self, request: SnapshotRequest, snapshot: &Arc<EncodedSnapshot>) {
        if let Some(keyframe) = &mut *lock(&self.0.keyframe)
            && keyframe.message.origin.frame == snapshot.frame.origin.frame
            && keyframe.snapshots.len() < MAX_KEPT
        {
            keyframe.snapshots.push((request, snapshot.clone()));
        }
    }

    /// Tells the camera's task that a snapshot has been requested. With `wake`, the camera is awake
    /// for the next few seconds.
    pub fn ask(&self, wake: bool) {
        self.0.wants_awake.fetch_or(wake, Ordering::Relaxed);
        self.0.has_asked.notify_one();
    }

    /// Resolves after [`Self::ask`], with whether the camera is to be awake. Cancel-safe.
    pub(super) async fn asked(&self) -> bool {
        self.0.has_asked.notified().await;
        self.0.wants_awake.swap(false, Ordering::Relaxed)
    }

    /// The message of the latest frame, if that is a keyframe of an idle camera.
    pub(super) fn idle_keyframe(&self) -> Option<message::Frame> {
        let keyframe = lock(&self.0.keyframe);
        keyframe.as_ref().map(|keyframe| keyframe.message.clone())
    }

    pub(super) fn set_idle_keyframe(&self, message: Option<&message::Frame>) {
        *lock(&self.0.keyframe) = message.map(|message| IdleKeyframe {
            message: message.clone(),
            snapshots: Vec::new(),
        });
    }
}

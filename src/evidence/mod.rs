//! Snapshots and clips of events.

mod background;
mod clips;
mod decodable;
mod event_offsets;
mod expected;
mod file_follower;
mod files;
mod links;
mod main_stream;
mod mp4;
mod privacy;
mod recorder;
mod reencode;
mod store;
mod track_header;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use clips::ClipSettings;
pub use file_follower::{FileFollower, FilePosition};
pub use links::{LinkSigner, TEST_PICTURE_PATH, test_picture};
pub use main_stream::{Moment, is_usable, newest_frame, render};
pub use recorder::ClipRecorder;
pub use store::EvidenceStore;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Medium {
    Snapshot,
    /// The part of the snapshot around an alert's object.
    Crop,
    Clip,
}

impl Medium {
    pub const ALL: [Self; 3] = [Self::Snapshot, Self::Crop, Self::Clip];

    pub const PICTURES: [Self; 2] = [Self::Snapshot, Self::Crop];

    /// The last part of its path in the API.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot.jpg",
            Self::Crop => "crop.jpg",
            Self::Clip => "clip.mp4",
        }
    }

    pub fn api_path(self, event: Uuid) -> String {
        format!("/api/v1/events/{event}/{}", self.file_name())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Crop => "crop",
            Self::Clip => "clip",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Snapshot => "jpg",
            Self::Crop => "crop.jpg",
            Self::Clip => "mp4",
        }
    }

    fn path(self, folder: &Path, event: Uuid) -> PathBuf {
        folder.join(format!("{event}.{}", self.extension()))
    }

    /// The reverse of [`Self::path`].
    fn of_path(path: &Path) -> Option<(Self, Uuid)> {
        let (event, extension) = path.file_name()?.to_str()?.split_once('.')?;
        let is_it = |medium: &Self| medium.extension() == extension;
        Some((Self::ALL.into_iter().find(is_it)?, event.parse().ok()?))
    }
}

//! Snapshots and clips of events.

mod background;
mod clips;
mod files;
mod mp4;
mod privacy;
mod recorder;
mod reencode;
mod store;
mod track_header;

use std::path::{Path, PathBuf};

use uuid::Uuid;

pub use clips::ClipSettings;
pub use recorder::ClipRecorder;
pub use store::EvidenceStore;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Snapshot,
    Clip,
}

impl Medium {
    const ALL: [Self; 2] = [Self::Snapshot, Self::Clip];

    pub fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Clip => "clip",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Snapshot => "jpg",
            Self::Clip => "mp4",
        }
    }

    fn path(self, folder: &Path, event: Uuid) -> PathBuf {
        folder.join(format!("{event}.{}", self.extension()))
    }

    /// The reverse of [`Self::path`].
    fn of_path(path: &Path) -> Option<(Self, Uuid)> {
        let is_it = |medium: &Self| path.extension() == Some(medium.extension().as_ref());
        let event = path.file_stem()?.to_str()?.parse().ok()?;
        Some((Self::ALL.into_iter().find(is_it)?, event))
    }
}

//! A note of the node's cameras in its state folder, for a start while NATS is away.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::sync::watch;
use tracing::warn;

use super::{HEARTBEAT_INTERVAL, HeldLeases};

const FILE: &str = "leases.json";

pub(super) async fn recall(folder: &Path) -> HeldLeases {
    // A node that has never had a camera has no note.
    let Ok(json) = tokio::fs::read(folder.join(FILE)).await else {
        return HeldLeases::new();
    };
    serde_json::from_slice(&json)
        .inspect_err(|error| warn!("{FILE} in the state_dir is damaged: {error}"))
        .unwrap_or_default()
}

/// Notes each change, at most once a beat.
pub(super) async fn keep(folder: PathBuf, mut held_leases: watch::Receiver<HeldLeases>) {
    held_leases.mark_changed();
    let mut noted = None;
    while held_leases.changed().await.is_ok() {
        let (folder, held) = (folder.clone(), held_leases.borrow_and_update().clone());
        // The earlier process's note is still needed until this one has had a camera.
        if noted.is_none() && held.is_empty() || noted.as_ref() == Some(&held) {
            continue;
        }
        noted = Some(held.clone());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || note(&folder, &held)).await {
            warn!("cannot write {FILE} in the state_dir: {error:#}");
        }
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

fn note(folder: &Path, held_leases: &HeldLeases) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(held_leases)?)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE))?;
    Ok(())
}

//! Saves the node's leases in its state folder, for a start while NATS is unreachable.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::sync::watch;
use tracing::warn;

use super::{HEARTBEAT_INTERVAL, HeldLeases};

const FILE: &str = "leases.json";

pub(super) async fn load(folder: &Path) -> HeldLeases {
    // A node that has never had a camera has no file.
    let Ok(json) = tokio::fs::read(folder.join(FILE)).await else {
        return HeldLeases::new();
    };
    serde_json::from_slice(&json).unwrap_or_else(|error| {
        warn!("{FILE} in the state_dir is damaged: {error}");
        HeldLeases::new()
    })
}

/// Saves each change of the leases, at most once per heartbeat.
pub(super) async fn save_changes(folder: PathBuf, mut held_leases: watch::Receiver<HeldLeases>) {
    held_leases.mark_changed();
    let mut saved = None;
    while held_leases.changed().await.is_ok() {
        let (folder, held) = (folder.clone(), held_leases.borrow_and_update().clone());
        // The earlier process's file is still needed until this one has had a camera.
        if saved.is_none() && held.is_empty() || saved.as_ref() == Some(&held) {
            continue;
        }
        saved = Some(held.clone());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || save(&folder, &held)).await {
            warn!("cannot write {FILE} in the state_dir: {error:#}");
        }
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

fn save(folder: &Path, held_leases: &HeldLeases) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(held_leases)?)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE))?;
    Ok(())
}

//! Saves the node's leases in its state folder, for a start while NATS is unreachable.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{HEARTBEAT_INTERVAL, HeldLeases};
use crate::files;
use crate::log_throttle::LogThrottle;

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

/// Saves each change of the leases, at most once per heartbeat. It also writes the file again after
/// a failure, and after it was deleted.
pub(super) async fn save_changes(folder: PathBuf, mut held_leases: watch::Receiver<HeldLeases>) {
    // The earlier process's file is still needed until this one has had a camera.
    if held_leases.wait_for(|held| !held.is_empty()).await.is_err() {
        return;
    }
    let failure_log = LogThrottle::per_hour();
    let mut saved = None;
    loop {
        let held = held_leases.borrow_and_update().clone();
        let exists = tokio::fs::metadata(folder.join(FILE)).await.is_ok();
        if !exists || saved.as_ref() != Some(&held) {
            let folder = folder.clone();
            let write = move || save(&folder, &held).map(|()| held);
            match tokio::task::spawn_blocking(write).await {
                Ok(Ok(held)) => saved = Some(held),
                Ok(Err(error)) if failure_log.allows() => {
                    warn!("cannot write {FILE} in the state_dir: {error:#}");
                }
                _ => {}
            }
            sleep(HEARTBEAT_INTERVAL).await;
        }
        if let Ok(Err(_)) = timeout(HEARTBEAT_INTERVAL, held_leases.changed()).await {
            return;
        }
    }
}

fn save(folder: &Path, held_leases: &HeldLeases) -> Result<()> {
    Ok(files::replace_private(
        folder,
        FILE,
        &serde_json::to_vec(held_leases)?,
    )?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn the_file_comes_back_after_its_folder_was_deleted() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state");
        let json = r#"{"gate": {"lease": 7, "leased": "2026-01-01T00:00:00Z"}}"#;
        let held: HeldLeases = serde_json::from_str(json).unwrap();
        let leases = watch::Sender::new(held.clone());
        tokio::spawn(save_changes(folder.clone(), leases.subscribe()));
        for _ in 0..2 {
            std::fs::create_dir(&folder).unwrap();
            let saved = async {
                while load(&folder).await != held {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            timeout(Duration::from_secs(60), saved).await.unwrap();
            std::fs::remove_dir_all(&folder).unwrap();
        }
    }
}

//! A node's list of cameras.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

pub struct CameraList {
    priorities: BTreeMap<String, u32>,
    shuffled: Vec<String>,
    digest: String,
}

impl CameraList {
    /// Each name comes with its stream's priority.
    pub fn new(cameras: impl IntoIterator<Item = (String, u32)>) -> Self {
        let priorities: BTreeMap<_, _> = cameras.into_iter().collect();
        let mut shuffled: Vec<_> = priorities.keys().cloned().collect();
        shuffled.sort_by_cached_key(|name| Sha256::digest(name));
        let lines = (priorities.iter()).map(|(name, priority)| format!("{name} {priority}\n"));
        let digest = Sha256::digest(lines.collect::<String>());
        let digest = u64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        Self {
            priorities,
            shuffled,
            digest: format!("{digest:016x}"),
        }
    }

    /// Of the names and priorities alone: a URL may differ from node to node, and its digest could
    /// betray a password.
    pub(super) fn digest(&self) -> &str {
        &self.digest
    }

    pub(super) fn count(&self) -> usize {
        self.shuffled.len()
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.priorities.contains_key(name)
    }

    pub(super) fn priority(&self, name: &str) -> Option<u32> {
        self.priorities.get(name).copied()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.priorities.keys().map(String::as_str)
    }

    /// In an order that is the same on every node. Cameras with like names are often alike in size,
    /// or watch one site, and should not all land on one node.
    pub(super) fn shuffled(&self) -> impl Iterator<Item = &str> {
        self.shuffled.iter().map(String::as_str)
    }
}

//! A node's list of cameras.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

pub struct CameraList {
    priorities: BTreeMap<String, u32>,
    shuffled: Vec<String>,
    digest: String,
}

impl CameraList {
    /// Takes the name and the priority of each stream.
    pub fn new(cameras: impl IntoIterator<Item = (String, u32)>) -> Self {
        let priorities: BTreeMap<_, _> = cameras.into_iter().collect();
        let mut shuffled: Vec<_> = priorities.keys().cloned().collect();
        shuffled.sort_by_cached_key(|name| Sha256::digest(name));
        let lines = priorities
            .iter()
            .map(|(name, priority)| format!("{name} {priority}\n"));
        let digest = Sha256::digest(lines.collect::<String>());
        let digest = u64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        Self {
            priorities,
            shuffled,
            digest: format!("{digest:016x}"),
        }
    }

    /// A digest of the names and priorities alone. A URL may differ from node to node, and its
    /// digest could reveal a password.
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

    /// The names in a pseudo-random order that is the same on every node. Cameras with similar
    /// names often have the same size or watch one site, and should not all go to one node.
    pub(super) fn shuffled(&self) -> impl Iterator<Item = &str> {
        self.shuffled.iter().map(String::as_str)
    }
}

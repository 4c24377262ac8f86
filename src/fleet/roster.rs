//! The other nodes that a question to the whole fleet concerns.

use jiff::Timestamp;

use super::mirror::KvMirror;
use super::{Failure, SILENT_AFTER};

pub struct Roster {
    /// Why this node is out of touch with the bucket. There may then be nodes that it does not know.
    pub trouble: Option<String>,
    /// Each node's name, and why it need not be asked, if the bucket shows that it cannot answer.
    pub nodes: Vec<(String, Option<Failure>)>,
}

impl Roster {
    /// Has the nodes that were stopped or lost after `since`, since they hold a part of the history.
    pub(super) fn of(
        mirror: &KvMirror,
        own: &str,
        since: Timestamp,
        trouble: Option<String>,
    ) -> Self {
        let with_heartbeat = mirror.nodes().filter_map(|(name, node)| {
            if node.heartbeat.lost {
                (node.written >= since).then_some((name, Some(Failure::Lost)))
            } else {
                Some((
                    name,
                    (node.missed >= SILENT_AFTER).then_some(Failure::Silent),
                ))
            }
        });
        let stopped = mirror
            .stopped()
            .filter(|(_, when)| *when >= since)
            .map(|(name, _)| (name, Some(Failure::Stopped)));
        let mut nodes: Vec<_> = with_heartbeat
            .chain(stopped)
            .filter(|(name, _)| *name != own)
            // What the bucket last showed may no longer hold.
            .map(|(name, failure)| (name.to_owned(), failure.filter(|_| trouble.is_none())))
            .collect();
        nodes.sort_by(|one, other| one.0.cmp(&other.0));
        Self { trouble, nodes }
    }
}

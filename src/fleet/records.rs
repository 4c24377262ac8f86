//! What the bucket holds: a heartbeat for each node, and a lease for each camera.
//!
//! Nodes of different releases share a bucket, so a field may be added, with a default, but not changed.

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The characters that are percent-encoded in a key. A key cannot hold `%` either, so `=` replaces
/// it.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    /// Distinguishes processes that have the same node name.
    pub session: Uuid,
    pub uptime_ms: u64,
    /// Set by the node that found this one silent for too long.
    pub lost: bool,
    pub version: String,
    pub capacity: Option<u32>,
    /// How many cameras its config lists, and a digest of their names and priorities.
    pub listed: usize,
    pub list: String,
    pub load: Load,
}

/// How a node's cameras are doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// Its cameras that give frames.
    pub up: usize,
    /// The frames that it analyses a second.
    pub fps: u32,
    /// The frames that it drops a second.
    pub dropped_fps: u32,
}

/// A node's lease on a camera. It is valid for as long as the node's heartbeat is, so a stable
/// fleet writes once per second for each node, however many cameras it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lease {
    pub node: String,
    pub session: Uuid,
}

/// A key, and its value unless it is deleted.
#[derive(Clone, Debug)]
pub(super) enum KvRecord {
    Node(String, Option<Heartbeat>),
    Camera(String, Option<Lease>),
}

impl KvRecord {
    /// A value that cannot be read counts as deleted, so that it can be overwritten.
    pub fn parse(key: &str, value: &[u8]) -> Option<Self> {
        let (kind, name) = key.split_once('.')?;
        let name = name.replace('=', "%");
        let name = percent_decode_str(&name).decode_utf8().ok()?.into_owned();
        if name.contains(char::is_control) {
            return None;
        }
        let record = match kind {
            "node" => Self::Node(name, serde_json::from_slice(value).ok()),
            "camera" => Self::Camera(name, serde_json::from_slice(value).ok()),
            _ => return None,
        };
        Some(record)
    }

    pub fn key(&self) -> String {
        let (kind, name) = match self {
            Self::Node(name, _) => ("node", name),
            Self::Camera(name, _) => ("camera", name),
        };
        format!("{kind}.{}", utf8_percent_encode(name, ESCAPED)).replace('%', "=")
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        let json = match self {
            Self::Node(_, heartbeat) => serde_json::to_vec(heartbeat.as_ref()?),
            Self::Camera(_, lease) => serde_json::to_vec(lease.as_ref()?),
        };
        Some(json.expect("every key of a record is a string"))
    }
}

/// The key of a node's heartbeat. It is two tokens of a NATS subject, whatever the name.
pub(super) fn node_key(name: &str) -> String {
    KvRecord::Node(name.into(), None).key()
}

/// One change to the bucket. Revisions rise over all its keys together.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub revision: u64,
    /// When it was written, by the NATS server's clock.
    pub written: Timestamp,
    /// `None` for a key that is neither a heartbeat nor a lease.
    pub record: Option<KvRecord>,
}

/// A compare-and-set: it succeeds only if the key still has `revision`, which is 0 for a key that
/// was never written.
#[derive(Debug)]
pub(super) struct Write {
    pub record: KvRecord,
    pub revision: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_key_of_two_tokens_and_comes_back() {
        for name in ["gate-1_a", "門", "gpu-1.example", "a=41 *>%"] {
            let key = KvRecord::Node(name.into(), None).key();
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=".contains(c);
            assert!(
                key.strip_prefix("node.").unwrap().chars().all(is_plain),
                "{key}"
            );
            assert!(
                matches!(KvRecord::parse(&key, b""), Some(KvRecord::Node(back, None)) if back == name)
            );
        }
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let session = r#""session":"00000000-0000-0000-0000-000000000000""#;
        let load = r#""load":{"up":2,"fps":50,"dropped_fps":0}"#;
        let list = r#""capacity":null,"listed":3,"list":"00ff""#;
        for (key, value) in [
            ("camera.gate", format!(r#"{{"node":"a",{session}}}"#)),
            (
                "node.a",
                format!(
                    r#"{{{session},"uptime_ms":1,"lost":false,"version":"0.1.0",{list},{load}}}"#
                ),
            ),
        ] {
            let of_a_later_release = value.replacen('{', r#"{"more":1,"#, 1);
            let record = KvRecord::parse(key, of_a_later_release.as_bytes()).unwrap();
            assert_eq!(
                (record.key(), record.value()),
                (key.into(), Some(value.into()))
            );
        }
    }
}

//! The one key of the bucket that holds what was written through the API, sealed with the fleet's
//! secret. One key makes every write atomic, and lets compare-and-set order the writes of all nodes.
//!
//! The value is a line of JSON, which anyone can read, and then the sealed and compressed content.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::nats::unavailable;
use super::{Error, FleetSettings};
use crate::seal;
use crate::secret::Secret;

/// It has no `.`, so earlier releases take it for a key that is not sightd's.
const KEY: &str = "config";
/// The content is padded to a multiple of this, so that its compressed size tells little about a password.
const PADDING_BYTES: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
struct Header {
    /// The cameras that have privacy masks, for a node that cannot open the content.
    masked: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum SharedContent {
    Absent,
    Open(Vec<u8>),
    /// This node has no secret, or another one.
    Unreadable {
        reason: String,
        masked: Vec<String>,
    },
}

/// Reads and writes the key, over a connection that it opens when it first needs one.
pub struct SharedConfig {
    settings: FleetSettings,
    bucket: Option<Bucket>,
}

impl SharedConfig {
    pub fn new(settings: FleetSettings) -> Self {
        Self {
            settings,
            bucket: None,
        }
    }

    /// The latest content, and the revision that [`Self::write`] needs.
    pub async fn read(&mut self) -> Result<(u64, SharedContent), Error> {
        if self.bucket.is_none() {
            self.bucket = Bucket::find(&self.settings).await?;
        }
        let Some(bucket) = &self.bucket else {
            return Ok((0, SharedContent::Absent));
        };
        let (revision, value) = bucket.read_value(KEY).await?;
        Ok((revision, decode(self.settings.secret.as_ref(), &value)))
    }

    /// A compare-and-set. Returns false if another write came first.
    pub async fn write(
        &self,
        revision: u64,
        content: &[u8],
        masked: Vec<String>,
    ) -> Result<bool, Error> {
        let secret = self.settings.secret.as_ref().ok_or_else(|| {
            Error::Refused(
                "a fleet shares what the API stores, sealed with a secret; give every node the same \
                 `secret_file` in [fleet], and restart it"
                    .into(),
            )
        })?;
        let bucket = self.bucket.as_ref();
        let bucket = bucket.ok_or_else(|| unavailable("it is not there yet"))?;
        let value = encode(secret, &Header { masked }, content).map_err(unavailable)?;
        Ok(bucket.write_value(KEY, value, revision).await?.is_some())
    }
}

fn encode(secret: &Secret, header: &Header, content: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content)?;
    let mut compressed = encoder.finish()?;
    compressed.resize(compressed.len().next_multiple_of(PADDING_BYTES), 0);
    let header = serde_json::to_string(header)?;
    let sealed = seal::seal(secret, &purpose(&header), &compressed);
    Ok([header.as_bytes(), b"\n", &sealed].concat())
}

fn decode(secret: Option<&Secret>, value: &[u8]) -> SharedContent {
    if value.is_empty() {
        return SharedContent::Absent;
    }
    let mut parts = value.splitn(2, |&byte| byte == b'\n');
    let header = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let sealed = parts.next().unwrap_or_default();
    let mut content = Vec::new();
    if let Some(compressed) =
        secret.and_then(|secret| seal::open(secret, &purpose(&header), sealed))
        && GzDecoder::new(&compressed[..])
            .read_to_end(&mut content)
            .is_ok()
    {
        return SharedContent::Open(content);
    }
    let cause = match secret {
        Some(_) => "this node's `secret_file` in [fleet] is not the one that sealed them",
        None => "this node has no `secret_file` in [fleet]",
    };
    SharedContent::Unreadable {
        reason: format!(
            "the fleet has cameras or rules that were written through the API, and {cause}; \
             until it has the same as the other nodes, it does without them and takes no camera that they mask"
        ),
        masked: serde_json::from_str::<Header>(&header)
            .unwrap_or_default()
            .masked,
    }
}

fn purpose(header: &str) -> String {
    format!("{KEY} {header}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_the_secret_only_the_names_of_masked_cameras_can_be_read() {
        let secret = Secret::new("the secret of this fleet");
        let masked = vec!["gate".to_owned()];
        let value = encode(&secret, &Header { masked }, b"content").unwrap();
        assert_eq!(
            decode(Some(&secret), &value),
            SharedContent::Open(b"content".into())
        );
        for other in [None, Some(&Secret::new("the secret of another fleet"))] {
            let content = decode(other, &value);
            assert!(
                matches!(content, SharedContent::Unreadable { masked, .. } if masked == ["gate"])
            );
        }
        assert_eq!(decode(None, b""), SharedContent::Absent);
    }
}

//! Completes an alert with its pictures when it is sent. The stored alert names none, since it is
//! stored before they exist.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;
use uuid::Uuid;

use crate::evidence::{self, EvidenceStore, Medium, TEST_PICTURE_PATH};
use crate::store::EventRecord;

/// An alert is sent without a picture that its disk does not find in this time.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) enum PictureSource {
    #[default]
    None,
    Stored(Box<EvidenceStore>),
    Test,
}

/// An alert whose JSON has the paths of its `pictures`.
pub(super) struct ReadyAlert {
    pub record: EventRecord,
    pub pictures: Vec<Medium>,
    source: PictureSource,
}

impl PictureSource {
    /// Waits until the alert's pictures are whole, or its deadline has passed.
    pub async fn complete(&self, alert: &EventRecord) -> ReadyAlert {
        let paths = self.paths(alert.id).await;
        let mut record = alert.clone();
        if let Ok(Value::Object(mut fields)) = serde_json::from_str(&alert.json) {
            for (medium, path) in &paths {
                fields.insert(medium.name().into(), path.as_str().into());
            }
            record.json = Value::Object(fields).to_string();
        }
        ReadyAlert {
            record,
            pictures: paths.into_iter().map(|(medium, _)| medium).collect(),
            source: self.clone(),
        }
    }

    async fn paths(&self, alert: Uuid) -> Vec<(Medium, String)> {
        let mut paths = Vec::new();
        match self {
            Self::Test => paths.extend(Medium::PICTURES.map(|m| (m, TEST_PICTURE_PATH.into()))),
            Self::Stored(store) if store.is_healthy() => {
                store.wait_for_pictures(alert).await;
                for medium in Medium::PICTURES {
                    let exists = tokio::fs::try_exists(store.path(alert, medium));
                    if let Ok(Ok(true)) = timeout(LOOKUP_TIMEOUT, exists).await {
                        paths.push((medium, medium.api_path(alert)));
                    }
                }
            }
            Self::Stored(_) | Self::None => {}
        }
        paths
    }
}

impl ReadyAlert {
    /// The JPEG of one of its `pictures`.
    pub async fn read(&self, medium: Medium) -> Result<Vec<u8>> {
        Ok(match &self.source {
            PictureSource::Stored(store) => {
                tokio::fs::read(store.path(self.record.id, medium)).await?
            }
            PictureSource::Test | PictureSource::None => evidence::test_picture()?,
        })
    }

    /// The path and the query of a link to one of its `pictures`, valid for `lifetime` from now.
    pub async fn link(&self, medium: Medium, lifetime: Duration) -> Result<String> {
        let PictureSource::Stored(store) = &self.source else {
            return Ok(TEST_PICTURE_PATH.into());
        };
        let (signer, id) = (store.link_signer(), self.record.id);
        let expires = Timestamp::now().checked_add(lifetime)?;
        tokio::task::spawn_blocking(move || signer.link(id, medium, expires)).await?
    }
}

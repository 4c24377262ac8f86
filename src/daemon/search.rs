//! Gives the search store its model, its limits and the streams' masks.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;

use crate::infer::{ImageModelFiles, TextModel};
use crate::search::{Search, SearchModel};
use crate::spec::Config;

/// `None` while search is off.
pub async fn open_model(config: &Config) -> Result<Option<SearchModel>> {
    let Some(settings) = config.search.model.clone() else {
        return Ok(None);
    };
    let text = Arc::new(TextModel::new(settings.source.clone()));
    let files = spawn_blocking(move || ImageModelFiles::open(&settings)).await?;
    let files = files.context("cannot use the `model` of [search]")?;
    let id = files.embedding_id().cloned();
    Ok(id.map(|id| SearchModel { id, text }))
}

pub fn configure(search: &Search, model: Option<SearchModel>, config: &Config) {
    let streams = config.streams.iter();
    let pictures = streams.map(|(name, stream)| (name, &stream.analysis.picture));
    search.configure(model, config.search.retention, pictures);
}

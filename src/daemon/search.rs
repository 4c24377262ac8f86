//! Gives the search store its model, its limits and the streams' masks.

use std::sync::Arc;

use super::ClassifierSet;
use crate::infer::TextModel;
use crate::search::{Search, SearchModel};
use crate::spec::Config;

/// `None` while search is off.
pub fn model(config: &Config, loaded: &ClassifierSet) -> Option<SearchModel> {
    let source = config.search.model.as_ref()?.source.clone();
    Some(SearchModel {
        id: loaded.search_model()?.embedding_id()?.clone(),
        text: Arc::new(TextModel::new(source)),
    })
}

pub fn configure(search: &Search, model: Option<SearchModel>, config: &Config) {
    let streams = config.streams.iter();
    let pictures = streams.map(|(name, stream)| (name, &stream.analysis.picture));
    search.configure(model, &config.search, pictures);
}

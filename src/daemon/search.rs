//! Gives the search store its model, its limits and the streams' masks.

use super::ClassifierSet;
use crate::search::{Search, SearchModel};
use crate::spec::Config;

/// `None` while search is off.
pub fn model(config: &Config, loaded: &ClassifierSet) -> Option<SearchModel> {
    let source = config.search.model.as_ref()?.source.clone();
    let id = loaded.search_model()?.embedding_id()?.clone();
    Some(SearchModel::new(id, source))
}

pub fn configure(search: &Search, model: Option<SearchModel>, config: &Config) {
    let streams = config.streams.iter();
    let pictures = streams.map(|(name, stream)| (name, &stream.analysis.picture));
    search.configure(model, &config.search, pictures);
}

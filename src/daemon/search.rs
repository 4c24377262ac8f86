//! Gives the search store its model, its limits and the streams' masks.

use super::ClassifierSet;
use crate::search::{CameraId, Search, SearchModel, StreamMasks};
use crate::spec::Config;

/// `None` while search is off.
pub fn model(config: &Config, loaded: &ClassifierSet) -> Option<SearchModel> {
    let source = config.search.model.as_ref()?.source.clone();
    let id = loaded.search_model()?.embedding_id()?.clone();
    Some(SearchModel::new(id, source))
}

pub fn configure(search: &Search, model: Option<SearchModel>, config: &Config) {
    let mut masks = StreamMasks::default();
    masks.unknown = config.streams_with_unknown_masks();
    for (name, stream) in &config.streams {
        let is_valid = stream.source.config_error.is_none();
        let camera = is_valid.then(|| CameraId::of(&stream.source.source));
        masks.insert(name, camera, &stream.analysis.picture);
    }
    search.configure(model, &config.search, masks);
}

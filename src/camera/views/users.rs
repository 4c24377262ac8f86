//! What a camera's views are for: its classifiers, and search.

use std::sync::Arc;

use image::RgbImage;
use jiff::Timestamp;

use crate::camera::encoded_snapshot::encode_thumbnail;
use crate::engine::{Classifier, ViewModel};
use crate::frame::PictureSettings;
use crate::geometry::Rect;
use crate::message::Subject;
use crate::search::{CameraId, Search, SearchSettings, TrackView};
use crate::spec::StreamConfig;

/// The loaded models that a camera's views go to.
#[derive(Clone, Default, PartialEq)]
pub struct ViewModels {
    pub classifiers: Vec<Classifier>,
    /// `None` while search is off.
    pub search: Option<(ViewModel, Arc<SearchSettings>)>,
}

#[derive(Default)]
pub struct ViewUsers {
    pub classifiers: Vec<Classifier>,
    pub priority: u32,
    pub picture: Arc<PictureSettings>,
    search: Option<SearchUser>,
}

#[derive(Clone)]
struct SearchUser {
    model: ViewModel,
    settings: Arc<SearchSettings>,
    store: Search,
    stream: Arc<str>,
    camera: CameraId,
}

/// A track's best view, as search keeps it.
pub struct SearchEntry {
    pub model: ViewModel,
    pub quality: f32,
    embedding: Vec<f32>,
    thumbnail: Vec<u8>,
    region: Rect,
    time: Timestamp,
}

impl SearchEntry {
    /// `region`, in fractions of the picture, and `time` say what the view shows.
    pub fn new(
        model: ViewModel,
        embedding: Vec<f32>,
        thumbnail: &RgbImage,
        quality: f32,
        (region, time): (Rect, Timestamp),
    ) -> Option<Self> {
        Some(Self {
            model,
            quality,
            embedding,
            thumbnail: encode_thumbnail(thumbnail).ok()?,
            region,
            time,
        })
    }
}

impl ViewUsers {
    /// Without a `store`, search is off.
    pub fn new(
        stream: &Arc<str>,
        config: &StreamConfig,
        models: ViewModels,
        store: Option<&Search>,
    ) -> Self {
        let search = models.search.zip(store);
        Self {
            classifiers: models.classifiers,
            priority: config.analysis.priority,
            picture: Arc::new(config.analysis.picture.clone()),
            search: search.map(|((model, settings), store)| SearchUser {
                model,
                settings,
                store: store.clone(),
                stream: stream.clone(),
                camera: CameraId::of(&config.source.source),
            }),
        }
    }

    /// For a track that can get no more attributes. `None` while search is off.
    pub fn search_alone(&self) -> Option<Self> {
        Some(Self {
            classifiers: Vec::new(),
            priority: self.priority,
            picture: self.picture.clone(),
            search: Some(self.search.clone()?),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.classifiers.is_empty() && self.search.is_none()
    }

    pub fn want(&self, label: &str) -> bool {
        self.classifiers_of(label).next().is_some() || self.search_model(label).is_some()
    }

    pub fn classifiers_of<'a>(&'a self, label: &'a str) -> impl Iterator<Item = &'a Classifier> {
        self.classifiers.iter().filter(|one| one.looks_at(label))
    }

    /// `None` unless search keeps tracks with this label.
    pub fn search_model(&self, label: &str) -> Option<&ViewModel> {
        let search = self.search.as_ref()?;
        search.settings.covers(label).then_some(&search.model)
    }

    /// Gives search a track's entry, in place of any earlier one.
    pub fn submit(&self, subject: &Subject, picture: &PictureSettings, entry: &SearchEntry) {
        if let Some((search, model)) = self.search.as_ref().zip(entry.model.embedding_id()) {
            search.store.submit(TrackView {
                stream: search.stream.clone(),
                camera: search.camera,
                subject: subject.clone(),
                time: entry.time,
                region: entry.region,
                picture: picture.clone(),
                model: model.clone(),
                embedding: entry.embedding.clone(),
                thumbnail: entry.thumbnail.clone(),
            });
        }
    }
}

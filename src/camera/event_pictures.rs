//! Makes and saves the snapshots and crops of one frame's events.

use std::io::Write;

use image::RgbImage;
use uuid::Uuid;

use super::encoded_snapshot::encode_jpeg;
use super::marks::{self, Mark};
use crate::evidence::{EvidenceStore, Medium};

/// The limit of snapshots that are encoded of one frame. The last one shows all remaining events.
const MAX_SNAPSHOTS: usize = 8;

/// The events of one object and one rule, which share their pictures.
struct Group {
    mark: Mark,
    events: Vec<Uuid>,
    /// Those of `events` that get a crop too.
    with_crop: Vec<Uuid>,
}

#[derive(Default)]
pub struct EventPictures {
    groups: Vec<Group>,
}

impl EventPictures {
    pub fn add(&mut self, event: Uuid, mark: Mark, wants_crop: bool) {
        let known = self.groups.iter().position(|group| group.mark == mark);
        let index = known.unwrap_or(self.groups.len());
        if known.is_none() {
            self.groups.push(Group {
                mark,
                events: Vec::new(),
                with_crop: Vec::new(),
            });
        }
        let group = &mut self.groups[index];
        group.events.push(event);
        if wants_crop {
            group.with_crop.push(event);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn has_crops(&self) -> bool {
        self.groups.iter().any(|group| !group.with_crop.is_empty())
    }

    pub fn events(&self) -> Vec<Uuid> {
        events_of(&self.groups)
    }

    /// This takes milliseconds of CPU for each picture.
    pub fn save(mut self, image: &RgbImage, is_marked: bool, store: &EvidenceStore) {
        // Alerts want crops, and come first so that each gets a snapshot of its own.
        self.groups.sort_by_key(|group| group.with_crop.is_empty());
        for group in &self.groups {
            if !group.with_crop.is_empty()
                && let Some(crop) = group.mark.crop(image)
            {
                save(store, Medium::Crop, group.with_crop.clone(), &crop);
            }
        }
        if !is_marked {
            self.save_plain(image, store);
        }
        let (single, shared) = self
            .groups
            .split_at(self.groups.len().min(MAX_SNAPSHOTS - 1));
        for groups in single.chunks(1).chain(shared.chunks(usize::MAX)) {
            let mut marked = image.clone();
            let marks: Vec<_> = groups.iter().map(|group| &group.mark).collect();
            marks::draw(&mut marked, &marks);
            save(store, Medium::Snapshot, events_of(groups), &marked);
        }
    }

    /// Saves one unmarked snapshot for all events but alerts, and leaves only the alerts.
    fn save_plain(&mut self, image: &RgbImage, store: &EvidenceStore) {
        let mut events = Vec::new();
        for group in &mut self.groups {
            let is_plain = |event: &mut Uuid| !group.with_crop.contains(event);
            events.extend(group.events.extract_if(.., is_plain));
        }
        self.groups.retain(|group| !group.events.is_empty());
        if !events.is_empty() {
            save(store, Medium::Snapshot, events, image);
        }
    }
}

fn events_of(groups: &[Group]) -> Vec<Uuid> {
    let events = groups.iter().flat_map(|group| &group.events);
    events.copied().collect()
}

fn save(store: &EvidenceStore, medium: Medium, events: Vec<Uuid>, image: &RgbImage) {
    match encode_jpeg(image) {
        Ok(jpeg) => store.save(medium, events, jpeg.len(), move |mut file| {
            Ok(file.write_all(&jpeg)?)
        }),
        Err(_) => store.fail(medium, events, "the picture cannot be encoded"),
    }
}

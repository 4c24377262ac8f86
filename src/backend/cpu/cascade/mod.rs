//! Haar cascades: bands of each level are scanned on rayon's threads, and the hits grouped on one.

mod group;
mod scan;
mod tables;

use std::sync::Mutex;

use rayon::prelude::*;

use super::Cpu;
use super::image::View;
use crate::geometry::{Rect, Size};
use crate::ops::Result;
use crate::ops::cascade::levels::{Level, plan};
use crate::ops::cascade::packed::{PackedCascade, TableLayout};
use crate::ops::cascade::{Cascade, CascadeObject, HaarCascade, Job, MAX_HITS, Params};
use crate::sync::lock;
use group::{Grouper, Hit};

/// A tile holds the windows whose top left pixel lies in a block of this size.
const TILE: Size = Size::new(128, 64);

pub struct Classifier {
    window: Size,
    tilted: bool,
    layout: TableLayout,
    packed: PackedCascade,
}

#[derive(Default)]
pub struct Scratch {
    levels: Vec<Level>,
    hits: Vec<Hit>,
    /// For each scanned level, the end of its hits in `hits`.
    ends: Vec<usize>,
    grouper: Grouper,
}

impl HaarCascade for Cpu {
    type Classifier = Classifier;
    type CascadeScratch = Scratch;

    fn load_cascade(&mut self, cascade: &Cascade) -> Result<Classifier> {
        let window = cascade.window();
        let span = Size::new(
            TILE.width + window.width - 1,
            TILE.height + window.height - 1,
        );
        let layout = TableLayout {
            span,
            tilted: tables::TILTED,
        };
        Ok(Classifier {
            window,
            tilted: cascade.has_tilted_features(),
            layout,
            packed: PackedCascade::new(cascade, layout),
        })
    }

    fn cascade<'a>(
        &mut self,
        classifier: &Classifier,
        params: &Params,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()> {
        for job in jobs {
            let Job {
                image,
                scratch,
                objects,
            } = job;
            plan(&mut scratch.levels, image.size(), classifier.window, params)?;
            let overflowed = scratch.search(classifier, params, image.view());
            objects.assign(scratch.grouper.objects().iter().map(|group| {
                let [x, y, width, height] = group.mean.map(|value| value as f32);
                let rect =
                    Rect::new(x, y, width, height).intersection(Rect::covering(image.size()));
                CascadeObject {
                    rect,
                    hits: group.hits,
                }
            }));
            objects.counts[1] += u32::from(overflowed);
        }
        Ok(())
    }
}

impl Scratch {
    /// Scans the levels and leaves the objects in the grouper. Returns whether hits beyond the
    /// limit were dropped.
    fn search(&mut self, classifier: &Classifier, params: &Params, image: View<u8>) -> bool {
        self.hits.clear();
        self.ends.clear();
        self.grouper.clear();
        for (index, level) in self.levels.iter().enumerate() {
            scan_level(classifier, image, level, &mut self.hits);
            let overflowed = self.hits.len() > MAX_HITS;
            self.hits.truncate(MAX_HITS);
            self.ends.push(self.hits.len());

            let next = self.levels.get(index + 1);
            if overflowed || next.is_none_or(|next| next.round(params) != level.round(params)) {
                self.grouper
                    .group(&self.hits, &self.ends, params, next.map(|next| next.object));
                if overflowed || self.grouper.is_finished() {
                    return overflowed;
                }
            }
        }
        false
    }
}

/// Appends a level's hits in raster order.
fn scan_level(classifier: &Classifier, image: View<u8>, level: &Level, hits: &mut Vec<Hit>) {
    let start = hits.len();
    let shared = Mutex::new(&mut *hits);
    let report = |column: usize, row: usize| {
        let [x, y] = [column, row].map(|index| {
            ((index as u32 * level.step) as f32 * level.scale).round_ties_even() as i32
        });
        let hit = [x, y, level.object.width as i32, level.object.height as i32];
        lock(&shared).push(hit);
    };
    let bands = level.windows.height.div_ceil(TILE.height / level.step);
    (0..bands as usize)
        .into_par_iter()
        .for_each(|band| scan::band(classifier, image, level, band, &report));
    hits[start..].sort_unstable_by_key(|&[x, y, ..]| (y, x));
}

//! A Haar cascade on the detector lane.

use std::path::PathBuf;

use super::Detect;
use crate::geometry::Size;
use crate::model::cascade::Cascade;
use crate::object::{Detection, Label, MAX_OBJECTS};
use crate::ops::cascade::{CascadeObject, Job, Params};
use crate::ops::luma_pyramid::{self, Pyramid};
use crate::ops::stage::Stage;
use crate::ops::{Backend, DeviceFrame, Image, List, Result};

/// One large picture fills a GPU, so a longer batch would only hold more memory.
const MAX_BATCH: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct CascadeSettings {
    pub model: PathBuf,
    /// A cascade's file does not say what it finds.
    pub label: Label,
    pub params: Params,
}

impl CascadeSettings {
    pub const DEFAULT_LABEL: &str = "object";

    /// Checks the settings and reads the file.
    pub fn open(&self) -> anyhow::Result<Cascade> {
        self.params.check()?;
        Cascade::open(&self.model)
    }

    pub fn detection(&self, object: &CascadeObject) -> Detection {
        Detection {
            label: self.label.clone(),
            score: object.score(),
            rect: object.rect,
        }
    }
}

pub struct CascadeDetector<B: Backend> {
    settings: CascadeSettings,
    classifier: B::Classifier,
    slots: Vec<Slot<B>>,
}

/// The memory for one picture of a batch. It grows to the largest that it has seen.
struct Slot<B: Backend> {
    luma: Pyramid<B>,
    scratch: B::CascadeScratch,
    objects: List<B, CascadeObject>,
}

impl<B: Backend> CascadeDetector<B> {
    pub fn new(queue: &mut B, cascade: &Cascade, settings: &CascadeSettings) -> Result<Self> {
        let slots = (0..MAX_BATCH).map(|_| {
            Ok(Slot {
                luma: Pyramid::zeroed(queue, Size::new(1, 1))?,
                scratch: Default::default(),
                objects: List::with_capacity(queue, MAX_OBJECTS)?,
            })
        });
        Ok(Self {
            slots: slots.collect::<Result<_>>()?,
            classifier: queue.load_cascade(cascade)?,
            settings: settings.clone(),
        })
    }
}

impl<B: Backend> Detect<B> for CascadeDetector<B> {
    fn stage(&self) -> Stage {
        Stage::Cascade
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH
    }

    fn detect(&mut self, queue: &mut B, frames: &[&DeviceFrame<B>]) -> Result<Vec<Vec<Detection>>> {
        let slots = &mut self.slots[..frames.len()];
        for (slot, frame) in slots.iter_mut().zip(frames) {
            reshape(queue, &mut slot.luma, frame.format()?.size)?;
        }
        let jobs = slots.iter_mut().zip(frames);
        queue.luma_pyramid(jobs.map(|(slot, frame)| luma_pyramid::Job {
            frame,
            factor: 1,
            luma: &mut slot.luma,
            chroma: None,
        }))?;
        let jobs = slots.iter_mut().map(
            |Slot {
                 luma,
                 scratch,
                 objects,
             }| Job {
                image: &luma.levels()[0],
                scratch,
                objects,
            },
        );
        queue.cascade(&self.classifier, &self.settings.params, jobs)?;

        let readbacks = slots.iter().map(|slot| slot.objects.read(queue));
        let readbacks = readbacks.collect::<Result<Vec<_>>>()?;
        queue.wait()?;
        let objects = readbacks
            .iter()
            .map(|readback| readback.items(queue).iter());
        Ok(objects
            .map(|objects| {
                objects
                    .map(|object| self.settings.detection(object))
                    .collect()
            })
            .collect())
    }
}

/// Makes `luma` the shortest pyramid of `size`, in its own memory where that is enough.
fn reshape<B: Backend>(queue: &mut B, luma: &mut Pyramid<B>, size: Size) -> Result<()> {
    let mut buffers = std::mem::take(&mut luma.levels)
        .into_iter()
        .map(|level| level.buffer);
    for size in Pyramid::<B>::sizes(size).take(2) {
        // `prepare` writes whole words.
        let pitch = (size.width as usize).next_multiple_of(32);
        let len = pitch * size.height as usize;
        let buffer = buffers.next().filter(|buffer| buffer.capacity() >= len);
        let buffer = buffer.map_or_else(|| queue.zeroed(len), Ok)?;
        luma.levels.push(Image::new(buffer, size, pitch)?);
    }
    Ok(())
}

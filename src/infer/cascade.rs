//! A Haar cascade (Viola and Jones) as a model.

use super::cost::Cost;
use super::detect::{Detect, Input, ModelInfo};
use crate::geometry::Size;
use crate::model::cascade::Cascade;
use crate::object::{Detection, DetectorKind, MAX_OBJECTS};
use crate::ops::cascade::{CascadeObject, Job, Params};
use crate::ops::luma_pyramid::{self, Pyramid};
use crate::ops::{Backend, Image, List, Result};

/// One large image saturates a GPU, so a larger batch would only hold more memory.
const MAX_BATCH: usize = 4;

pub struct CascadeModel<B: Backend> {
    info: ModelInfo,
    params: Params,
    classifier: B::Classifier,
    slots: Vec<Slot<B>>,
}

/// The memory for one image of a batch. It grows to the largest image that it has held.
struct Slot<B: Backend> {
    luma: Pyramid<B>,
    scratch: B::CascadeScratch,
    objects: List<B, CascadeObject>,
}

impl<B: Backend> CascadeModel<B> {
    pub fn load(queue: &mut B, cascade: &Cascade, params: Params) -> Result<Self> {
        let slots = (0..MAX_BATCH).map(|_| {
            Ok(Slot {
                luma: Pyramid::zeroed(queue, Size::new(1, 1))?,
                scratch: Default::default(),
                objects: List::with_capacity(queue, MAX_OBJECTS)?,
            })
        });
        Ok(Self {
            info: ModelInfo::built_in(DetectorKind::Cascade, Cost::of_cascade(params.scale_factor)),
            params,
            slots: slots.collect::<Result<_>>()?,
            classifier: queue.load_cascade(cascade)?,
        })
    }
}

impl<B: Backend> Detect<B> for CascadeModel<B> {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH
    }

    fn detect(&mut self, queue: &mut B, inputs: &[Input<B>]) -> Result<Vec<Vec<Detection>>> {
        let slots = &mut self.slots[..inputs.len()];
        for (slot, input) in slots.iter_mut().zip(inputs) {
            resize(queue, &mut slot.luma, input.image.format()?.size)?;
        }
        let jobs = slots.iter_mut().zip(inputs);
        queue.luma_pyramid(jobs.map(|(slot, input)| luma_pyramid::Job {
            frame: input.image,
            factor: 1,
            luma: &mut slot.luma,
            chroma: None,
        }))?;
        let jobs = slots.iter_mut().map(|slot| Job {
            image: &slot.luma.levels()[0],
            scratch: &mut slot.scratch,
            objects: &mut slot.objects,
        });
        queue.cascade(&self.classifier, &self.params, jobs)?;

        let readbacks = slots.iter().map(|slot| slot.objects.read(queue));
        let readbacks = readbacks.collect::<Result<Vec<_>>>()?;
        queue.wait()?;
        let detections = readbacks.iter().zip(inputs).map(|(readback, input)| {
            let objects = readback.items(queue).iter();
            objects
                .filter_map(|object| input.filter.detection(0, object.score(), object.rect))
                .collect()
        });
        Ok(detections.collect())
    }
}

/// Makes `luma` a two-level pyramid of `size`, reusing its buffers where they are large enough.
fn resize<B: Backend>(queue: &mut B, luma: &mut Pyramid<B>, size: Size) -> Result<()> {
    let mut buffers = std::mem::take(&mut luma.levels)
        .into_iter()
        .map(|level| level.buffer);
    for size in Pyramid::<B>::sizes(size).take(2) {
        // The pyramid's kernel stores whole words.
        let pitch = (size.width as usize).next_multiple_of(32);
        let len = pitch * size.height as usize;
        let buffer = buffers.next().filter(|buffer| buffer.capacity() >= len);
        let buffer = buffer.map_or_else(|| queue.zeroed(len), Ok)?;
        luma.levels.push(Image::new(buffer, size, pitch)?);
    }
    Ok(())
}

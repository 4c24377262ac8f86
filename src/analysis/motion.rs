//! The motion detector: background, mask, components, objects.

use std::time::Duration;

use super::batch::BatchItem;
use super::boxes::BoxBuffers;
use super::settings::MotionSettings;
use crate::geometry::Size;
use crate::object::MAX_OBJECTS;
use crate::ops::background::{self, BackgroundModel, CoarseFrame, TICKS_PER_SECOND, UpdateParams};
use crate::ops::blobs::{self, MAX_COMPONENTS};
use crate::ops::components::{self, Bounds, Component, LabelImage};
use crate::ops::morphology::{self, Operation, StructuringElement};
use crate::ops::{Backend, Image, List, Result};

/// How long the background takes to learn about two thirds of a slow change.
const LEARNING_TIME_CONSTANT: Duration = Duration::from_secs(3);

/// In cells. Anything smaller is noise, in however small a picture.
const MIN_AREA: u32 = 12;

/// How many objects get their flow and colours measured. Each adds 96 bytes to every download.
const MAX_MEASURED_OBJECTS: usize = 48;

pub(super) struct MotionDetector<B: Backend> {
    pub(super) settings: MotionSettings,
    model: BackgroundModel<B>,
    previous_model: BackgroundModel<B>,
    raw: Image<B, u8>,
    eroded: Image<B, u8>,
    pub(super) mask: Image<B, u8>,
    labels: LabelImage<B>,
    pub(super) components: List<B, Component>,
    scratch: blobs::Scratch<B>,
    pub(super) objects: List<B, Bounds>,
    pub(super) boxes: BoxBuffers<B>,
}

impl<B: Backend> MotionDetector<B> {
    pub(super) fn new(queue: &mut B, cells: Size, settings: MotionSettings) -> Result<Self> {
        Ok(Self {
            settings,
            model: BackgroundModel::new(queue, cells)?,
            previous_model: BackgroundModel::new(queue, cells)?,
            raw: Image::zeroed(queue, cells)?,
            eroded: Image::zeroed(queue, cells)?,
            mask: Image::zeroed(queue, cells)?,
            labels: LabelImage::new(queue, cells)?,
            components: List::with_capacity(queue, MAX_COMPONENTS)?,
            scratch: blobs::Scratch::new(queue)?,
            objects: List::with_capacity(queue, MAX_OBJECTS)?,
            boxes: BoxBuffers::new(queue, MAX_MEASURED_OBJECTS, MAX_MEASURED_OBJECTS)?,
        })
    }

    fn params(&self, time: Duration, elapsed: Duration) -> UpdateParams {
        // Counted from the clock, so that rounding does not add up over frames.
        let ticks = |time: Duration| (time.as_secs_f64() * f64::from(TICKS_PER_SECOND)) as u64;
        let word = |ticks: u64| u16::try_from(ticks).unwrap_or(u16::MAX);
        UpdateParams {
            threshold: self.settings.threshold.round() as u16,
            elapsed: word(ticks(time) - ticks(time.saturating_sub(elapsed))),
            hold: word(ticks(self.settings.hold)),
            rate: (4096.0 * elapsed.div_duration_f32(LEARNING_TIME_CONSTANT).min(1.0)) as u16,
        }
    }
}

fn all<B: Backend>(batch: &mut [BatchItem<B>]) -> impl Iterator<Item = &mut MotionDetector<B>> {
    batch.iter_mut().flat_map(|item| &mut item.buffers.motions)
}

/// Compares each frame with its background, which learns from it.
pub(super) fn queue_masks<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.update_background(
        batch
            .iter_mut()
            .flat_map(|BatchItem { buffers, input, .. }| {
                buffers.motions.iter_mut().map(|motion| {
                    std::mem::swap(&mut motion.model, &mut motion.previous_model);
                    background::Job {
                        frame: CoarseFrame {
                            luma: &buffers.luma.levels()[1],
                            chroma: &buffers.chroma,
                        },
                        params: motion.params(input.time, input.elapsed.unwrap_or_default()),
                        before: input.elapsed.map(|_| &motion.previous_model),
                        flow: &buffers.flow.field,
                        camera_motion: &buffers.camera_motion.motion,
                        after: &mut motion.model,
                        mask: &mut motion.raw,
                    }
                })
            }),
    )
}

pub(super) fn queue_morphology<B: Backend>(
    queue: &mut B,
    batch: &mut [BatchItem<B>],
) -> Result<()> {
    // An opening by 2x2 takes out specks. The dilation that ends it is two cells taller each way,
    // which joins a body that a belt or a tape splits, and does not join neighbours.
    let erosion = StructuringElement::rectangle(Size::new(2, 2))?.anchored(0, 0)?;
    let dilation = StructuringElement::rectangle(Size::new(2, 6))?.anchored(1, 3)?;
    let pass = |source, target| morphology::Job {
        source,
        scratch: None,
        target,
    };
    queue.morphology(
        Operation::Erode,
        &erosion,
        all(batch).map(|motion| pass(&motion.raw, &mut motion.eroded)),
    )?;
    let pass = |source, target| morphology::Job {
        source,
        scratch: None,
        target,
    };
    queue.morphology(
        Operation::Dilate,
        &dilation,
        all(batch).map(|motion| pass(&motion.eroded, &mut motion.mask)),
    )
}

pub(super) fn queue_components<B: Backend>(
    queue: &mut B,
    batch: &mut [BatchItem<B>],
) -> Result<()> {
    queue.components(all(batch).map(|motion| components::Job {
        mask: &motion.mask,
        min_area:
            MIN_AREA.max((motion.settings.min_area * motion.mask.size().area() as f32) as u32),
        labels: &mut motion.labels,
        components: &mut motion.components,
    }))
}

pub(super) fn queue_objects<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.blobs(batch.iter_mut().flat_map(|BatchItem { buffers, .. }| {
        buffers.motions.iter_mut().map(|motion| blobs::Job {
            frame: CoarseFrame {
                luma: &buffers.luma.levels()[1],
                chroma: &buffers.chroma,
            },
            mask: &motion.raw,
            labels: &motion.labels,
            components: &motion.components,
            model: &mut motion.model,
            scratch: &mut motion.scratch,
            objects: &mut motion.objects,
            queries: &mut motion.boxes.queries,
        })
    }))
}

//! The motion detector: background subtraction, morphology, connected components, and blobs.
//!
//! It works on cells of 2x2 pixels of the luma.

use std::time::Duration;

use super::boxes::{BoxBuffers, BoxMeasurement, BoxesReadback};
use super::settings::MotionSettings;
use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::MAX_OBJECTS;
use crate::ops::background::{self, BackgroundModel, CoarseFrame, TICKS_PER_SECOND, UpdateParams};
use crate::ops::blobs::{self, MAX_COMPONENTS};
use crate::ops::components::{self, Bounds, Component, LabelImage};
use crate::ops::flow_field::FlowField;
use crate::ops::morphology::{self, Operation, StructuringElement};
use crate::ops::{Backend, Buffer, Image, List, ListReadback, Result};

/// How long the background takes to learn about two thirds of a slow change.
const LEARNING_TIME_CONSTANT: Duration = Duration::from_secs(3);

/// In cells. Anything smaller is noise, however small the image.
const MIN_AREA: u32 = 12;

/// How many objects get their flow and appearance measured. Each adds 96 bytes to every download.
const MAX_MEASURED_OBJECTS: usize = 48;

pub(super) struct MotionDetector<B: Backend> {
    pub settings: MotionSettings,
    model: BackgroundModel<B>,
    previous_model: BackgroundModel<B>,
    /// The foreground mask before morphology.
    pub raw: Image<B, u8>,
    eroded: Image<B, u8>,
    pub mask: Image<B, u8>,
    labels: LabelImage<B>,
    components: List<B, Component>,
    scratch: blobs::Scratch<B>,
    objects: List<B, Bounds>,
    pub boxes: BoxBuffers<B>,
}

impl<B: Backend> MotionDetector<B> {
    pub fn new(queue: &mut B, cells: Size, settings: MotionSettings) -> Result<Self> {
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
        // Ticks are counted from the video time, so that rounding does not add up over frames.
        let ticks = |time: Duration| (time.as_secs_f64() * f64::from(TICKS_PER_SECOND)) as u64;
        let saturated = |ticks: u64| u16::try_from(ticks).unwrap_or(u16::MAX);
        UpdateParams {
            threshold: self.settings.threshold.round() as u16,
            elapsed: saturated(ticks(time) - ticks(time.saturating_sub(elapsed))),
            hold: saturated(ticks(self.settings.hold)),
            rate: (4096.0 * elapsed.div_duration_f32(LEARNING_TIME_CONSTANT).min(1.0)) as u16,
        }
    }

    /// Compares a frame with the background, which learns from it. The two background models swap
    /// roles at each call. With no `elapsed`, the background is reset.
    pub fn background_job<'a>(
        &'a mut self,
        frame: CoarseFrame<'a, B>,
        previous_luma: &'a Image<B, u8>,
        flow: &'a FlowField<B>,
        camera_motion: &'a Buffer<B, Similarity>,
        time: Duration,
        elapsed: Option<Duration>,
    ) -> background::Job<'a, B> {
        std::mem::swap(&mut self.model, &mut self.previous_model);
        background::Job {
            frame,
            previous_luma,
            params: self.params(time, elapsed.unwrap_or_default()),
            before: elapsed.map(|_| &self.previous_model),
            flow,
            camera_motion,
            after: &mut self.model,
            mask: &mut self.raw,
        }
    }

    pub fn components_job(&mut self) -> components::Job<'_, B> {
        let min_area = self.settings.min_area * self.mask.size().area() as f32;
        components::Job {
            mask: &self.mask,
            min_area: MIN_AREA.max(min_area as u32),
            labels: &mut self.labels,
            components: &mut self.components,
        }
    }

    pub fn blobs_job<'a>(&'a mut self, frame: CoarseFrame<'a, B>) -> blobs::Job<'a, B> {
        blobs::Job {
            frame,
            mask: &self.raw,
            labels: &self.labels,
            components: &self.components,
            model: &mut self.model,
            scratch: &mut self.scratch,
            objects: &mut self.objects,
            queries: &mut self.boxes.queries,
        }
    }

    pub fn read(&self, queue: &mut B) -> Result<MotionReadback> {
        Ok(MotionReadback {
            objects: self.objects.read(queue)?,
            boxes: self.boxes.read(queue)?,
            components: self.components.read_first(queue, 0)?,
        })
    }
}

/// Cleans the masks of `motions`. An opening by 2x2 removes specks. Its dilation is two cells
/// taller each way, which joins a body that a belt or a tape splits, and does not join neighbours.
pub(super) fn queue_morphology<B: Backend>(
    queue: &mut B,
    motions: &mut [&mut MotionDetector<B>],
) -> Result<()> {
    let erosion = StructuringElement::rectangle(Size::new(2, 2))?.anchored(0, 0)?;
    let jobs = motions.iter_mut().map(|motion| morphology::Job {
        source: &motion.raw,
        scratch: None,
        target: &mut motion.eroded,
    });
    queue.morphology(Operation::Erode, &erosion, jobs)?;

    let dilation = StructuringElement::rectangle(Size::new(2, 6))?.anchored(1, 3)?;
    let jobs = motions.iter_mut().map(|motion| morphology::Job {
        source: &motion.eroded,
        scratch: None,
        target: &mut motion.mask,
    });
    queue.morphology(Operation::Dilate, &dilation, jobs)
}

/// A motion detector's results, whose download is queued.
pub(super) struct MotionReadback {
    objects: ListReadback<Bounds>,
    boxes: BoxesReadback,
    /// Only the overflow count is downloaded.
    components: ListReadback<Component>,
}

impl MotionReadback {
    /// In the pixels of a frame of `frame_size`, of which `factor` make one pixel of the luma.
    pub fn objects(
        &self,
        queue: &impl Backend,
        factor: f32,
        frame_size: Size,
    ) -> Vec<(Rect, BoxMeasurement)> {
        let in_frame = |bounds: &Bounds| {
            let rect = bounds.rect().scaled(Vec2::new(2.0, 2.0) * factor);
            rect.intersection(Rect::covering(frame_size))
        };
        let unmeasured = std::iter::repeat(BoxMeasurement::default());
        let measurements = self.boxes.fetch(queue, factor).chain(unmeasured);
        let rects = self.objects.items(queue).iter().map(in_frame);
        rects.zip(measurements).collect()
    }

    /// Whether there were more components or objects than the lists hold.
    pub fn is_truncated(&self, queue: &impl Backend) -> bool {
        self.components.overflow(queue) > 0 || self.objects.overflow(queue) > 0
    }
}

//! One frame's part in a batch: what is uploaded with it, and what is downloaded after it.

use std::sync::Arc;
use std::time::Duration;

use super::boxes::{BoxMeasurement, BoxesReadback};
use super::motion::MotionReadback;
use super::state::{StreamBuffers, StreamState};
use crate::frame::Frame;
use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::Statistics;
use crate::ops::box_flow::{BoxQuery, MovingFractionReadback};
use crate::ops::custom::StageValues;
use crate::ops::statistics::StatisticsReadback;
use crate::ops::{Backend, DeviceFrame, Error, Readback, Result};

/// A frame, and what is to be measured in it. Coordinates are the camera's own pixels.
pub struct FrameInput {
    pub frame: Frame,
    /// Video time.
    pub time: Duration,
    /// The time since the previous frame. `None` for a first frame.
    pub elapsed: Option<Duration>,
    /// The boxes whose flow is measured: at most twice [`MAX_OBJECTS`](crate::object::MAX_OBJECTS).
    pub queries: Vec<BoxQuery>,
    /// How many of the queries, from the first, also get an appearance: at most `MAX_OBJECTS`.
    pub appearance_count: usize,
    /// Whether a model needs a copy of this frame.
    pub wants_copy: bool,
}

/// What the stages found, in the camera's own pixels.
#[derive(Debug, PartialEq)]
pub struct FrameResult {
    pub camera_motion: Similarity,
    /// The camera's pixels per pixel of the analysed image.
    pub factor: f32,
    /// One for each query.
    pub boxes: Vec<BoxMeasurement>,
    /// The objects of each motion detector.
    pub objects: Vec<Vec<(Rect, BoxMeasurement)>>,
    /// A motion detector found more than it has room for.
    pub truncated: bool,
    /// The fraction of the image that moves, apart from camera motion.
    pub moving_fraction: f32,
    pub statistics: Statistics,
    /// What the stream's custom kernel wrote.
    pub values: Vec<f32>,
}

struct Readbacks {
    camera_motion: Readback<Similarity>,
    boxes: BoxesReadback,
    motions: Vec<MotionReadback>,
    moving_fraction: MovingFractionReadback,
    statistics: StatisticsReadback,
    values: Readback<StageValues>,
}

/// One frame of a batch. It holds its stream's buffers until [`finish`](Self::finish).
pub struct BatchItem<B: Backend> {
    pub(super) buffers: Box<StreamBuffers<B>>,
    pub(super) input: FrameInput,
    pub(super) program: Option<Arc<B::Program>>,
    copy: Result<Option<Arc<DeviceFrame<B>>>>,
    readbacks: Option<Readbacks>,
}

impl<B: Backend> BatchItem<B> {
    /// Queues the frame's uploads. What can fail for one stream alone fails here, or in
    /// [`finish`](Self::finish).
    pub fn begin(queue: &mut B, state: &mut StreamState<B>, mut input: FrameInput) -> Result<Self> {
        let (mut buffers, is_new) = state.take_buffers(queue, &input.frame)?;
        input.elapsed = input.elapsed.filter(|_| !is_new);
        std::mem::swap(&mut buffers.luma, &mut buffers.previous);
        let plan = state.warper.plan(queue, &input.frame)?;
        buffers.load(queue, &input.frame, plan)?;

        let scale = 1.0 / buffers.factor as f32;
        for query in &mut input.queries {
            query.rect = query.rect.scaled(Vec2::new(scale, scale));
        }
        buffers
            .boxes
            .upload(queue, &input.queries, input.appearance_count)?;
        Ok(Self {
            buffers,
            input,
            program: state.program.clone(),
            copy: Ok(None),
            readbacks: None,
        })
    }

    /// Queues the copy of the picture for inference, if one is wanted.
    pub(super) fn copy_picture(&mut self, queue: &mut B) {
        if self.input.wants_copy {
            self.copy = self.buffers.copy_frame(queue).map(Some);
        }
    }

    pub(super) fn read_results(&mut self, queue: &mut B) -> Result<()> {
        let buffers = &self.buffers;
        self.readbacks = Some(Readbacks {
            camera_motion: queue.read(&buffers.camera_motion.motion, 1)?,
            boxes: buffers.boxes.read(queue)?,
            motions: buffers
                .motions
                .iter()
                .map(|motion| motion.read(queue))
                .collect::<Result<_>>()?,
            moving_fraction: buffers.history.read_moving_fraction(queue)?,
            statistics: StatisticsReadback::read(queue, &buffers.tiles, &buffers.luma)?,
            values: queue.read(&buffers.values, self.program.is_some().into())?,
        });
        Ok(())
    }

    /// The copy of the frame for inference, if one was wanted. It is complete once the queue has
    /// been waited for.
    pub fn take_copy(&mut self) -> Option<Arc<DeviceFrame<B>>> {
        self.copy.as_mut().ok()?.take()
    }

    /// Returns the buffers to `state`. The queue must have been waited for.
    pub fn finish(mut self, queue: &B, state: &mut StreamState<B>) -> Result<FrameResult> {
        self.copy?;
        let readbacks = self
            .readbacks
            .ok_or_else(|| Error::Refused("the frame was not analysed".into()))?;
        let factor = self.buffers.factor as f32;
        let frame_size = self.buffers.frame_size;
        let camera_motion = queue.fetch(&readbacks.camera_motion)[0];
        let motions = &readbacks.motions;
        let result = FrameResult {
            camera_motion: Similarity {
                shift: camera_motion.shift * factor,
                ..camera_motion
            },
            factor,
            boxes: readbacks.boxes.fetch(queue, factor).collect(),
            objects: motions
                .iter()
                .map(|motion| motion.objects(queue, factor, frame_size))
                .collect(),
            truncated: motions.iter().any(|motion| motion.is_truncated(queue)),
            moving_fraction: readbacks.moving_fraction.fraction(queue),
            statistics: readbacks.statistics.fetch(queue),
            values: queue
                .fetch(&readbacks.values)
                .iter()
                .flat_map(StageValues::as_slice)
                .copied()
                .collect(),
        };
        self.buffers.unload();
        state.buffers = Some(self.buffers);
        Ok(result)
    }
}

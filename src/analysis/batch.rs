//! A stream's part in a batch: what goes up with its frame, and what comes down.

use std::sync::Arc;
use std::time::Duration;

use super::boxes::{BoxMeasurement, BoxesReadback};
use super::snapshot::{RawSnapshot, SnapshotReadback, SnapshotRequest};
use super::state::{StreamBuffers, StreamState};
use super::step::queue_batch;
use crate::frame::Frame;
use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::Statistics;
use crate::ops::box_flow::{BoxQuery, MovingFractionReadback};
use crate::ops::components::{Bounds, Component};
use crate::ops::custom::StageValues;
use crate::ops::statistics::StatisticsReadback;
use crate::ops::{Backend, DeviceFrame, Error, ListReadback, Readback, Result};

/// A frame, and what is wanted of it. Coordinates are the camera's own pixels.
pub struct FrameInput {
    pub frame: Frame,
    /// Video time.
    pub time: Duration,
    /// Since the previous frame. With none, this one follows from nothing.
    pub elapsed: Option<Duration>,
    /// At most twice [`MAX_OBJECTS`](crate::object::MAX_OBJECTS).
    pub queries: Vec<BoxQuery>,
    /// How many of the queries, from the first, want an appearance: at most half that.
    pub appearance_count: usize,
    /// Whether a cascade or a network is to look at this frame.
    pub wants_copy: bool,
    /// At most [`MAX_SNAPSHOTS_PER_FRAME`](super::MAX_WISHES).
    pub snapshot_requests: Vec<SnapshotRequest>,
}

/// What the stages found, in the camera's own pixels.
#[derive(Debug, PartialEq)]
pub struct FrameResult {
    pub camera_motion: Similarity,
    /// One for each query.
    pub boxes: Vec<BoxMeasurement>,
    /// The objects of each motion detector.
    pub objects: Vec<Vec<(Rect, BoxMeasurement)>>,
    /// A motion detector found more than it has room for.
    pub truncated: bool,
    /// The share of the picture that moves by itself.
    pub moving_fraction: f32,
    pub statistics: Statistics,
    pub values: Vec<f32>,
    /// One for each wish; none where the device had no room.
    pub snapshots: Vec<Option<RawSnapshot>>,
}

struct Readbacks {
    camera_motion: Readback<Similarity>,
    boxes: BoxesReadback,
    objects: Vec<(ListReadback<Bounds>, BoxesReadback)>,
    components: Vec<ListReadback<Component>>,
    moving_fraction: MovingFractionReadback,
    statistics: StatisticsReadback,
    values: Readback<StageValues>,
}

/// A stream's place in a batch. It holds the stream's memory until it is finished.
pub struct BatchItem<B: Backend> {
    pub(super) buffers: Box<StreamBuffers<B>>,
    pub(super) input: FrameInput,
    pub(super) program: Option<Arc<B::Program>>,
    copy: Option<Arc<DeviceFrame<B>>>,
    readbacks: Option<Readbacks>,
    snapshots: Vec<Option<SnapshotReadback>>,
}

impl<B: Backend> BatchItem<B> {
    /// Queues the stream's uploads. All that can fail for one stream alone, fails here.
    pub fn begin(queue: &mut B, state: &mut StreamState<B>, mut input: FrameInput) -> Result<Self> {
        let (mut buffers, is_new) = state.take_buffers(queue, input.frame.size())?;
        input.elapsed = input.elapsed.filter(|_| !is_new);
        std::mem::swap(&mut buffers.luma, &mut buffers.previous);
        buffers.snapshot_buffers.drop_idle();
        queue.load(&input.frame, &mut buffers.frame)?;
        let copy = input
            .wants_copy
            .then(|| buffers.copy_frame(queue))
            .transpose()?;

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
            copy,
            readbacks: None,
            snapshots: Vec::new(),
        })
    }

    /// A snapshot for which there is no memory is left out, and the frame goes on.
    pub(super) fn read_snapshots(&mut self, queue: &mut B) -> Result<()> {
        for &request in &self.input.snapshot_requests {
            let readback = match SnapshotReadback::read(queue, &mut self.buffers, request) {
                Err(Error::OutOfMemory { .. }) => None,
                readback => Some(readback?),
            };
            self.snapshots.push(readback);
        }
        Ok(())
    }

    pub(super) fn read_results(&mut self, queue: &mut B) -> Result<()> {
        let buffers = &self.buffers;
        self.readbacks = Some(Readbacks {
            camera_motion: queue.read(&buffers.camera_motion.motion, 1)?,
            boxes: buffers.boxes.read(queue)?,
            objects: buffers
                .motions
                .iter()
                .map(|motion| Ok((motion.objects.read(queue)?, motion.boxes.read(queue)?)))
                .collect::<Result<_>>()?,
            components: (buffers.motions.iter())
                .map(|motion| motion.components.read_first(queue, 0))
                .collect::<Result<_>>()?,
            moving_fraction: buffers.history.read_moving_fraction(queue)?,
            statistics: StatisticsReadback::read(queue, &buffers.tiles, &buffers.luma)?,
            values: queue.read(&buffers.values, self.program.is_some().into())?,
        });
        Ok(())
    }

    /// The frame for the detector lane, if one was wanted. It is whole once the queue is waited for.
    pub fn take_copy(&mut self) -> Option<Arc<DeviceFrame<B>>> {
        self.copy.take()
    }

    /// Gives the memory back to `state`. The queue must have been waited for.
    pub fn finish(mut self, queue: &B, state: &mut StreamState<B>) -> Result<FrameResult> {
        let readbacks = self
            .readbacks
            .ok_or_else(|| Error::Refused("the frame was not analysed".into()))?;
        let factor = self.buffers.factor as f32;
        let camera_motion = queue.fetch(&readbacks.camera_motion)[0];
        let picture = Rect::covering(self.buffers.frame_size);
        let to_rect = |bounds: &Bounds| {
            bounds
                .rect()
                .scaled(Vec2::new(2.0, 2.0) * factor)
                .intersection(picture)
        };
        let elapsed = self.input.elapsed.unwrap_or_default();
        let fetch_snapshot =
            |readback: SnapshotReadback| readback.fetch(queue, &self.buffers, elapsed);
        let objects = |(list, boxes): &(ListReadback<Bounds>, BoxesReadback)| {
            let measures = boxes
                .fetch(queue, factor)
                .chain(std::iter::repeat(BoxMeasurement::default()));
            list.items(queue)
                .iter()
                .map(to_rect)
                .zip(measures)
                .collect()
        };
        let measured = FrameResult {
            camera_motion: Similarity {
                shift: camera_motion.shift * factor,
                ..camera_motion
            },
            boxes: readbacks.boxes.fetch(queue, factor).collect(),
            objects: readbacks.objects.iter().map(objects).collect(),
            truncated: (readbacks.components.iter()).any(|list| list.overflow(queue) > 0)
                || (readbacks.objects.iter()).any(|(list, _)| list.overflow(queue) > 0),
            moving_fraction: readbacks.moving_fraction.fraction(queue),
            statistics: readbacks.statistics.fetch(queue),
            values: queue
                .fetch(&readbacks.values)
                .iter()
                .flat_map(StageValues::as_slice)
                .copied()
                .collect(),
            snapshots: self
                .snapshots
                .into_iter()
                .map(|readback| readback.map(fetch_snapshot))
                .collect(),
        };
        B::unload(&mut self.buffers.frame);
        state.buffers = Some(self.buffers);
        Ok(measured)
    }
}

/// Analyses a blank frame. That loads the kernels that a stream like this needs, and finds what the
/// device cannot do, before a camera is waiting.
pub fn warm_up<B: Backend>(queue: &mut B, mut state: StreamState<B>) -> Result<()> {
    const SIZE: Size = Size::new(160, 128);
    let input = FrameInput {
        frame: Frame::from_grey(SIZE, vec![0; SIZE.area()])
            .map_err(|error| Error::Refused(error.to_string()))?,
        time: Duration::ZERO,
        elapsed: None,
        queries: vec![BoxQuery {
            rect: Rect::covering(SIZE),
            frames: 1,
        }],
        appearance_count: 0,
        wants_copy: false,
        snapshot_requests: vec![SnapshotRequest::of_width(16)],
    };
    let mut batch = [BatchItem::begin(queue, &mut state, input)?];
    queue_batch(queue, &mut batch).and(queue.wait())
}

//! The worker that every frame goes through. It owns the streams' device memory, analyses their
//! frames in batches, and passes copies of some frames on to the other workers.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::oneshot;

use super::crop_queue::OptionalCrops;
use super::device::Hardware;
use super::fair_queue::{FairQueue, StreamId};
use super::inference_worker::InferenceJob;
use super::snapshot_worker::{FrameSnapshots, SnapshotJob, SnapshotSender};
use super::spare_time::SpareTime;
use super::view_worker::{CutJob, CutRequest};
use super::watchdog::BatchTimer;
use crate::analysis::settings::MotionSettings;
use crate::analysis::{BatchItem, FrameInput, FrameResult, StreamState, queue_batch};
use crate::frame::Frame;
use crate::geometry::Rect;
use crate::infer::{Filter, ModelId, Request, Response};
use crate::metrics::device::{DeviceMetrics, WorkerKind};
use crate::ops::stage::{Stage, StageTimer};
use crate::ops::{Backend, CommandQueue, DeviceFrame, Result};

/// With this many frames waiting, gathering more gains nothing.
const MAX_GATHER: usize = 32;
/// How often idle queues free unused transfer memory, whether or not frames arrive.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Message<B: Backend> {
    Open {
        stream: StreamId,
        priority: u32,
        state: StreamState<B>,
    },
    Stream(StreamId, StreamMessage),
    Close(StreamId),
    AddModel(ModelId, Sender<InferenceJob<B>>),
    RemoveModel(ModelId),
    AddViewWorker(Sender<CutJob<B>>),
}

/// What an open stream can ask for.
pub(super) enum StreamMessage {
    Analyse(Box<FrameInput>, FrameOutputs),
    /// Snapshots of a frame, with no analysis.
    Snapshot(Frame, FrameSnapshots),
    /// Views of the kept frame with this number.
    Cut(u64, CutRequest),
    SetPriority(u32),
    /// As many as the stream was opened with.
    SetMotions(Vec<MotionSettings>),
}

/// Where one frame and its results go once it is analysed.
pub(super) struct FrameOutputs {
    pub inferences: Vec<InferenceRequest>,
    pub snapshots: Option<FrameSnapshots>,
    pub number: u64,
    /// The numbers of the frames, this one included, whose copies are kept for views.
    pub kept: Vec<u64>,
    pub reply: oneshot::Sender<Result<FrameResult>>,
}

/// A [`Request`] whose frame is not on the device yet.
pub(super) struct InferenceRequest {
    pub model: ModelId,
    pub regions: Vec<Rect>,
    pub crops: Option<OptionalCrops>,
    pub filter: Arc<Filter>,
    /// See [`InferenceJob::is_awaited`].
    pub is_awaited: bool,
    pub reply: oneshot::Sender<Result<Response>>,
}

struct Stream<B: Backend> {
    priority: u32,
    state: StreamState<B>,
    /// Copies of pictures that views may still be cut from, with their numbers.
    kept: Vec<(u64, Arc<DeviceFrame<B>>)>,
}

struct InFlightFrame<B: Backend> {
    stream: StreamId,
    outputs: FrameOutputs,
    /// Replaces `outputs.snapshots` once the copies are queued.
    snapshot_job: Option<SnapshotJob<B>>,
}

/// A queue, and the batch that is in flight on it.
struct BatchSlot<B: Backend> {
    queue: B,
    timer: BatchTimer,
    items: Vec<BatchItem<B>>,
    /// One for each item.
    frames: Vec<InFlightFrame<B>>,
    /// Whether all the batch's work could be queued.
    queued: Result<()>,
}

pub(super) struct FrameWorker<H: Hardware> {
    messages: Receiver<Message<H::CommandQueue>>,
    metrics: DeviceMetrics,
    spare_time: SpareTime,
    streams: HashMap<StreamId, Stream<H::CommandQueue>>,
    models: HashMap<ModelId, Sender<InferenceJob<H::CommandQueue>>>,
    snapshots: SnapshotSender<H::CommandQueue>,
    /// `None` until a model needs views.
    views: Option<Sender<CutJob<H::CommandQueue>>>,
    waiting: FairQueue<(StreamId, Box<FrameInput>, FrameOutputs)>,
    /// The frames of [`StreamMessage::Snapshot`] that wait for an idle queue.
    snapshot_frames: Vec<(StreamId, Frame, FrameSnapshots)>,
    idle: Vec<BatchSlot<H::CommandQueue>>,
    in_flight: VecDeque<BatchSlot<H::CommandQueue>>,
    gather_until: Instant,
    trim_at: Instant,
}

impl<H: Hardware> FrameWorker<H> {
    pub fn new(
        messages: Receiver<Message<H::CommandQueue>>,
        queues: Vec<(H::CommandQueue, BatchTimer)>,
        snapshots: SnapshotSender<H::CommandQueue>,
        metrics: DeviceMetrics,
        spare_time: SpareTime,
    ) -> Self {
        let slot = |(queue, timer)| BatchSlot {
            queue,
            timer,
            items: Vec::new(),
            frames: Vec::new(),
            queued: Ok(()),
        };
        Self {
            messages,
            metrics,
            spare_time,
            streams: HashMap::new(),
            models: HashMap::new(),
            snapshots,
            views: None,
            waiting: FairQueue::default(),
            snapshot_frames: Vec::new(),
            idle: queues.into_iter().map(slot).collect(),
            in_flight: VecDeque::new(),
            gather_until: Instant::now(),
            trim_at: Instant::now() + TRIM_INTERVAL,
        }
    }

    /// Runs until the last sender is dropped.
    pub fn run(mut self) {
        while self.gather() {
            // A second batch starts only if it is large: small ones would each pay for every launch.
            let min_frames = if self.in_flight.is_empty() {
                1
            } else {
                H::MAX_BATCH / 2
            };
            if self.waiting.slots() >= min_frames
                && let Some(slot) = self.idle.pop()
            {
                self.launch(slot);
            } else if let Some(slot) = self.in_flight.pop_front() {
                self.complete(slot);
            }
        }
    }

    /// Receives messages, and returns whether the worker is still needed. It waits for a deadline,
    /// never for a particular camera.
    fn gather(&mut self) -> bool {
        while let Ok(message) = self.messages.try_recv() {
            self.accept(message);
        }
        while self.in_flight.is_empty() && self.waiting.is_empty() {
            match self.messages.recv_deadline(self.trim_at) {
                Ok(message) => self.accept(message),
                Err(RecvTimeoutError::Timeout) => self.trim_if_due(),
                Err(RecvTimeoutError::Disconnected) => return false,
            }
        }
        while self.in_flight.is_empty()
            && self.waiting.slots() < self.streams.len().min(MAX_GATHER)
            && let Ok(message) = self.messages.recv_deadline(self.gather_until)
        {
            self.accept(message);
        }
        true
    }

    fn trim_if_due(&mut self) {
        let now = Instant::now();
        if now >= self.trim_at {
            self.trim_at = now + TRIM_INTERVAL;
            for slot in &mut self.idle {
                slot.queue.trim();
            }
        }
    }

    fn accept(&mut self, message: Message<H::CommandQueue>) {
        match message {
            Message::Open {
                stream,
                priority,
                state,
            } => {
                let kept = Vec::new();
                self.streams.insert(
                    stream,
                    Stream {
                        priority,
                        state,
                        kept,
                    },
                );
            }
            Message::Stream(id, message) => self.accept_from_stream(id, message),
            Message::Close(id) => {
                self.streams.remove(&id);
            }
            Message::AddModel(id, worker) => {
                self.models.insert(id, worker);
            }
            Message::RemoveModel(id) => {
                self.models.remove(&id);
            }
            Message::AddViewWorker(worker) => self.views = Some(worker),
        }
    }

    fn accept_from_stream(&mut self, id: StreamId, message: StreamMessage) {
        let Some(stream) = self.streams.get_mut(&id) else {
            return;
        };
        match message {
            StreamMessage::Analyse(input, outputs) => {
                stream.kept.retain(|(number, _)| {
                    outputs.kept.contains(number) && *number != outputs.number
                });
                self.waiting
                    .push(id, stream.priority, 1, (id, input, outputs));
            }
            StreamMessage::Snapshot(frame, wanted) => {
                self.snapshot_frames.push((id, frame, wanted));
                self.copy_snapshot_frames();
            }
            StreamMessage::Cut(number, request) => {
                let kept = stream.kept.iter().find(|(kept, _)| *kept == number);
                if let Some(((_, frame), worker)) = kept.zip(self.views.as_ref()) {
                    let frame = frame.clone();
                    let _ = worker.send(CutJob { frame, request });
                }
            }
            StreamMessage::SetPriority(priority) => stream.priority = priority,
            StreamMessage::SetMotions(motions) => stream.state.set_motions(motions),
        }
    }

    /// Copies the waiting frames for the snapshot worker, if a queue is idle.
    fn copy_snapshot_frames(&mut self) {
        let Some(slot) = self.idle.last_mut() else {
            return;
        };
        for (id, frame, wanted) in self.snapshot_frames.drain(..) {
            let Some(stream) = self.streams.get_mut(&id) else {
                continue;
            };
            slot.timer.begin();
            let began = slot.queue.begin_stage(Stage::Upload);
            let job = self
                .snapshots
                .copy_frame(&mut slot.queue, &mut stream.state, &frame, wanted);
            if slot.timer.end(slot.queue.wait().and(began)).is_ok() {
                self.snapshots.send(job);
            }
        }
    }

    fn launch(&mut self, mut slot: BatchSlot<H::CommandQueue>) {
        slot.timer.begin();
        let began = slot.queue.begin_stage(Stage::Upload);
        for (id, input, outputs) in self.waiting.take(H::MAX_BATCH) {
            let Some(stream) = self.streams.get_mut(&id) else {
                continue;
            };
            let item = BatchItem::begin(&mut slot.queue, &mut stream.state, *input);
            match slot.timer.report_if_fatal(item) {
                Ok(item) => {
                    slot.items.push(item);
                    slot.frames.push(InFlightFrame {
                        stream: id,
                        outputs,
                        snapshot_job: None,
                    });
                }
                Err(error) => {
                    let _ = outputs.reply.send(Err(error));
                }
            }
        }
        slot.queued = began.and_then(|()| queue_batch(&mut slot.queue, &mut slot.items));
        // Snapshots come last, so that they cannot take the memory that any stream's results need.
        for (item, frame) in slot.items.iter().zip(&mut slot.frames) {
            if let Some(wanted) = frame.outputs.snapshots.take() {
                frame.snapshot_job = Some(self.snapshots.copy(&mut slot.queue, item, wanted));
            }
        }
        self.in_flight.push_back(slot);
    }

    fn complete(&mut self, mut slot: BatchSlot<H::CommandQueue>) {
        let outcome = slot.timer.end(slot.queue.wait().and(slot.queued.clone()));
        self.metrics
            .batch(WorkerKind::Frame, slot.items.len(), slot.queue.timings());
        self.spare_time.spend(slot.queue.timings());
        for (mut item, frame) in slot.items.drain(..).zip(slot.frames.drain(..)) {
            let InFlightFrame {
                stream: id,
                outputs,
                snapshot_job,
            } = frame;
            let Some(stream) = self.streams.get_mut(&id) else {
                continue;
            };
            if let Err(error) = &outcome {
                let _ = outputs.reply.send(Err(error.clone()));
                continue;
            }
            if let Some(job) = snapshot_job {
                self.snapshots.send(job);
            }
            if let Some(copy) = item.take_copy() {
                for inference in outputs.inferences {
                    let job = inference.into_job(id, stream.priority, &copy);
                    // If the model's worker has stopped, the closed reply channel tells the stream.
                    if let Some(worker) = self.models.get(&job.request.model) {
                        let _ = worker.send(job);
                    }
                }
                if outputs.kept.contains(&outputs.number) {
                    stream.kept.push((outputs.number, copy));
                }
            }
            let result = item.finish(&slot.queue, &mut stream.state);
            let _ = outputs.reply.send(result);
        }
        self.idle.push(slot);
        self.copy_snapshot_frames();
        self.trim_if_due();
        self.gather_until = Instant::now() + H::FRAME_GATHER_TIMEOUT;
    }
}

impl InferenceRequest {
    fn into_job<B: Backend>(
        self,
        stream: StreamId,
        priority: u32,
        frame: &Arc<DeviceFrame<B>>,
    ) -> InferenceJob<B> {
        InferenceJob {
            stream,
            priority,
            request: Request {
                model: self.model,
                frame: frame.clone(),
                regions: self.regions,
                filter: self.filter,
            },
            crops: self.crops,
            is_awaited: self.is_awaited,
            reply: self.reply,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::analysis::settings::{Pacing, StreamSettings};
    use crate::backend::cpu::Cpu;
    use crate::engine::analyser::{Analyser, StreamHandle};
    use crate::engine::device::Host;
    use crate::engine::snapshot_worker::SnapshotWorker;
    use crate::engine::watchdog::Watchdog;
    use crate::engine::workers::FrameSender;
    use crate::geometry::Size;
    use crate::metrics::device::DeviceUsage;

    struct TestSender(StreamId, Sender<Message<Cpu>>);

    impl FrameSender for TestSender {
        fn id(&self) -> StreamId {
            self.0
        }

        fn send(&self, message: StreamMessage) {
            assert!(self.1.send(Message::Stream(self.0, message)).is_ok());
        }
    }

    /// A worker with no thread and no queues, so its frames stay waiting.
    fn idle_worker(messages: Receiver<Message<Cpu>>) -> FrameWorker<Host> {
        let queue = Cpu::default();
        let timer = Watchdog::start(Duration::MAX)
            .unwrap()
            .register(queue.probe());
        let (_, snapshots) = SnapshotWorker::new((queue, timer));
        let usage = || DeviceUsage {
            streams: 0,
            load: 0,
            device_bytes: 0,
            pinned_bytes: 0,
        };
        let registry = prometheus::Registry::new();
        let metrics = DeviceMetrics::new(&registry, "cpu", "cpu", None, usage).unwrap();
        FrameWorker::new(messages, Vec::new(), snapshots, metrics, SpareTime::new())
    }

    #[test]
    fn a_new_priority_changes_a_streams_share_of_the_batches() {
        let (sender, messages) = crossbeam_channel::unbounded();
        let mut worker = idle_worker(messages);
        let mut analysers = [0, 1].map(|stream| {
            worker.accept(Message::Open {
                stream,
                priority: 1,
                state: StreamState::new(StreamSettings::default(), Vec::new(), None),
            });
            let handle = StreamHandle {
                gpu_index: 0,
                sender: Box::new(TestSender(stream, sender.clone())),
                target: None,
                picture: Default::default(),
                metrics: worker.metrics.views.clone(),
            };
            Analyser::new(handle, Vec::new(), Pacing::Live)
        });
        analysers[1].set_priority(4);

        let frame = Frame::from_grey(Size::new(16, 16), vec![0; 256]).unwrap();
        for _ in 0..10 {
            for analyser in &mut analysers {
                let analysed = analyser.analyse(frame.clone(), Duration::ZERO, &[]);
                assert!(analysed.now_or_never().is_none());
            }
        }
        assert!(worker.gather());
        let mut served = [0, 0];
        for _ in 0..10 {
            served[worker.waiting.take(1)[0].0 as usize] += 1;
        }
        assert_eq!(served, [2, 8]);
    }
}

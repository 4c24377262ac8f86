//! A connection's own thread. It builds the pipeline, keeps its deadlines and takes it down,
//! all of which can block for longer than any task should.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::channel::{FrameChannel, PipelineState};
use super::pipeline::{Pipeline, PipelineContext};
use super::{Decode, DisconnectReason, PipelineCost, ReadMode, Source, admission, file, runtime};
use crate::sync::lock;

/// A sound teardown takes a tenth of a second, or two seconds if the camera does not answer.
const STUCK_TEARDOWN_AFTER: Duration = Duration::from_secs(3);

/// The connections whose threads are alive.
static RUNNING: Mutex<Vec<Arc<FrameChannel>>> = Mutex::new(Vec::new());
static STOPPED: Condvar = Condvar::new();

/// How many pipelines have failed to stop in time, and still hold their threads and memory.
pub fn stuck_teardowns() -> usize {
    let is_stuck = |closed_at: Instant| closed_at.elapsed() > STUCK_TEARDOWN_AFTER;
    lock(&RUNNING)
        .iter()
        .filter(|channel| channel.state().closed_at.is_some_and(is_stuck))
        .count()
}

/// Blocks, for a few seconds at most, until the pipelines of closed connections have stopped.
/// Call it before exiting, so that cameras get their TEARDOWN and no decoder is left running.
/// Says whether all have.
pub fn wait_for_teardowns() -> bool {
    let is_closing = |channel: &Arc<FrameChannel>| channel.state().closed_at.is_some();
    let any_closing = |running: &mut Vec<Arc<FrameChannel>>| running.iter().any(is_closing);
    let waited = STOPPED.wait_timeout_while(lock(&RUNNING), STUCK_TEARDOWN_AFTER, any_closing);
    waited.is_ok_and(|(running, _)| running.is_empty())
}

/// A place in [`RUNNING`].
struct Registration(Arc<FrameChannel>);

impl Registration {
    fn new(channel: Arc<FrameChannel>) -> Self {
        lock(&RUNNING).push(channel.clone());
        Self(channel)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|channel| !Arc::ptr_eq(channel, &self.0));
        STOPPED.notify_all();
    }
}

pub(super) fn spawn(job: PipelineContext) {
    let channel = job.channel.clone();
    if let Some(mistake) = &job.settings.config_error {
        return channel.close(DisconnectReason::Misconfigured(mistake.clone()));
    }
    let admit = |stream| admission::admit(stream, PipelineCost::of(&job.settings), &channel);
    let permit = match job.settings.stream.map(admit).transpose() {
        Ok(permit) => permit,
        Err(end) => return channel.close(end),
    };
    let registration = Registration::new(channel.clone());
    let span = tracing::Span::current();
    let work = move || {
        if catch_unwind(AssertUnwindSafe(|| span.in_scope(|| supervise(job)))).is_err() {
            registration.0.close(DisconnectReason::Host(
                "the pipeline's thread panicked".into(),
            ));
        }
        drop(permit);
        drop(registration);
    };
    if let Err(error) = std::thread::Builder::new()
        .name("ingest".into())
        .spawn(work)
    {
        channel.close(DisconnectReason::Host(format!(
            "cannot start a thread: {error}"
        )));
    }
}

fn supervise(mut job: PipelineContext) {
    if job.target.is_some() && job.settings.decode != Decode::Software {
        runtime::load_nvdec();
    }
    loop {
        let pipeline = match runtime::init().and_then(|()| Pipeline::start(&job)) {
            Ok(pipeline) => pipeline,
            Err(end) => return job.channel.close(end),
        };
        let mut end = watch(&job);
        if let Source::File(path) = &job.settings.source {
            pipeline.drain();
            let gave_frames = job.channel.state().run.last_frame.is_some();
            end = file::classify_end(path, end, gave_frames, &job.channel);
        }
        if job.channel.state().run.needs_rotation {
            job.rotates = true;
        } else if end == DisconnectReason::Finished && job.mode == ReadMode::Live {
            job.restarted = true;
        } else if nvdec_refused(&job, &end) {
            tracing::warn!(cause = %end, "NVDEC gave no picture; trying software decoding");
            job.settings.decode = Decode::Software;
        } else {
            return job.channel.close(end);
        }
        drop(pipeline);
        let mut state = job.channel.state();
        if state.closed_at.is_some() {
            return;
        }
        state.run = PipelineState::default();
    }
}

/// NVDEC refuses a size or a profile in many ways, and all of them come before the first picture.
fn nvdec_refused(job: &PipelineContext, end: &DisconnectReason) -> bool {
    let state = job.channel.state();
    job.settings.decode == Decode::Auto
        && state.run.used_nvdec
        && state.run.last_frame.is_none()
        && matches!(
            end,
            DisconnectReason::Decoding(_)
                | DisconnectReason::NoPicture { .. }
                | DisconnectReason::BadFile { .. }
        )
}

/// Waits for the pipeline to end, or for a camera to miss a deadline.
fn watch(job: &PipelineContext) -> DisconnectReason {
    let started = Instant::now();
    loop {
        let patience = match job.settings.source {
            Source::File(_) => Ok(Duration::MAX),
            Source::Camera(_) => time_left(job, started),
        };
        match patience.map(|time| job.channel.wait_for_outcome(time)) {
            Ok(None) => {}
            Ok(Some(end)) | Err(end) => return end,
        }
    }
}

/// rtspsrc reports neither a silent camera nor a vanished one in useful time, so these deadlines
/// run on the host's own clock.
fn time_left(job: &PipelineContext, started: Instant) -> Result<Duration, DisconnectReason> {
    let (state, timeouts) = (job.channel.state(), job.settings.timeouts);
    let left = |limit: Duration, since: Option<Instant>| {
        limit.checked_sub(since.unwrap_or(started).elapsed())
    };
    let for_packets = left(timeouts.packets, state.run.last_packet)
        .ok_or(DisconnectReason::Silent(timeouts.packets))?;
    let for_picture =
        left(timeouts.picture, state.run.last_frame).ok_or(DisconnectReason::NoPicture {
            waited: timeouts.picture,
            phase: state.phase,
        })?;
    Ok(for_packets.min(for_picture))
}

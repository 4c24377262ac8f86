//! A connection's own thread. It builds the pipeline, keeps its deadlines and takes it down,
//! all of which can block for longer than any task should.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::inbox::{Inbox, Run};
use super::pipeline::{Job, Pipeline};
use super::{Cost, Decode, End, Mode, Source, admission, file, runtime};
use crate::sync::lock;

/// A sound teardown takes a tenth of a second, or two seconds if the camera does not answer.
const TEARDOWN_DEADLINE: Duration = Duration::from_secs(3);

/// The connections whose threads are alive.
static RUNNING: Mutex<Vec<Arc<Inbox>>> = Mutex::new(Vec::new());
static STOPPED: Condvar = Condvar::new();

/// How many pipelines have failed to stop in time, and still hold their threads and memory.
pub fn stuck_teardowns() -> usize {
    let is_stuck = |closed_at: Instant| closed_at.elapsed() > TEARDOWN_DEADLINE;
    lock(&RUNNING)
        .iter()
        .filter(|inbox| inbox.state().closed_at.is_some_and(is_stuck))
        .count()
}

/// Blocks, for a few seconds at most, until the pipelines of closed connections have stopped.
/// Call it before exiting, so that cameras get their TEARDOWN and no decoder is left running.
/// Says whether all have.
pub fn wait_for_teardowns() -> bool {
    let is_closing = |inbox: &Arc<Inbox>| inbox.state().closed_at.is_some();
    let any_closing = |running: &mut Vec<Arc<Inbox>>| running.iter().any(is_closing);
    let waited = STOPPED.wait_timeout_while(lock(&RUNNING), TEARDOWN_DEADLINE, any_closing);
    waited.is_ok_and(|(running, _)| running.is_empty())
}

/// A place in [`RUNNING`].
struct Registration(Arc<Inbox>);

impl Registration {
    fn new(inbox: Arc<Inbox>) -> Self {
        lock(&RUNNING).push(inbox.clone());
        Self(inbox)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|inbox| !Arc::ptr_eq(inbox, &self.0));
        STOPPED.notify_all();
    }
}

pub(super) fn spawn(job: Job) {
    let inbox = job.inbox.clone();
    if let Some(mistake) = &job.settings.mistake {
        return inbox.close(End::Misconfigured(mistake.clone()));
    }
    let admit = |stream| admission::admit(stream, Cost::of(&job.settings), &inbox);
    let permit = match job.settings.stream.map(admit).transpose() {
        Ok(permit) => permit,
        Err(end) => return inbox.close(end),
    };
    let registration = Registration::new(inbox.clone());
    let span = tracing::Span::current();
    let work = move || {
        if catch_unwind(AssertUnwindSafe(|| span.in_scope(|| supervise(job)))).is_err() {
            registration
                .0
                .close(End::Host("the pipeline's thread panicked".into()));
        }
        drop(permit);
        drop(registration);
    };
    if let Err(error) = std::thread::Builder::new()
        .name("ingest".into())
        .spawn(work)
    {
        inbox.close(End::Host(format!("cannot start a thread: {error}")));
    }
}

fn supervise(mut job: Job) {
    if job.target.is_some() && job.settings.decode != Decode::Software {
        runtime::load_nvdec();
    }
    loop {
        let pipeline = match runtime::init().and_then(|()| Pipeline::start(&job)) {
            Ok(pipeline) => pipeline,
            Err(end) => return job.inbox.close(end),
        };
        let mut end = watch(&job);
        if let Source::File(path) = &job.settings.source {
            pipeline.drain();
            let gave_pictures = job.inbox.state().run.last_picture.is_some();
            end = file::verdict(path, end, gave_pictures, &job.inbox);
        }
        if job.inbox.state().run.needs_turning {
            job.turning = true;
        } else if end == End::Finished && job.mode == Mode::Live {
            job.restarted = true;
        } else if nvdec_refused(&job, &end) {
            tracing::warn!(cause = %end, "NVDEC gave no picture; trying software decoding");
            job.settings.decode = Decode::Software;
        } else {
            return job.inbox.close(end);
        }
        drop(pipeline);
        let mut state = job.inbox.state();
        if state.closed_at.is_some() {
            return;
        }
        state.run = Run::default();
    }
}

/// NVDEC refuses a size or a profile in many ways, and all of them come before the first picture.
fn nvdec_refused(job: &Job, end: &End) -> bool {
    let state = job.inbox.state();
    job.settings.decode == Decode::Auto
        && state.run.used_nvdec
        && state.run.last_picture.is_none()
        && matches!(
            end,
            End::Decoding(_) | End::NoPicture { .. } | End::BadFile { .. }
        )
}

/// Waits for the pipeline to end, or for a camera to miss a deadline.
fn watch(job: &Job) -> End {
    let started = Instant::now();
    loop {
        let patience = match job.settings.source {
            Source::File(_) => Ok(Duration::MAX),
            Source::Camera(_) => time_left(job, started),
        };
        match patience.map(|time| job.inbox.wait_for_outcome(time)) {
            Ok(None) => {}
            Ok(Some(end)) | Err(end) => return end,
        }
    }
}

/// rtspsrc reports neither a silent camera nor a vanished one in useful time, so these deadlines
/// run on the host's own clock.
fn time_left(job: &Job, started: Instant) -> Result<Duration, End> {
    let (state, timeouts) = (job.inbox.state(), job.settings.timeouts);
    let left = |limit: Duration, since: Option<Instant>| {
        limit.checked_sub(since.unwrap_or(started).elapsed())
    };
    let for_packets =
        left(timeouts.packets, state.run.last_packet).ok_or(End::Silent(timeouts.packets))?;
    let for_picture = left(timeouts.picture, state.run.last_picture).ok_or(End::NoPicture {
        waited: timeouts.picture,
        phase: state.phase,
    })?;
    Ok(for_packets.min(for_picture))
}

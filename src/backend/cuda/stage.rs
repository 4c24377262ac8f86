//! Times a batch's stages with CUDA events, and has the GPU write its current stage to pinned
//! memory for the watchdog.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags};
use cudarc::driver::{DriverError, result};

use super::Cuda;
use super::context::Context;
use super::memory::PinnedBlock;
use crate::ops::Result;
use crate::ops::stage::{Stage, StageProbe, StageTimer};

struct Event {
    handle: usize,
    context: Context,
}

impl Event {
    fn new(context: &Context) -> Result<Self> {
        // A blocking event lets the worker's thread sleep, where the default would spin on a core.
        let handle = result::event::create(CUevent_flags::CU_EVENT_BLOCKING_SYNC)? as usize;
        Ok(Self {
            handle,
            context: context.clone(),
        })
    }

    fn raw(&self) -> sys::CUevent {
        self.handle as sys::CUevent
    }

    /// The time since `start`. cudarc's wrapper calls a version of `cuEventElapsedTime` that
    /// drivers before 570 lack, so the symbol is loaded here.
    fn since(&self, start: &Self) -> Result<Duration> {
        type ElapsedTime =
            unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;
        static CALL: OnceLock<Option<ElapsedTime>> = OnceLock::new();
        let mut milliseconds = 0.0;
        // SAFETY: that is the function's signature in cuda.h, and both events are live.
        unsafe {
            let call = CALL.get_or_init(|| {
                sys::culib()
                    .get(b"cuEventElapsedTime\0")
                    .ok()
                    .map(|call| *call)
            });
            let call = call.ok_or(DriverError(sys::CUresult::CUDA_ERROR_NOT_FOUND))?;
            call(&mut milliseconds, start.raw(), self.raw()).result()?;
        }
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is not used again.
        self.context
            .release(|| unsafe { result::event::destroy(self.raw()) });
    }
}

struct Progress {
    /// The GPU writes each stage's number here as it begins it.
    stage: PinnedBlock,
    compiling: AtomicBool,
}

impl StageProbe for Progress {
    fn stage(&self) -> Stage {
        // SAFETY: the block holds one aligned word, which the GPU writes whole.
        let number = unsafe { self.stage.start().cast::<u32>().read_volatile() };
        Stage::ALL[number as usize % Stage::ALL.len()]
    }

    fn is_compiling(&self) -> bool {
        self.compiling.load(Ordering::Relaxed)
    }
}

pub(super) struct StageEvents {
    progress: Arc<Progress>,
    /// Reused from batch to batch: one event for each of `stages`.
    events: Vec<Event>,
    /// The stage that begins at each event. `None` is the end of a submission.
    stages: Vec<Option<Stage>>,
    timings: Vec<(Stage, Duration)>,
}

impl StageEvents {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let stage = PinnedBlock::new(context, size_of::<u32>())?;
        let progress = Arc::new(Progress {
            stage,
            compiling: AtomicBool::new(false),
        });
        Ok(Self {
            progress,
            events: Vec::new(),
            stages: Vec::new(),
            timings: Vec::new(),
        })
    }

    pub(super) fn while_compiling<T>(&self, compile: impl FnOnce() -> T) -> T {
        self.progress.compiling.store(true, Ordering::Relaxed);
        let compiled = compile();
        self.progress.compiling.store(false, Ordering::Relaxed);
        compiled
    }

    /// Whether every recorded event has been waited for.
    pub(super) fn is_idle(&self) -> bool {
        self.stages.is_empty()
    }

    /// Blocks until the last recorded event, and computes the timings of the stages before it.
    pub(super) fn wait(&mut self) -> Result<()> {
        let events = &self.events[..self.stages.len()];
        if let Some(last) = events.last() {
            // SAFETY: the event is live.
            unsafe { result::event::synchronize(last.raw()) }?;
        }
        self.timings.clear();
        for (stage, pair) in self.stages.drain(..).zip(events.windows(2)) {
            if let Some(stage) = stage {
                self.timings.push((stage, pair[1].since(&pair[0])?));
            }
        }
        Ok(())
    }
}

impl Cuda {
    pub(super) fn record_event(&mut self, stage: Option<Stage>) -> Result<()> {
        let stream = self.stream()?;
        let index = self.stage_events.stages.len();
        if index == self.stage_events.events.len() {
            self.stage_events
                .events
                .push(Event::new(self.device().context())?);
        }
        // SAFETY: the event and the CUDA stream are live.
        unsafe { result::event::record(self.stage_events.events[index].raw(), stream) }?;
        self.stage_events.stages.push(stage);
        Ok(())
    }
}

impl StageTimer for Cuda {
    fn begin_stage(&mut self, stage: Stage) -> Result<()> {
        self.record_event(Some(stage))?;
        let word = self.stage_events.progress.stage.start() as u64;
        // SAFETY: with unified addressing the GPU reaches pinned memory at the host's address.
        Ok(unsafe { sys::cuMemsetD32Async(word, stage as u32, 1, self.stream()?) }.result()?)
    }

    fn timings(&self) -> &[(Stage, Duration)] {
        &self.stage_events.timings
    }

    fn probe(&self) -> Arc<dyn StageProbe> {
        self.stage_events.progress.clone()
    }
}

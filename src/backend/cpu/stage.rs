//! Times the stages of a batch with the host's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::Cpu;
use crate::ops::Result;
use crate::ops::stage::{Stage, StageProbe, StageTimer};

#[derive(Default)]
struct Progress {
    stage: AtomicUsize,
    compiling: AtomicBool,
}

impl StageProbe for Progress {
    fn stage(&self) -> Stage {
        Stage::ALL[self.stage.load(Ordering::Relaxed)]
    }

    fn is_compiling(&self) -> bool {
        self.compiling.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Stopwatch {
    progress: Arc<Progress>,
    since: Option<Instant>,
    running: Vec<(Stage, Duration)>,
    finished: Vec<(Stage, Duration)>,
}

impl Stopwatch {
    pub(super) fn while_compiling<T>(&self, compile: impl FnOnce() -> T) -> T {
        self.progress.compiling.store(true, Ordering::Relaxed);
        let compiled = compile();
        self.progress.compiling.store(false, Ordering::Relaxed);
        compiled
    }

    pub(super) fn stop(&mut self) {
        if let Some(since) = self.since.take() {
            self.running.push((self.progress.stage(), since.elapsed()));
        }
    }

    pub(super) fn finish(&mut self) {
        self.stop();
        self.finished.clear();
        self.finished.append(&mut self.running);
    }
}

impl StageTimer for Cpu {
    fn begin_stage(&mut self, stage: Stage) -> Result<()> {
        self.stopwatch.stop();
        self.stopwatch
            .progress
            .stage
            .store(stage as usize, Ordering::Relaxed);
        self.stopwatch.since = Some(Instant::now());
        Ok(())
    }

    fn timings(&self) -> &[(Stage, Duration)] {
        &self.stopwatch.finished
    }

    fn probe(&self) -> Arc<dyn StageProbe> {
        self.stopwatch.progress.clone()
    }
}

//! Compiles a stream's kernels on a background thread, so that NVRTC never blocks the frame worker.

use std::sync::{Arc, Weak};

use super::watchdog::BatchTimer;
use crate::analysis::settings::{FlowSettings, KernelSource, MotionSettings, StreamSettings};
use crate::analysis::{StreamState, warm_up};
use crate::ops::{Backend, Result};

pub(super) struct KernelCache<B: Backend> {
    /// The kinds of stream whose kernels are loaded: by flow, and by whether they detect motion.
    warmed_up: Vec<(FlowSettings, bool)>,
    programs: Vec<(KernelSource, Weak<B::Program>)>,
}

impl<B: Backend> Default for KernelCache<B> {
    fn default() -> Self {
        Self {
            warmed_up: Vec::new(),
            programs: Vec::new(),
        }
    }
}

impl<B: Backend> KernelCache<B> {
    /// The state for a new stream, with its kernels loaded. `new_queue` is only called if there is
    /// work for the device.
    pub fn state(
        &mut self,
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
        new_queue: impl Fn() -> Result<(B, BatchTimer)>,
    ) -> Result<StreamState<B>> {
        let kind = (settings.flow, !motions.is_empty());
        if !self.warmed_up.contains(&kind) {
            let (mut queue, timer) = new_queue()?;
            let warm_up_settings = StreamSettings {
                flow: settings.flow,
                ..StreamSettings::default()
            };
            timer.begin();
            timer.end(warm_up(
                &mut queue,
                StreamState::new(warm_up_settings, motions.clone(), None),
            ))?;
            self.warmed_up.push(kind);
        }
        let program = settings
            .kernel
            .as_ref()
            .map(|source| self.program(source, new_queue));
        Ok(StreamState::new(settings, motions, program.transpose()?))
    }

    fn program(
        &mut self,
        source: &KernelSource,
        new_queue: impl Fn() -> Result<(B, BatchTimer)>,
    ) -> Result<Arc<B::Program>> {
        self.programs
            .retain(|(_, program)| program.strong_count() > 0);
        let known = self.programs.iter().find(|(known, _)| known == source);
        if let Some(program) = known.and_then(|(_, program)| program.upgrade()) {
            return Ok(program);
        }
        let (mut queue, timer) = new_queue()?;
        let program = Arc::new(
            timer.report_if_fatal(queue.compile(&source.path.to_string_lossy(), &source.text))?,
        );
        self.programs
            .push((source.clone(), Arc::downgrade(&program)));
        Ok(program)
    }
}

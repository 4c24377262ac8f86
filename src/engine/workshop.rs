//! Gets a stream ready off the lanes, where compiling holds up no camera.

use std::sync::{Arc, Weak};

use super::supervisor::Watch;
use crate::analysis::settings::{FlowSettings, KernelSource, MotionSettings, StreamSettings};
use crate::analysis::{State, rehearse};
use crate::ops::{Backend, Result};

pub(super) struct Workshop<B: Backend> {
    /// The kinds of stream whose kernels are loaded: by flow, and by whether they detect motion.
    rehearsed: Vec<(FlowSettings, bool)>,
    programs: Vec<(KernelSource, Weak<B::Program>)>,
}

impl<B: Backend> Default for Workshop<B> {
    fn default() -> Self {
        Self {
            rehearsed: Vec::new(),
            programs: Vec::new(),
        }
    }
}

impl<B: Backend> Workshop<B> {
    /// `new_queue` is only called if there is work for the device.
    pub fn state(
        &mut self,
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
        new_queue: impl Fn() -> Result<(B, Watch)>,
    ) -> Result<State<B>> {
        let kind = (settings.flow, !motions.is_empty());
        if !self.rehearsed.contains(&kind) {
            let (mut queue, watch) = new_queue()?;
            let understudy = StreamSettings {
                flow: settings.flow,
                ..StreamSettings::default()
            };
            watch.begin();
            watch.end(rehearse(
                &mut queue,
                State::new(understudy, motions.clone(), None),
            ))?;
            self.rehearsed.push(kind);
        }
        let program = settings
            .kernel
            .as_ref()
            .map(|source| self.program(source, new_queue));
        Ok(State::new(settings, motions, program.transpose()?))
    }

    fn program(
        &mut self,
        source: &KernelSource,
        new_queue: impl Fn() -> Result<(B, Watch)>,
    ) -> Result<Arc<B::Program>> {
        self.programs
            .retain(|(_, program)| program.strong_count() > 0);
        let known = self.programs.iter().find(|(known, _)| known == source);
        if let Some(program) = known.and_then(|(_, program)| program.upgrade()) {
            return Ok(program);
        }
        let (mut queue, watch) = new_queue()?;
        let program =
            Arc::new(watch.screen(queue.compile(&source.path.to_string_lossy(), &source.text))?);
        self.programs
            .push((source.clone(), Arc::downgrade(&program)));
        Ok(program)
    }
}

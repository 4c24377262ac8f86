//! A camera's GPU and its analyser there, and what becomes of both when the camera goes down.

use super::CameraSpec;
use super::down_reason::DownReason;
use crate::analysis::settings::Pacing;
use crate::engine::{Analyser, Engine, GpuAssignment};
use crate::ingest::DecodedFrame;
use crate::ops;

pub struct Placement {
    engine: Engine,
    /// Outlives an analyser, so that the load balancer keeps the video's measured size and rate.
    assignment: Option<GpuAssignment>,
    /// The analyser between two attempts. Keeping it while the camera is away reserves its GPU
    /// memory for when the camera is back.
    idle_analyser: Option<Analyser>,
}

impl Placement {
    pub fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            assignment: None,
            idle_analyser: None,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The analyser of the previous attempt, or else a new one. `on_gpu` is told which GPU a new
    /// one is for, before its kernels are compiled.
    pub async fn take_analyser(
        &mut self,
        spec: &CameraSpec,
        on_gpu: impl FnOnce(Option<u32>),
    ) -> ops::Result<Analyser> {
        if let Some(analyser) = self.idle_analyser.take() {
            return Ok(analyser);
        }
        let settings = &spec.config.analysis;
        let detectors = spec.detectors.clone();
        let assignment = match &mut self.assignment {
            Some(assignment) => assignment,
            unassigned => {
                let assigned = self.engine.assign_gpu(settings, &detectors);
                unassigned.insert(assigned.map_err(engine_error)?)
            }
        };
        on_gpu(self.engine.device_of(assignment).number());
        self.engine
            .open(assignment, settings, detectors, Pacing::Live)
            .await
            .map_err(engine_error)
    }

    pub fn return_analyser(&mut self, analyser: Analyser) {
        self.idle_analyser = Some(analyser);
    }

    /// Gives the priority and the detectors of `spec` to the analyser, which is `in_use` during an
    /// attempt. Returns `false` if that cannot be done, because the detectors have other models.
    pub fn tune(&mut self, spec: &CameraSpec, in_use: Option<&mut Analyser>) -> bool {
        let detectors = spec.detectors.clone();
        if let Some(assignment) = &mut self.assignment {
            assignment.set_detectors(&detectors);
        }
        let Some(analyser) = in_use.or(self.idle_analyser.as_mut()) else {
            return true;
        };
        analyser.set_priority(spec.config.analysis.priority);
        analyser.set_detectors(detectors)
    }

    /// Tells the load balancer of a frame that follows `frames_before` others, analysed or dropped.
    /// Fails if the balancer moves the camera to another GPU.
    pub fn measure(
        &mut self,
        decoded: &DecodedFrame,
        frames_before: u64,
    ) -> Result<(), DownReason> {
        let Some(assignment) = &mut self.assignment else {
            return Ok(());
        };
        assignment.note_idle(decoded.skipped);
        if assignment.measure(decoded.frame.size(), decoded.time, frames_before) {
            return Err(DownReason::Rebalanced);
        }
        Ok(())
    }

    /// Chooses the GPU of the next attempt, and drops the analyser unless it can serve that one.
    pub fn prepare_retry(&mut self, reason: &DownReason, was_up: bool) {
        let analyser = self.idle_analyser.take();
        let Some(assignment) = &mut self.assignment else {
            return;
        };
        assignment.interrupt();
        match reason {
            DownReason::Source(_) => {
                // The tracks have ended anyway, so a move costs nothing now.
                let has_moved = was_up && assignment.rebalance();
                if !has_moved {
                    self.idle_analyser = analyser;
                }
            }
            DownReason::Engine(ops::Error::OutOfMemory { .. }) => assignment.move_after_oom(),
            DownReason::Reconfigured(_) => self.assignment = None,
            _ => {}
        }
    }
}

/// An error that the back end has not classified counts as a refusal of the camera's settings.
fn engine_error(error: anyhow::Error) -> ops::Error {
    match error.downcast_ref::<ops::Error>() {
        Some(classified) => classified.clone(),
        None => ops::Error::Refused(format!("{error:#}")),
    }
}

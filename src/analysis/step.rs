//! The order in which a batch goes through the frame lane.

use std::sync::Arc;

use super::batch::Work;
use super::{camera, flow, motion};
use crate::ops::background::Scene;
use crate::ops::follow::RememberJob;
use crate::ops::stage::Stage;
use crate::ops::{Backend, Result, custom, prepare, statistics};

/// One operator, or a few that belong together, over a whole batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Prepare,
    Statistics,
    LucasKanade,
    CameraMotion,
    Corners,
    Flow,
    Background,
    CleanMask,
    Components,
    Blobs,
    Remember,
    Follow,
}

impl Step {
    /// Lucas-Kanade reads the previous frame's corners, so it comes before they are replaced.
    pub const ALL: [Self; 12] = [
        Self::Prepare,
        Self::Statistics,
        Self::LucasKanade,
        Self::CameraMotion,
        Self::Corners,
        Self::Flow,
        Self::Background,
        Self::CleanMask,
        Self::Components,
        Self::Blobs,
        Self::Remember,
        Self::Follow,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Prepare => "prepare",
            Self::Statistics => "statistics",
            Self::LucasKanade => "Lucas-Kanade",
            Self::CameraMotion => "camera motion",
            Self::Corners => "corners",
            Self::Flow => "flow",
            Self::Background => "background",
            Self::CleanMask => "mask morphology",
            Self::Components => "components",
            Self::Blobs => "blobs",
            Self::Remember => "flow history",
            Self::Follow => "flow in boxes",
        }
    }

    fn stage(self) -> Stage {
        match self {
            Self::Prepare | Self::Statistics => Stage::Prepare,
            Self::LucasKanade | Self::CameraMotion | Self::Corners => Stage::Camera,
            Self::Flow => Stage::Flow,
            Self::Background => Stage::Motion,
            Self::CleanMask | Self::Components | Self::Blobs | Self::Remember | Self::Follow => {
                Stage::Postprocess
            }
        }
    }

    pub fn queue<B: Backend>(self, queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
        match self {
            Self::Prepare => queue_pyramids(queue, batch),
            Self::Statistics => queue_statistics(queue, batch),
            Self::LucasKanade => camera::queue_pairs(queue, batch),
            Self::CameraMotion => camera::queue_motion(queue, batch),
            Self::Corners => camera::queue_corners(queue, batch),
            Self::Flow => flow::queue_fields(queue, batch),
            Self::Background => motion::queue_masks(queue, batch),
            Self::CleanMask => motion::queue_cleaning(queue, batch),
            Self::Components => motion::queue_components(queue, batch),
            Self::Blobs => motion::queue_objects(queue, batch),
            Self::Remember => queue_history(queue, batch),
            Self::Follow => queue_following(queue, batch),
        }
    }
}

/// Queues every step, then the streams' own kernels, then the download of the results.
pub fn queue_batch<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    for steps in Step::ALL.chunk_by(|a, b| a.stage() == b.stage()) {
        queue.enter(steps[0].stage())?;
        steps.iter().try_for_each(|step| step.queue(queue, batch))?;
    }
    queue_programs(queue, batch)?;
    for work in batch.iter_mut() {
        work.ask_for_results(queue)?;
    }
    // Snapshots come last, so that they cannot take the memory that any stream's results need.
    for work in batch {
        work.ask_for_stills(queue)?;
    }
    queue.submit()
}

fn queue_pyramids<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    queue.prepare(batch.iter_mut().flat_map(|Work { planes, input, .. }| {
        let job = |luma, chroma| prepare::Job {
            picture: &planes.picture,
            factor: planes.factor,
            luma,
            chroma,
        };
        // A first frame stands in for the one before it, so that later stages see no motion.
        let previous = input
            .elapsed
            .is_none()
            .then_some(job(&mut planes.previous, None));
        previous
            .into_iter()
            .chain([job(&mut planes.luma, Some(&mut planes.chroma))])
    }))
}

fn queue_statistics<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    queue.statistics(batch.iter_mut().map(|Work { planes, .. }| statistics::Job {
        luma: &planes.luma,
        previous: &planes.previous,
        tiles: &mut planes.tiles,
    }))
}

fn queue_history<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    queue.remember(batch.iter_mut().map(|Work { planes, .. }| RememberJob {
        flow: &planes.flow.field,
        camera: &planes.camera.motion,
        history: &mut planes.history,
    }))
}

fn queue_following<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    queue.follow(batch.iter_mut().flat_map(|Work { planes, .. }| {
        let of_motions = planes.motions.iter_mut().map(|motion| &mut motion.boxes);
        of_motions.chain([&mut planes.boxes]).map(|boxes| {
            let scene = Scene {
                luma: &planes.luma.levels()[1],
                chroma: &planes.chroma,
            };
            boxes.job(scene, &planes.flow.field, &planes.history)
        })
    }))
}

/// The streams that name the same file share a launch.
fn queue_programs<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    let mut programs: Vec<_> = batch
        .iter()
        .filter_map(|work| work.program.clone())
        .collect();
    programs.sort_by_key(Arc::as_ptr);
    programs.dedup_by(|a, b| Arc::ptr_eq(a, b));
    for program in programs {
        queue.enter(Stage::Kernel)?;
        let runs_it = |work: &&mut Work<B>| {
            work.program
                .as_ref()
                .is_some_and(|own| Arc::ptr_eq(own, &program))
        };
        let jobs = batch
            .iter_mut()
            .filter(runs_it)
            .map(|Work { planes, input, .. }| custom::Job {
                luma: &planes.luma.levels()[0],
                mask: planes.motions.first().map(|motion| &motion.mask),
                flow: &planes.flow.field,
                corners: &planes.camera.corners,
                factor: planes.factor,
                seconds: input.elapsed.unwrap_or_default().as_secs_f32(),
                values: &mut planes.values,
            });
        queue.run_program(&program, jobs)?;
    }
    Ok(())
}

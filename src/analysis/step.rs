//! The order in which a batch goes through the frame lane.

use std::sync::Arc;

use super::batch::BatchItem;
use super::{camera_motion, flow, motion};
use crate::ops::background::CoarseFrame;
use crate::ops::box_flow::RecordFlowJob;
use crate::ops::stage::Stage;
use crate::ops::{Backend, Result, custom, luma_pyramid, statistics};

/// One operator, or a few that belong together, over a whole batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    LumaPyramid,
    Statistics,
    LucasKanade,
    CameraMotion,
    Corners,
    Flow,
    Background,
    CleanMask,
    Components,
    Blobs,
    RecordFlow,
    BoxFlow,
}

impl Step {
    /// Lucas-Kanade reads the previous frame's corners, so it comes before they are replaced.
    pub const ALL: [Self; 12] = [
        Self::LumaPyramid,
        Self::Statistics,
        Self::LucasKanade,
        Self::CameraMotion,
        Self::Corners,
        Self::Flow,
        Self::Background,
        Self::CleanMask,
        Self::Components,
        Self::Blobs,
        Self::RecordFlow,
        Self::BoxFlow,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LumaPyramid => "prepare",
            Self::Statistics => "statistics",
            Self::LucasKanade => "Lucas-Kanade",
            Self::CameraMotion => "camera motion",
            Self::Corners => "corners",
            Self::Flow => "flow",
            Self::Background => "background",
            Self::CleanMask => "mask morphology",
            Self::Components => "components",
            Self::Blobs => "blobs",
            Self::RecordFlow => "flow history",
            Self::BoxFlow => "flow in boxes",
        }
    }

    fn stage(self) -> Stage {
        match self {
            Self::LumaPyramid | Self::Statistics => Stage::Prepare,
            Self::LucasKanade | Self::CameraMotion | Self::Corners => Stage::CameraMotion,
            Self::Flow => Stage::Flow,
            Self::Background => Stage::Motion,
            Self::CleanMask | Self::Components | Self::Blobs | Self::RecordFlow | Self::BoxFlow => {
                Stage::Postprocess
            }
        }
    }

    pub fn queue<B: Backend>(self, queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
        match self {
            Self::LumaPyramid => queue_pyramids(queue, batch),
            Self::Statistics => queue_statistics(queue, batch),
            Self::LucasKanade => camera_motion::queue_lucas_kanade(queue, batch),
            Self::CameraMotion => camera_motion::queue_motion(queue, batch),
            Self::Corners => camera_motion::queue_corners(queue, batch),
            Self::Flow => flow::queue_fields(queue, batch),
            Self::Background => motion::queue_masks(queue, batch),
            Self::CleanMask => motion::queue_morphology(queue, batch),
            Self::Components => motion::queue_components(queue, batch),
            Self::Blobs => motion::queue_objects(queue, batch),
            Self::RecordFlow => queue_history(queue, batch),
            Self::BoxFlow => queue_box_flow(queue, batch),
        }
    }
}

/// Queues every step, then the streams' own kernels, then the download of the results.
pub fn queue_batch<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    for steps in Step::ALL.chunk_by(|a, b| a.stage() == b.stage()) {
        queue.begin_stage(steps[0].stage())?;
        steps.iter().try_for_each(|step| step.queue(queue, batch))?;
    }
    queue_programs(queue, batch)?;
    for item in batch.iter_mut() {
        item.read_results(queue)?;
    }
    // Snapshots come last, so that they cannot take the memory that any stream's results need.
    for item in batch {
        item.read_snapshots(queue)?;
    }
    queue.submit()
}

fn queue_pyramids<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.luma_pyramid(
        batch
            .iter_mut()
            .flat_map(|BatchItem { buffers, input, .. }| {
                let job = |luma, chroma| luma_pyramid::Job {
                    frame: &buffers.frame,
                    factor: buffers.factor,
                    luma,
                    chroma,
                };
                // A first frame stands in for the one before it, so that later stages see no motion.
                let previous = input
                    .elapsed
                    .is_none()
                    .then_some(job(&mut buffers.previous, None));
                previous
                    .into_iter()
                    .chain([job(&mut buffers.luma, Some(&mut buffers.chroma))])
            }),
    )
}

fn queue_statistics<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.statistics(
        batch
            .iter_mut()
            .map(|BatchItem { buffers, .. }| statistics::Job {
                luma: &buffers.luma,
                previous: &buffers.previous,
                tiles: &mut buffers.tiles,
            }),
    )
}

fn queue_history<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.record_flow(
        batch
            .iter_mut()
            .map(|BatchItem { buffers, .. }| RecordFlowJob {
                flow: &buffers.flow.field,
                camera_motion: &buffers.camera_motion.motion,
                history: &mut buffers.history,
            }),
    )
}

fn queue_box_flow<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.box_flow(batch.iter_mut().flat_map(|BatchItem { buffers, .. }| {
        let of_motions = buffers.motions.iter_mut().map(|motion| &mut motion.boxes);
        of_motions.chain([&mut buffers.boxes]).map(|boxes| {
            let frame = CoarseFrame {
                luma: &buffers.luma.levels()[1],
                chroma: &buffers.chroma,
            };
            boxes.job(frame, &buffers.flow.field, &buffers.history)
        })
    }))
}

/// The streams that name the same file share a launch.
fn queue_programs<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    let mut programs: Vec<_> = batch
        .iter()
        .filter_map(|item| item.program.clone())
        .collect();
    programs.sort_by_key(Arc::as_ptr);
    programs.dedup_by(|a, b| Arc::ptr_eq(a, b));
    for program in programs {
        queue.begin_stage(Stage::Kernel)?;
        let runs_it = |item: &&mut BatchItem<B>| {
            item.program
                .as_ref()
                .is_some_and(|own| Arc::ptr_eq(own, &program))
        };
        let jobs = batch
            .iter_mut()
            .filter(runs_it)
            .map(|BatchItem { buffers, input, .. }| custom::Job {
                luma: &buffers.luma.levels()[0],
                mask: buffers.motions.first().map(|motion| &motion.mask),
                flow: &buffers.flow.field,
                corners: &buffers.camera_motion.corners,
                factor: buffers.factor,
                seconds: input.elapsed.unwrap_or_default().as_secs_f32(),
                values: &mut buffers.values,
            });
        queue.run_program(&program, jobs)?;
    }
    Ok(())
}

//! The steps of a frame batch, in the order in which they are queued.

use std::sync::Arc;

use super::batch::BatchItem;
use super::flow::{FlowJob, queue_flow};
use super::motion::{MotionDetector, queue_morphology};
use super::state::StreamBuffers;
use crate::ops::background::CoarseFrame;
use crate::ops::box_flow::RecordFlowJob;
use crate::ops::luma_pyramid::Pyramid;
use crate::ops::stage::Stage;
use crate::ops::{Backend, Image, Result, custom, luma_pyramid, statistics};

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
            Self::Statistics => queue.statistics(buffers(batch).map(|b| statistics::Job {
                luma: &b.luma,
                previous: &b.previous,
                tiles: &mut b.tiles,
            })),
            Self::LucasKanade => queue.lucas_kanade(
                buffers(batch).map(|b| b.camera_motion.lucas_kanade_job(&b.previous, &b.luma)),
            ),
            Self::CameraMotion => {
                queue.camera_motion(buffers(batch).map(|b| b.camera_motion.fit_job(b.luma.size())))
            }
            Self::Corners => {
                queue.fast(buffers(batch).map(|b| b.camera_motion.corners_job(&b.luma)))
            }
            Self::Flow => {
                let jobs = buffers(batch).map(|b| FlowJob {
                    state: &mut b.flow,
                    before: &b.previous,
                    after: &b.luma,
                    camera_motion: &b.camera_motion,
                });
                queue_flow(queue, jobs)
            }
            Self::Background => {
                queue_backgrounds(queue, batch)?;
                queue_clear_masked(queue, batch)
            }
            Self::CleanMask => queue_morphology(queue, &mut motions(batch).collect::<Vec<_>>()),
            Self::Components => {
                queue.components(motions(batch).map(MotionDetector::components_job))
            }
            Self::Blobs => queue_blobs(queue, batch),
            Self::RecordFlow => queue.record_flow(buffers(batch).map(|b| RecordFlowJob {
                flow: &b.flow.field,
                camera_motion: &b.camera_motion.motion,
                history: &mut b.history,
            })),
            Self::BoxFlow => queue_box_flow(queue, batch),
        }
    }
}

/// Queues the warp that makes the pictures, then every step, then the streams' custom kernels, then
/// the download of the results.
pub fn queue_batch<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.warp(buffers(batch).filter_map(|b| b.picture.warp_job(&mut b.frame)))?;
    for item in batch.iter_mut() {
        item.copy_picture(queue);
    }
    for steps in Step::ALL.chunk_by(|a, b| a.stage() == b.stage()) {
        queue.begin_stage(steps[0].stage())?;
        for step in steps {
            step.queue(queue, batch)?;
        }
    }
    queue_programs(queue, batch)?;
    for item in batch {
        item.read_results(queue)?;
    }
    queue.submit()
}

fn buffers<B: Backend>(batch: &mut [BatchItem<B>]) -> impl Iterator<Item = &mut StreamBuffers<B>> {
    batch.iter_mut().map(|item| &mut *item.buffers)
}

fn motions<B: Backend>(batch: &mut [BatchItem<B>]) -> impl Iterator<Item = &mut MotionDetector<B>> {
    buffers(batch).flat_map(|buffers| &mut buffers.motions)
}

fn coarse_frame<'a, B: Backend>(
    luma: &'a Pyramid<B>,
    chroma: &'a Image<B, [u8; 2]>,
) -> CoarseFrame<'a, B> {
    CoarseFrame {
        luma: &luma.levels()[1],
        chroma,
    }
}

fn queue_pyramids<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    let items = batch.iter_mut();
    queue.luma_pyramid(items.flat_map(|BatchItem { buffers, input, .. }| {
        let job = |luma, chroma| luma_pyramid::Job {
            frame: &buffers.frame,
            factor: buffers.factor,
            luma,
            chroma,
        };
        // A first frame is also its own previous frame, so that later stages see no motion.
        let is_first = input.elapsed.is_none();
        let previous = is_first.then_some(job(&mut buffers.previous, None));
        let current = job(&mut buffers.luma, Some(&mut buffers.chroma));
        previous.into_iter().chain([current])
    }))
}

fn queue_backgrounds<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    let items = batch.iter_mut();
    queue.update_background(items.flat_map(|BatchItem { buffers, input, .. }| {
        buffers.motions.iter_mut().map(|motion| {
            motion.background_job(
                coarse_frame(&buffers.luma, &buffers.chroma),
                &buffers.previous.levels()[1],
                &buffers.flow.field,
                &buffers.camera_motion.motion,
                input.time,
                input.elapsed,
            )
        })
    }))
}

fn queue_clear_masked<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.clear_masked(buffers(batch).flat_map(|buffers| {
        let (picture, motions) = (&buffers.picture, buffers.motions.iter_mut());
        motions.filter_map(move |motion| picture.clear_job(&mut motion.raw))
    }))
}

fn queue_blobs<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.blobs(buffers(batch).flat_map(|buffers| {
        let motions = buffers.motions.iter_mut();
        motions.map(|motion| motion.blobs_job(coarse_frame(&buffers.luma, &buffers.chroma)))
    }))
}

fn queue_box_flow<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.box_flow(buffers(batch).flat_map(|buffers| {
        let of_motions = buffers.motions.iter_mut().map(|motion| &mut motion.boxes);
        of_motions.chain([&mut buffers.boxes]).map(|boxes| {
            let frame = coarse_frame(&buffers.luma, &buffers.chroma);
            boxes.job(frame, &buffers.flow.field, &buffers.history)
        })
    }))
}

/// Streams that have the same custom kernel share a launch.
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

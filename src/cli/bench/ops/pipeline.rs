//! Times the frame worker's steps in their order, each on the output of the previous one.

use anyhow::Result;

use super::frames::{FULL_HD, SampleFrames};
use super::timer::Timer;
use crate::analysis::settings::{FlowEngine, FlowSettings, MotionSettings, StreamSettings};
use crate::analysis::{BatchItem, FrameInput, Step, StreamState};
use crate::geometry::{Rect, Size};
use crate::ops::box_flow::BoxQuery;
use crate::ops::flow::Quality;
use crate::ops::{self, Backend};

const ANALYSED: Size = Size::new(960, 540);
const INTERVAL: std::time::Duration = std::time::Duration::from_millis(33);
const TRACKS: usize = 16;

pub fn time<B: Backend>(timer: &mut Timer<B>, samples: &SampleFrames) -> Result<()> {
    let default_flow = FlowSettings::default();
    let mut batch = second_frames(timer, samples, default_flow)?;
    for step in Step::ALL {
        let size = if step == Step::LumaPyramid {
            FULL_HD
        } else {
            ANALYSED
        };
        timer.time(step.name(), size, batch.len(), bytes(step), |queue| {
            step.queue(queue, &mut batch)
        })?;
    }
    drop(batch);

    let other_flows = [
        (
            "flow, best",
            FlowSettings {
                quality: Quality::Best,
                ..default_flow
            },
            1.0,
        ),
        (
            "flow, sparse",
            FlowSettings {
                engine: FlowEngine::Sparse,
                ..default_flow
            },
            1.0 / 64.0,
        ),
        (
            "flow, hardware engine",
            FlowSettings {
                engine: FlowEngine::Hardware,
                ..default_flow
            },
            1.0 / 16.0,
        ),
    ];
    for (name, flow, vectors_per_pixel) in other_flows {
        if !timer.wants(name) {
            continue;
        }
        let read = if flow.engine == FlowEngine::Sparse {
            0.0
        } else {
            2.0
        };
        let bytes = (ANALYSED.area() as f64 * (read + 4.0 * vectors_per_pixel)) as usize;
        match second_frames(timer, samples, flow) {
            Ok(mut batch) => {
                Step::ALL
                    .iter()
                    .take_while(|&&step| step != Step::Flow)
                    .try_for_each(|step| step.queue(&mut timer.queue, &mut batch))?;
                timer.time(name, ANALYSED, batch.len(), bytes, |queue| {
                    Step::Flow.queue(queue, &mut batch)
                })?;
            }
            Err(reason) if matches!(reason.downcast_ref(), Some(ops::Error::Refused(_))) => {
                tracing::info!("{name} is left out: {reason}")
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A batch of streams that have analysed the first frame and uploaded the second.
fn second_frames<B: Backend>(
    timer: &mut Timer<B>,
    samples: &SampleFrames,
    flow: FlowSettings,
) -> Result<Vec<BatchItem<B>>> {
    let settings = StreamSettings {
        flow,
        ..StreamSettings::default()
    };
    let frames = [samples.frame(0)?, samples.frame(1)?];
    let input = |frame: usize| FrameInput {
        frame: frames[frame].clone(),
        time: INTERVAL * frame as u32,
        elapsed: (frame > 0).then_some(INTERVAL),
        queries: (0..TRACKS)
            .map(|track| BoxQuery {
                rect: Rect::new(100.0 * track as f32, 400.0, 80.0, 200.0),
                frames: 1,
            })
            .collect(),
        appearance_count: TRACKS / 4,
        wants_copy: false,
    };
    Ok(timer.each(|queue| {
        let mut state = StreamState::new(settings.clone(), vec![MotionSettings::default()], None);
        let mut first = [BatchItem::begin(queue, &mut state, input(0))?];
        crate::analysis::queue_batch(queue, &mut first).and(queue.wait())?;
        let [first] = first;
        first.finish(queue, &mut state)?;
        BatchItem::begin(queue, &mut state, input(1))
    })?)
}

/// The minimum memory traffic of a step, per frame.
fn bytes(step: Step) -> usize {
    let (pixels, cells) = (ANALYSED.area(), ANALYSED.div_ceil(2).area());
    match step {
        Step::LumaPyramid => FULL_HD.area() * 3 / 2 + pixels * 4 / 3 + 2 * cells,
        // Two windows of 16x16 on four levels, forwards and backwards, for about 192 corners.
        Step::LucasKanade => 192 * 2 * 256 * 4 * 2,
        Step::Statistics => pixels * 3 / 2,
        Step::CameraMotion => 192 * 16,
        Step::Corners => pixels,
        Step::Flow => 2 * cells * 4 / 3 + 4 * cells,
        Step::Background => cells * (2 * 16 + 3 + 4 + 1),
        Step::CleanMask => 2 * cells,
        Step::Components => 5 * cells,
        // It reads only the cells that move, so its traffic depends on the content.
        Step::Blobs => 0,
        Step::RecordFlow => 2 * 4 * cells / 4,
        Step::BoxFlow => TRACKS * 64 * 4,
    }
}

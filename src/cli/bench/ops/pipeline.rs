//! The frame lane's operators, in its order, each on what the last one wrote.

use anyhow::Result;

use super::pictures::{FULL_HD, Pictures};
use super::timer::Timer;
use crate::analysis::settings::{FlowEngine, FlowSettings, MotionSettings, StreamSettings};
use crate::analysis::{Input, State, Step, Work};
use crate::geometry::{Rect, Size};
use crate::ops::flow::Quality;
use crate::ops::follow::Query;
use crate::ops::{self, Backend};

const ANALYSED: Size = Size::new(960, 540);
const INTERVAL: std::time::Duration = std::time::Duration::from_millis(33);
const TRACKS: usize = 16;

pub fn time<B: Backend>(timer: &mut Timer<B>, pictures: &Pictures) -> Result<()> {
    let usual = FlowSettings::default();
    let mut batch = second_frames(timer, pictures, usual)?;
    for step in Step::ALL {
        let size = if step == Step::Prepare {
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
                ..usual
            },
            1.0,
        ),
        (
            "flow, sparse",
            FlowSettings {
                engine: FlowEngine::Sparse,
                ..usual
            },
            1.0 / 64.0,
        ),
        (
            "flow, hardware engine",
            FlowSettings {
                engine: FlowEngine::Hardware,
                ..usual
            },
            1.0 / 16.0,
        ),
    ];
    for (name, flow, vectors_a_pixel) in other_flows {
        if !timer.wants(name) {
            continue;
        }
        let read = if flow.engine == FlowEngine::Sparse {
            0.0
        } else {
            2.0
        };
        let bytes = (ANALYSED.area() as f64 * (read + 4.0 * vectors_a_pixel)) as usize;
        match second_frames(timer, pictures, flow) {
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

/// A batch of streams that have analysed the first picture and loaded the second.
fn second_frames<B: Backend>(
    timer: &mut Timer<B>,
    pictures: &Pictures,
    flow: FlowSettings,
) -> Result<Vec<Work<B>>> {
    let settings = StreamSettings {
        flow,
        ..StreamSettings::default()
    };
    let frames = [pictures.frame(0)?, pictures.frame(1)?];
    let input = |frame: usize| Input {
        frame: frames[frame].clone(),
        time: INTERVAL * frame as u32,
        elapsed: (frame > 0).then_some(INTERVAL),
        queries: (0..TRACKS)
            .map(|track| Query {
                rect: Rect::new(100.0 * track as f32, 400.0, 80.0, 200.0),
                frames: 1,
            })
            .collect(),
        described: TRACKS / 4,
        wants_copy: false,
        wishes: Vec::new(),
    };
    Ok(timer.each(|queue| {
        let mut state = State::new(settings.clone(), vec![MotionSettings::default()], None);
        let mut first = [Work::begin(queue, &mut state, input(0))?];
        crate::analysis::queue_batch(queue, &mut first).and(queue.wait())?;
        let [first] = first;
        first.finish(queue, &mut state)?;
        Work::begin(queue, &mut state, input(1))
    })?)
}

fn bytes(step: Step) -> usize {
    let (pixels, cells) = (ANALYSED.area(), ANALYSED.div_ceil(2).area());
    match step {
        Step::Prepare => FULL_HD.area() * 3 / 2 + pixels * 4 / 3 + 2 * cells,
        // Two windows of 16x16 on four levels, there and back, for about 192 corners.
        Step::LucasKanade => 192 * 2 * 256 * 4 * 2,
        Step::Statistics => pixels * 3 / 2,
        Step::CameraMotion => 192 * 16,
        Step::Corners => pixels,
        Step::Flow => 2 * cells * 4 / 3 + 4 * cells,
        Step::Background => cells * (2 * 16 + 3 + 4 + 1),
        Step::CleanMask => 2 * cells,
        Step::Components => 5 * cells,
        // It reads only the cells of whatever moves.
        Step::Blobs => 0,
        Step::Remember => 2 * 4 * cells / 4,
        Step::Follow => TRACKS * 64 * 4,
    }
}

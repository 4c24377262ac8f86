//! A snapshot that is rendered late, on another queue, still shows its own frame and layers.

use sightd::internals::analysis::settings::{MotionSettings, StreamSettings};
use sightd::internals::analysis::{
    BatchItem, FrameInput, RawSnapshot, SnapshotRenderer, SnapshotRequest, SnapshotSource,
    StreamState, queue_batch,
};
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::ops::Backend;

use crate::harness::cuda;
use crate::scene::{INTERVAL, SceneState, walker};

const SNAPSHOT_FRAME: u32 = 5;

/// Renders the snapshots of [`SNAPSHOT_FRAME`] after `later_frames` more have been analysed.
fn snapshots<B: Backend>(new_queue: fn() -> B, later_frames: u32) -> Vec<RawSnapshot> {
    let with_layers = SnapshotRequest {
        width: 40,
        flow: true,
        mask: true,
        corners: true,
    };
    let requests = [with_layers, SnapshotRequest::FULL];
    let queue = &mut new_queue();
    let motions = vec![MotionSettings::default()];
    let mut state = StreamState::new(StreamSettings::default(), motions, None);
    let mut source = SnapshotSource::default();
    for frame in 0..=SNAPSHOT_FRAME + later_frames {
        let input = FrameInput {
            frame: SceneState::of(&[walker(8.0 * frame as f32)]).frame(),
            time: INTERVAL * frame,
            elapsed: (frame > 0).then_some(INTERVAL),
            queries: Vec::new(),
            appearance_count: 0,
            wants_copy: false,
        };
        let mut batch = [BatchItem::begin(queue, &mut state, input).unwrap()];
        queue_batch(queue, &mut batch).unwrap();
        let [item] = batch;
        // The source is used for every frame up to that one, as a pooled source would be.
        if frame <= SNAPSHOT_FRAME {
            source.copy_from(queue, &item, &requests);
        }
        queue.wait().unwrap();
        item.finish(queue, &mut state).unwrap();
    }
    let rendered = SnapshotRenderer::default().render(&mut new_queue(), &source);
    rendered.unwrap().into_iter().map(Result::unwrap).collect()
}

#[test]
fn later_frames_do_not_change_a_snapshot() {
    let late = snapshots(Cpu::default, 2);
    assert!(late == snapshots(Cpu::default, 0));
    let [with_layers, plain] = &late[..] else {
        panic!("{} snapshots for two requests", late.len());
    };
    let mask = &with_layers.mask.as_ref().unwrap().values;
    assert!(mask.iter().any(|&value| value != 0));
    assert!(with_layers.flow.is_some() && !with_layers.corners.as_ref().unwrap().is_empty());
    assert!(plain.flow.is_none() && plain.mask.is_none() && plain.corners.is_none());
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_late_snapshot_on_cuda_equals_that_of_the_cpu() {
    for (cpu, cuda) in snapshots(Cpu::default, 0).iter().zip(snapshots(cuda, 2)) {
        assert!(cpu.flow == cuda.flow && cpu.mask == cuda.mask && cpu.corners == cuda.corners);
        assert_eq!(cpu.size, cuda.size);
        // FP16 holds 255 to an eighth, and the back ends may round to either neighbour.
        for (cpu, cuda) in cpu.planes.iter().zip(&cuda.planes) {
            assert!((cpu.to_f32() - cuda.to_f32()).abs() <= 0.13);
        }
    }
}

//! Analyses a blank frame before a camera's first, so that no camera waits for NVRTC.

use std::time::Duration;

use super::batch::{BatchItem, FrameInput};
use super::snapshot::{SnapshotRenderer, SnapshotRequest, SnapshotSource};
use super::state::StreamState;
use super::step::queue_batch;
use crate::frame::{Display, Frame, Orientation};
use crate::geometry::{Rect, Size};
use crate::ops::box_flow::BoxQuery;
use crate::ops::{Backend, Error, Result};

const SIZE: Size = Size::new(160, 128);

/// Loads the kernels that a stream like `state` needs, and fails on what the device cannot do.
pub fn warm_up<B: Backend>(queue: &mut B, mut state: StreamState<B>) -> Result<()> {
    // Any video may turn out to need the `warp` kernel.
    let turned = Display {
        orientation: Orientation::TURN_180,
        ..Display::default()
    };
    let input = FrameInput {
        frame: Frame::from_grey(SIZE, vec![0; SIZE.area()])
            .map_err(|error| Error::Refused(error.to_string()))?
            .with_display(turned),
        time: Duration::ZERO,
        elapsed: None,
        queries: vec![BoxQuery {
            rect: Rect::covering(SIZE),
            frames: 1,
        }],
        appearance_count: 0,
        wants_copy: false,
    };
    let mut batch = [BatchItem::begin(queue, &mut state, input)?];
    queue_batch(queue, &mut batch).and(queue.wait())?;

    let mut source = SnapshotSource::default();
    source.copy_from(queue, &batch[0], &[SnapshotRequest::of_width(16)]);
    SnapshotRenderer::default().render(queue, &source)?;
    Ok(())
}

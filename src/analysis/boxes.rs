//! The optical flow and the appearance inside boxes.

use crate::object::Appearance;
use crate::ops::background::CoarseFrame;
use crate::ops::box_flow::{BoxQuery, Displacement, FlowHistory, Job};
use crate::ops::flow_field::FlowField;
use crate::ops::{Backend, Buffer, CommandQueue, Readback, Result};

pub(super) struct BoxBuffers<B: Backend> {
    pub queries: Buffer<B, BoxQuery>,
    displacement: Buffer<B, Displacement>,
    appearances: Buffer<B, Appearance>,
    count: usize,
    appearance_count: usize,
}

impl<B: Backend> BoxBuffers<B> {
    /// Room for `count` boxes, of which the first `appearance_count` get an appearance. All are
    /// measured, unless [`upload`](Self::upload) sets smaller counts.
    pub fn new(queue: &mut B, count: usize, appearance_count: usize) -> Result<Self> {
        Ok(Self {
            queries: queue.zeroed(count)?,
            displacement: queue.zeroed(count)?,
            appearances: queue.zeroed(appearance_count)?,
            count,
            appearance_count,
        })
    }

    pub fn upload(
        &mut self,
        queue: &mut B,
        queries: &[BoxQuery],
        appearance_count: usize,
    ) -> Result<()> {
        self.count = queries.len();
        self.appearance_count = appearance_count;
        queue.write(&mut self.queries, queries)
    }

    pub fn job<'a>(
        &'a mut self,
        frame: CoarseFrame<'a, B>,
        flow: &'a FlowField<B>,
        history: &'a FlowHistory<B>,
    ) -> Job<'a, B> {
        Job {
            frame,
            flow,
            history,
            queries: &self.queries,
            count: self.count,
            displacement: &mut self.displacement,
            appearance_count: self.appearance_count,
            appearances: &mut self.appearances,
        }
    }

    pub fn read(&self, queue: &mut B) -> Result<BoxesReadback> {
        Ok(BoxesReadback {
            displacement: queue.read(&self.displacement, self.count)?,
            appearances: queue.read(&self.appearances, self.appearance_count)?,
        })
    }
}

/// What was measured of one box.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BoxMeasurement {
    pub displacement: Displacement,
    pub appearance: Option<Appearance>,
}

#[must_use]
pub(super) struct BoxesReadback {
    displacement: Readback<Displacement>,
    appearances: Readback<Appearance>,
}

impl BoxesReadback {
    /// In the camera's pixels, of which `factor` make one pixel of the luma.
    pub fn fetch(
        &self,
        queue: &impl CommandQueue,
        factor: f32,
    ) -> impl Iterator<Item = BoxMeasurement> {
        let mut appearances = queue.fetch(&self.appearances).iter().copied();
        queue
            .fetch(&self.displacement)
            .iter()
            .map(move |in_luma| BoxMeasurement {
                displacement: Displacement {
                    total: in_luma.total * factor,
                    shift: in_luma.shift * factor,
                    spread: in_luma.spread * factor,
                    ..*in_luma
                },
                appearance: appearances.next(),
            })
    }
}

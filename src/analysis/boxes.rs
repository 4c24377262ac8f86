//! Boxes whose flow and colours are measured.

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
    /// Room for `count` boxes, of which the first `described` get an appearance. Until it is told
    /// otherwise by [`ask`](Self::ask), all of it is measured.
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
        (self.count, self.appearance_count) = (queries.len(), appearance_count);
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
    /// In the camera's pixels, of which `factor` make one of the luma's.
    pub fn fetch(
        &self,
        queue: &impl CommandQueue,
        factor: f32,
    ) -> impl Iterator<Item = BoxMeasurement> {
        let mut appearances = queue.fetch(&self.appearances).iter().copied();
        queue
            .fetch(&self.displacement)
            .iter()
            .map(move |small| BoxMeasurement {
                displacement: Displacement {
                    total: small.total * factor,
                    shift: small.shift * factor,
                    spread: small.spread * factor,
                    ..*small
                },
                appearance: appearances.next(),
            })
    }
}

//! Boxes whose flow and colours are measured.

use crate::object::Appearance;
use crate::ops::background::Scene;
use crate::ops::field::Field;
use crate::ops::follow::{Followed, History, Job, Query};
use crate::ops::{Backend, Buffer, Queue, Result, Ticket};

pub(super) struct Boxes<B: Backend> {
    pub queries: Buffer<B, Query>,
    followed: Buffer<B, Followed>,
    appearances: Buffer<B, Appearance>,
    count: usize,
    described: usize,
}

impl<B: Backend> Boxes<B> {
    /// Room for `count` boxes, of which the first `described` get an appearance. Until it is told
    /// otherwise by [`ask`](Self::ask), all of it is measured.
    pub fn new(queue: &mut B, count: usize, described: usize) -> Result<Self> {
        Ok(Self {
            queries: queue.zeroed(count)?,
            followed: queue.zeroed(count)?,
            appearances: queue.zeroed(described)?,
            count,
            described,
        })
    }

    pub fn ask(&mut self, queue: &mut B, queries: &[Query], described: usize) -> Result<()> {
        (self.count, self.described) = (queries.len(), described);
        queue.write(&mut self.queries, queries)
    }

    pub fn job<'a>(
        &'a mut self,
        scene: Scene<'a, B>,
        flow: &'a Field<B>,
        history: &'a History<B>,
    ) -> Job<'a, B> {
        Job {
            scene,
            flow,
            history,
            queries: &self.queries,
            count: self.count,
            followed: &mut self.followed,
            described: self.described,
            appearances: &mut self.appearances,
        }
    }

    pub fn read(&self, queue: &mut B) -> Result<BoxesTicket> {
        Ok(BoxesTicket {
            followed: queue.read(&self.followed, self.count)?,
            appearances: queue.read(&self.appearances, self.described)?,
        })
    }
}

/// What was measured of one box.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measures {
    pub followed: Followed,
    pub appearance: Option<Appearance>,
}

#[must_use]
pub(super) struct BoxesTicket {
    followed: Ticket<Followed>,
    appearances: Ticket<Appearance>,
}

impl BoxesTicket {
    /// In the camera's pixels, of which `factor` make one of the luma's.
    pub fn fetch(&self, queue: &impl Queue, factor: f32) -> impl Iterator<Item = Measures> {
        let mut appearances = queue.fetch(&self.appearances).iter().copied();
        queue
            .fetch(&self.followed)
            .iter()
            .map(move |small| Measures {
                followed: Followed {
                    carried: small.carried * factor,
                    shift: small.shift * factor,
                    spread: small.spread * factor,
                    ..*small
                },
                appearance: appearances.next(),
            })
    }
}

//! Dense flow from the NVIDIA Optical Flow Accelerator (NVOFA), which the docs call the flow
//! engine.

use serde::{Deserialize, Serialize};

use super::flow_field::FlowField;
use super::{CommandQueue, Image, Result};
use crate::geometry::Size;

/// The side of the square of pixels that one vector stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Grid {
    #[value(name = "1")]
    One = 1,
    #[value(name = "2")]
    Two = 2,
    /// The only one that Turing has
    #[default]
    #[value(name = "4")]
    Four = 4,
}

impl Grid {
    /// The shift of the [`FlowField`] that the engine fills.
    pub fn shift(self) -> u32 {
        (self as u32).ilog2()
    }
}

impl TryFrom<u32> for Grid {
    type Error = String;

    fn try_from(side: u32) -> Result<Self, String> {
        let grid = [Self::One, Self::Two, Self::Four]
            .into_iter()
            .find(|&grid| grid as u32 == side);
        grid.ok_or_else(|| format!("the grid must be 1, 2 or 4, not {side}"))
    }
}

/// Slower is more accurate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Slow,
    Medium,
    #[default]
    Fast,
}

pub struct Job<'a, Q: HardwareFlow> {
    pub session: &'a mut Q::FlowSession,
    /// Both images must have the session's size.
    pub before: &'a Image<Q, u8>,
    pub after: &'a Image<Q, u8>,
    /// Receives the flow from `before` to `after`. Its shift must match the session's grid.
    pub field: &'a mut FlowField<Q>,
}

pub trait HardwareFlow: CommandQueue {
    /// The engine's handle and buffers. A stream keeps one until its frame size changes, and may
    /// use it on any queue of the device.
    type FlowSession: Send;

    /// Fails if the device has no engine, or if the engine does not support the grid or the size.
    fn open_flow_session(
        &mut self,
        size: Size,
        grid: Grid,
        preset: Preset,
    ) -> Result<Self::FlowSession>;

    /// Temporal hints are off: each result depends only on its two images, so a gap in a stream
    /// needs no reset.
    fn hardware_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}

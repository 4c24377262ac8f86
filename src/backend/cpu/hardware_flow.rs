//! The flow engine is part of a GPU, so this back end refuses to open a session.

use std::convert::Infallible;

use super::Cpu;
use crate::geometry::Size;
use crate::ops::hardware_flow::{Grid, HardwareFlow, Job, Preset};
use crate::ops::{Error, Result};

impl HardwareFlow for Cpu {
    type FlowSession = Infallible;

    fn open_flow_session(&mut self, _: Size, _: Grid, _: Preset) -> Result<Infallible> {
        Err(Error::Refused(
            "the hardware flow engine is part of an NVIDIA GPU, and this is the CPU back end; use the engine \"kernels\"".into(),
        ))
    }

    fn hardware_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        match jobs.into_iter().next() {
            Some(job) => match *job.session {},
            None => Ok(()),
        }
    }
}

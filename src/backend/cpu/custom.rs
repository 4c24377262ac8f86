//! Custom stages are CUDA kernels, so this back end refuses them.

use std::convert::Infallible;

use super::Cpu;
use crate::ops::custom::{CustomStage, Job};
use crate::ops::{Error, Result};

impl CustomStage for Cpu {
    type Program = Infallible;

    fn compile(&mut self, name: &str, _text: &str) -> Result<Infallible> {
        Err(Error::Refused(format!(
            "{name} is a CUDA kernel, which the CPU back end cannot run"
        )))
    }

    fn run_program<'a>(
        &mut self,
        program: &Infallible,
        _jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()> {
        match *program {}
    }
}

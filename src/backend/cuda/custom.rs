//! Compiles and launches a user's custom stage.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{FieldArgument, ListArgument, Plane};
use super::launch::Function;
use crate::geometry::Size;
use crate::ops::custom::{CustomStage, Job, StageValues};
use crate::ops::{CommandQueue, Image, Result};

const BLOCK: Size = Size::new(32, 8);

/// Mirrors `sightd::Frame` in kernels/sightd.cuh.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Arguments {
    luma: Plane,
    mask: Plane,
    flow: FieldArgument,
    corners: ListArgument,
    values: u64,
    factor: u32,
    seconds: f32,
}

pub struct Program(Function);

impl CustomStage for Cuda {
    type Program = Program;

    fn compile(&mut self, name: &str, text: &str) -> Result<Program> {
        let source = format!("{text}\n#include \"sightd.cuh\"\n#include \"custom.cuh\"\n");
        let module = self
            .stage_events
            .while_compiling(|| self.device().load(name, &source, &[]))?;
        module.function(c"sightd_run_stage", BLOCK).map(Program)
    }

    fn run_program<'a>(
        &mut self,
        program: &Program,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            self.write(job.values, &[StageValues::default()])?;
            let Size { width, height } = job.luma.size();
            let arguments = Arguments {
                luma: job.luma.plane(),
                mask: job.mask.map(Image::plane).unwrap_or_default(),
                flow: job.flow.argument(),
                corners: job.corners.argument(),
                values: job.values.address(),
                factor: job.factor,
                seconds: job.seconds,
            };
            Ok((
                arguments,
                Size::new(width.div_ceil(BLOCK.width), height.div_ceil(BLOCK.height)),
            ))
        });
        let jobs: Vec<_> = jobs.collect();
        // SAFETY: the arguments describe live memory. The stage's author is responsible for staying
        // inside it; naming the file in the config means trusting it.
        unsafe { self.launch_function(&program.0, jobs) }
    }
}

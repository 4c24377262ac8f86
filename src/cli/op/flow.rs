//! `sightd op flow`: dense optical flow between two images.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use image::ExtendedColorType;

use super::colour_wheel;
use super::image_file::{ImageFile, write_png};
use crate::cli::output;
use crate::geometry::{Size, Vec2};
use crate::ops::flow::{self, Quality};
use crate::ops::flow_field::{FlowField, to_pixels};
use crate::ops::hardware_flow::{self, Grid, Preset};
use crate::ops::luma_pyramid::Pyramid;
use crate::ops::{Backend, require_same_size};

#[derive(clap::Args)]
pub struct Args {
    /// The earlier image
    a: PathBuf,
    /// The later image, of the same size
    b: PathBuf,
    /// Where each pixel of A went, as a Middlebury file
    #[arg(long, value_name = "F.flo")]
    out: PathBuf,
    /// Also draw the flow in the Middlebury colour wheel
    #[arg(long, value_name = "F.png")]
    picture: Option<PathBuf>,
    #[arg(long, default_value = "kernels")]
    engine: Engine,
    /// For sightd's own kernels [default: fast]
    #[arg(long)]
    quality: Option<Quality>,
    /// For the hardware engine: the side of the square that a vector stands for [default: 4]
    #[arg(long)]
    grid: Option<Grid>,
    /// For the hardware engine [default: fast]
    #[arg(long)]
    preset: Option<Preset>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    /// sightd's own dense flow
    Kernels,
    /// The GPU's optical flow engine
    Hardware,
}

impl Args {
    pub fn run(self, queue: &mut impl Backend) -> Result<()> {
        let (a, b) = (ImageFile::open(&self.a)?, ImageFile::open(&self.b)?);
        let size = a.size();
        require_same_size(size, b.size())?;
        let (before, after) = (
            queue.pyramid_from_grey(size, &a.grey())?,
            queue.pyramid_from_grey(size, &b.grey())?,
        );
        let vectors = match self.engine {
            Engine::Kernels => self.flow_with_kernels(queue, &before, &after)?,
            Engine::Hardware => self.flow_with_hardware(queue, &before, &after)?,
        };
        write_flo(&self.out, size, &vectors)?;
        match &self.picture {
            Some(path) => write_png(
                path,
                size,
                ExtendedColorType::Rgb8,
                &colour_wheel::paint(&vectors),
            ),
            None => Ok(()),
        }
    }

    fn flow_with_kernels<B: Backend>(
        &self,
        queue: &mut B,
        before: &Pyramid<B>,
        after: &Pyramid<B>,
    ) -> Result<Vec<Vec2>> {
        ensure!(
            self.grid.is_none() && self.preset.is_none(),
            "--grid and --preset need --engine hardware"
        );
        let (size, quality) = (before.size(), self.quality.unwrap_or_default());
        let mut scratch = flow::Scratch::new(queue, size, quality)?;
        let mut field = FlowField::zeroed(queue, size, quality.shift())?;
        queue.flow(&mut [flow::Job {
            before,
            after,
            scratch: &mut scratch,
            field: &mut field,
        }])?;
        upsample(queue, &field, size)
    }

    fn flow_with_hardware<B: Backend>(
        &self,
        queue: &mut B,
        before: &Pyramid<B>,
        after: &Pyramid<B>,
    ) -> Result<Vec<Vec2>> {
        ensure!(
            self.quality.is_none(),
            "the hardware engine takes --preset, not --quality"
        );
        let (size, grid) = (before.size(), self.grid.unwrap_or_default());
        let mut session = queue.open_flow_session(size, grid, self.preset.unwrap_or_default())?;
        let mut field = FlowField::zeroed(queue, size, grid.shift())?;
        let [before, after] = [before, after].map(|pyramid| &pyramid.levels()[0]);
        queue.hardware_flow([hardware_flow::Job {
            session: &mut session,
            before,
            after,
            field: &mut field,
        }])?;
        upsample(queue, &field, size)
    }
}

/// Upsamples the field to one vector per pixel, bilinearly between the centres of its cells.
fn upsample<B: Backend>(queue: &mut B, field: &FlowField<B>, size: Size) -> Result<Vec<Vec2>> {
    let (vectors, cells) = (field.vectors.download(queue)?, field.vectors.size());
    let taps = |pixel: u32, cells: u32| {
        let position = ((pixel as f32 + 0.5) / (1 << field.shift) as f32 - 0.5).max(0.0);
        [
            (position as u32, 1.0 - position.fract()),
            ((position as u32 + 1).min(cells - 1), position.fract()),
        ]
    };
    let at = |x: u32, y: u32| {
        let mut sum = Vec2::ZERO;
        for (row, down) in taps(y, cells.height) {
            for (column, across) in taps(x, cells.width) {
                sum += to_pixels(vectors[(row * cells.width + column) as usize]) * (across * down);
            }
        }
        sum
    };
    Ok((0..size.height)
        .flat_map(|y| (0..size.width).map(move |x| at(x, y)))
        .collect())
}

/// Writes Middlebury's .flo format: a tag, the size, and the vectors, all little-endian.
fn write_flo(path: &Path, size: Size, vectors: &[Vec2]) -> Result<()> {
    let mut out = output::open(Some(path))?;
    let header = [
        *b"PIEH",
        size.width.to_le_bytes(),
        size.height.to_le_bytes(),
    ];
    let values = vectors
        .iter()
        .flat_map(|vector| [vector.x, vector.y])
        .map(f32::to_le_bytes);
    let written = header
        .into_iter()
        .chain(values)
        .try_for_each(|word| out.write_all(&word));
    written
        .and_then(|()| out.flush())
        .with_context(|| format!("cannot write {}", path.display()))
}

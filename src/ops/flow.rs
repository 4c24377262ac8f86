//! Dense optical flow by Dense Inverse Search (DIS; Kroeger et al., 2016), with a median filter in
//! place of its variational refinement. docs/internals/operators/flow.md describes the method.
//!
//! Pixels are compared in integers, and the few floats are computed in a fixed order, so both back
//! ends give the same vectors.

use serde::{Deserialize, Serialize};

use super::flow_field::FlowField;
use super::luma_pyramid::{MAX_LEVELS, Pyramid};
use super::median::{self, Median, Replace, Window};
use super::{CommandQueue, Image, Result, require, require_same_size};
use crate::geometry::Size;

/// The distance between the centres of the 8x8 patches, in pixels.
pub(crate) const STRIDE: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Quality {
    /// One vector for every 2x2 pixels.
    #[default]
    Fast,
    /// One vector a pixel, for four times the work.
    Best,
}

impl Quality {
    /// The finest level of the pyramid that is searched, which is also the field's shift.
    pub fn shift(self) -> u32 {
        match self {
            Self::Fast => 1,
            Self::Best => 0,
        }
    }
}

/// One vector for each patch of a level, as an image of x and an image of y. The values are whole
/// numbers of 32nds of that level's pixels.
pub type PatchGrid<Q> = [Image<Q, f32>; 2];

struct Level<Q: CommandQueue> {
    matched: PatchGrid<Q>,
    trusted: Image<Q, u8>,
    cleaned: PatchGrid<Q>,
}

/// The patch grids of every level that is searched.
pub struct Scratch<Q: CommandQueue> {
    size: Size,
    finest: usize,
    levels: Vec<Level<Q>>,
}

impl<Q: CommandQueue> Scratch<Q> {
    pub fn new(queue: &mut Q, size: Size, quality: Quality) -> Result<Self> {
        let finest = quality.shift() as usize;
        let levels = Pyramid::<Q>::sizes(size).skip(finest).map(|level| {
            let patches = level.div_ceil(STRIDE);
            let mut grid = || {
                Result::<_>::Ok([
                    Image::zeroed(queue, patches)?,
                    Image::zeroed(queue, patches)?,
                ])
            };
            Ok(Level {
                matched: grid()?,
                cleaned: grid()?,
                trusted: Image::zeroed(queue, patches)?,
            })
        });
        Ok(Self {
            size,
            finest,
            levels: levels.collect::<Result<_>>()?,
        })
    }
}

pub struct Job<'a, Q: CommandQueue> {
    pub before: &'a Pyramid<Q>,
    pub after: &'a Pyramid<Q>,
    pub scratch: &'a mut Scratch<Q>,
    /// Receives the flow from `before` to `after`. Its shift must match the scratch's quality.
    pub field: &'a mut FlowField<Q>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    fn check(&self) -> Result<()> {
        require_same_size(self.before.size(), self.after.size())?;
        require_same_size(self.before.size(), self.scratch.size)?;
        let finest = self.scratch.finest;
        require(self.field.shift as usize == finest, || {
            "the field is of another quality".into()
        })?;
        require_same_size(self.before.levels[finest].size(), self.field.vectors.size())
    }

    fn search_job(&mut self, level: usize) -> Option<SearchJob<'_, Q>> {
        let from_here = self
            .scratch
            .levels
            .get_mut(level.checked_sub(self.scratch.finest)?..)?;
        let (here, coarser) = from_here.split_first_mut()?;
        Some(SearchJob {
            before: &self.before.levels[level],
            after: &self.after.levels[level],
            coarser: coarser.first().map(|coarser| &coarser.cleaned),
            matched: &mut here.matched,
            trusted: &mut here.trusted,
        })
    }

    fn median_jobs(
        &mut self,
        level: usize,
    ) -> Option<impl Iterator<Item = median::Job<'_, Q, f32>>> {
        let here = self
            .scratch
            .levels
            .get_mut(level.checked_sub(self.scratch.finest)?)?;
        let valid = Some(&here.trusted);
        let axes = here.matched.iter().zip(&mut here.cleaned);
        Some(axes.map(move |(source, target)| median::Job {
            source,
            valid,
            target,
        }))
    }
}

/// The patch search on one level of one pair of images. Only [`Flow::flow`] makes these, so their
/// sizes agree.
pub struct SearchJob<'a, Q: CommandQueue> {
    pub(crate) before: &'a Image<Q, u8>,
    pub(crate) after: &'a Image<Q, u8>,
    pub(crate) coarser: Option<&'a PatchGrid<Q>>,
    pub(crate) matched: &'a mut PatchGrid<Q>,
    /// Zero where a patch has no texture, matches badly or has left the image.
    pub(crate) trusted: &'a mut Image<Q, u8>,
}

/// The densification of the finest level of one pair of images.
pub struct DensifyJob<'a, Q: CommandQueue> {
    pub(crate) before: &'a Image<Q, u8>,
    pub(crate) after: &'a Image<Q, u8>,
    pub(crate) grid: &'a PatchGrid<Q>,
    pub(crate) field: &'a mut FlowField<Q>,
}

pub trait Flow: Median {
    /// Starts each patch at the best of five coarser vectors, and refines it by Gauss-Newton steps.
    fn search<'a>(&mut self, jobs: impl IntoIterator<Item = SearchJob<'a, Self>>) -> Result<()>;

    /// Gives each pixel the mean vector of the four patches that cover it, weighted by how well
    /// each explains that pixel.
    fn densify<'a>(&mut self, jobs: impl IntoIterator<Item = DensifyJob<'a, Self>>) -> Result<()>;

    /// Searches and filters each level from the coarsest to the finest, then densifies.
    fn flow(&mut self, jobs: &mut [Job<'_, Self>]) -> Result<()> {
        jobs.iter().try_for_each(Job::check)?;
        let window = Window::new(3)?;
        for level in (0..MAX_LEVELS).rev() {
            self.search(jobs.iter_mut().filter_map(|job| job.search_job(level)))?;
            let grids = jobs.iter_mut().filter_map(|job| job.median_jobs(level));
            self.median(window, Replace::All, grids.flatten())?;
        }
        self.densify(jobs.iter_mut().map(|job| DensifyJob {
            before: &job.before.levels[job.scratch.finest],
            after: &job.after.levels[job.scratch.finest],
            grid: &job.scratch.levels[0].cleaned,
            field: job.field,
        }))
    }
}

//! Objects found by a Haar cascade, as OpenCV's `detectMultiScale` finds them.
//!
//! The picture is shrunk by each power of the scale factor, and the cascade's window slides over
//! each of those levels. Windows that pass every stage are hits, and similar hits are grouped into
//! objects. Both back ends give the same list.

pub(crate) mod levels;
pub(crate) mod program;

use bytemuck::{Pod, Zeroable};

use super::{CommandQueue, Image, List, Result, require};
use crate::geometry::Rect;
use crate::model::cascade::Cascade;

/// The most hits that are grouped. Past it, the smallest are left out.
pub const MAX_HITS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    /// How much each size of window exceeds the last.
    pub scale_factor: f64,
    /// An object needs more hits than this. With 0, hits are listed without grouping.
    pub min_neighbors: u32,
    /// Bounds on both sides of a window, in pixels.
    pub min_size: Option<u32>,
    pub max_size: Option<u32>,
    /// Lists only the biggest object, and skips the small windows that cannot change it.
    pub largest: bool,
}

impl Params {
    pub const DEFAULT: Self = Self {
        scale_factor: 1.1,
        min_neighbors: 3,
        min_size: None,
        max_size: None,
        largest: false,
    };

    pub fn check(&self) -> Result<()> {
        let factor = self.scale_factor;
        require((1.01..=16.0).contains(&factor), || {
            format!("the scale factor must be from 1.01 to 16, not {factor}")
        })?;
        let (least, most) = self.sizes().into_inner();
        require(least <= most, || {
            format!("the least size, {least}, is above the greatest, {most}")
        })
    }

    /// As in OpenCV, a greatest size of 0 is no limit.
    fn sizes(&self) -> std::ops::RangeInclusive<u32> {
        self.min_size.unwrap_or(0)..=self.max_size.filter(|&most| most > 0).unwrap_or(u32::MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CascadeObject {
    /// The mean of its hits, in whole pixels, cut to the picture.
    pub rect: Rect,
    pub hits: u32,
}

impl CascadeObject {
    /// A cascade has no confidence of its own. This rises from 0 to 1 with the hits.
    pub fn score(&self) -> f32 {
        self.hits as f32 / (self.hits + 2) as f32
    }
}

pub struct Job<'a, Q: HaarCascade> {
    pub image: &'a Image<Q, u8>,
    pub scratch: &'a mut Q::CascadeScratch,
    pub objects: &'a mut List<Q, CascadeObject>,
}

pub trait HaarCascade: CommandQueue {
    /// A cascade as this back end runs it.
    type Classifier: Send;
    /// Fits any picture. It allocates only for one that needs more than all before it.
    type CascadeScratch: Default + Send;

    fn load_cascade(&mut self, cascade: &Cascade) -> Result<Self::Classifier>;

    /// Lists objects in the order of their first hits: the largest windows first, then in reading
    /// order. Hits past [`MAX_HITS`] add one to the list's overflow.
    fn cascade<'a>(
        &mut self,
        classifier: &Self::Classifier,
        params: &Params,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()>;
}

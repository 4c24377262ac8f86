//! Object detection with a Haar cascade (Viola-Jones), matching OpenCV's `detectMultiScale`.
//!
//! The image is downscaled by each power of the scale factor, and the cascade's window slides over
//! each of those levels. Windows that pass every stage are hits, and similar hits are grouped into
//! objects. Both back ends give the same list.

mod classifier;
pub(crate) mod levels;
pub(crate) mod packed;

use bytemuck::{Pod, Zeroable};

use super::{CommandQueue, Image, List, Result, require};
use crate::geometry::Rect;
pub use classifier::Cascade;
pub(crate) use classifier::{Branch, Feature, Split, Stage, Term};

/// The maximum number of hits that are grouped. Beyond it, the smallest windows are dropped.
pub const MAX_HITS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    /// The ratio between successive window sizes.
    pub scale_factor: f64,
    /// An object needs more hits than this. With 0, hits are listed without grouping.
    pub min_neighbors: u32,
    /// Limits on a window's width and height, in pixels.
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
        let (min, max) = self.sizes().into_inner();
        require(min <= max, || {
            format!("the least size, {min}, is above the greatest, {max}")
        })
    }

    /// The allowed window sides. As in OpenCV, a `max_size` of 0 means no limit.
    fn sizes(&self) -> std::ops::RangeInclusive<u32> {
        self.min_size.unwrap_or(0)..=self.max_size.filter(|&max| max > 0).unwrap_or(u32::MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CascadeObject {
    /// The mean of the group's hits, in whole pixels, clipped to the image.
    pub rect: Rect,
    pub hits: u32,
}

impl CascadeObject {
    /// A score that rises from 0 towards 1 with the number of hits, since a cascade gives no
    /// confidence.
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
    /// Scratch memory for an image of any size. It grows when an image needs more than any before.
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

//! A masked median filter: invalid pixels (holes) are left out of each window.

use num_traits::PrimInt;

use super::{CommandQueue, Element, Image, Result, require, require_same_size};

/// The side of a square window: odd, from 3 to 15.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window(u32);

impl Window {
    pub const MAX_SIDE: u32 = 15;

    pub fn new(side: u32) -> Result<Self> {
        let max_side = Self::MAX_SIDE;
        require(side % 2 == 1 && (3..=max_side).contains(&side), || {
            format!("a median's size must be odd and from 3 to {max_side}, not {side}")
        })?;
        Ok(Self(side))
    }

    pub fn side(self) -> u32 {
        self.0
    }
}

/// Which pixels are replaced by their window's median. The others are copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replace {
    All,
    Holes,
}

/// A pixel that can be sorted: `u8`, `u16` or `f32`.
pub trait Sample: Element {
    /// An unsigned integer with the same ordering as the pixel.
    type Key: Element + PrimInt;

    /// `None` for NaN.
    fn key(self) -> Option<Self::Key>;
    fn from_key(key: Self::Key) -> Self;
}

macro_rules! integer_sample {
    ($type:ty) => {
        impl Sample for $type {
            type Key = Self;

            #[inline(always)]
            fn key(self) -> Option<Self> {
                Some(self)
            }

            #[inline(always)]
            fn from_key(key: Self) -> Self {
                key
            }
        }
    };
}

integer_sample!(u8);
integer_sample!(u16);

const SIGN: u32 = 1 << 31;

impl Sample for f32 {
    type Key = u32;

    #[inline(always)]
    fn key(self) -> Option<u32> {
        let bits = self.to_bits();
        (!self.is_nan()).then_some(if bits & SIGN == 0 { bits | SIGN } else { !bits })
    }

    #[inline(always)]
    fn from_key(key: u32) -> Self {
        Self::from_bits(if key & SIGN == 0 { !key } else { key ^ SIGN })
    }
}

pub struct Job<'a, Q: CommandQueue, T> {
    pub source: &'a Image<Q, T>,
    /// Zero where a pixel is invalid. NaN is invalid with or without a mask.
    pub valid: Option<&'a Image<Q, u8>>,
    pub target: &'a mut Image<Q, T>,
}

impl<Q: CommandQueue, T: Sample> Job<'_, Q, T> {
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(valid) = self.valid {
            require_same_size(self.source.size(), valid.size())?;
        }
        require_same_size(self.source.size(), self.target.size())
    }
}

pub trait Median: CommandQueue {
    /// The result is the value at index `n / 2` among a window's `n` valid values in ascending
    /// order. If there are none, the pixel is unchanged. The borders of the image and the mask are
    /// replicated, so an image may be smaller than the window. Both back ends give the same bits.
    fn median<'a, T: Sample>(
        &mut self,
        window: Window,
        replace: Replace,
        jobs: impl IntoIterator<Item = Job<'a, Self, T>>,
    ) -> Result<()>;
}

//! A decoded video frame, in the decoder's own layout and memory.

mod display;
mod picture;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::display::{Display, Orientation};
pub use self::picture::{PictureSettings, PrivacyMask};
use crate::geometry::Size;

/// The largest width or height of a frame that sightd accepts.
pub const MAX_SIDE: u32 = 8192;

/// The memory layout of one colour component. It describes planar, semi-planar and packed formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Component {
    /// Bytes from the start of the frame's memory to the first sample.
    pub offset: usize,
    /// Bytes from one row to the next.
    pub pitch: usize,
    /// Bytes from one sample to the next.
    pub step: usize,
    /// The component has one sample for every `1 << shift_x` pixels across.
    pub shift_x: u32,
    /// The component has one sample for every `1 << shift_y` pixels down.
    pub shift_y: u32,
}

impl Component {
    /// How many samples this component has in a frame of `size`.
    pub fn size(&self, size: Size) -> Size {
        Size::new(
            size.width.div_ceil(1 << self.shift_x),
            size.height.div_ceil(1 << self.shift_y),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Byte,
    /// Little-endian words whose low `bits` hold the sample. P010 fills the high bits, so it has 16.
    Word {
        bits: u32,
    },
}

impl Depth {
    pub fn bytes(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::Word { .. } => 2,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Byte => 8,
            Self::Word { bits } => bits,
        }
    }
}

/// The colour matrix, which says how the three components map to RGB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Matrix {
    Bt601,
    Bt709,
    Bt2020,
    /// Luma only: all three components refer to the same samples.
    #[serde(skip)]
    Grey,
    /// Red, green and blue, as in image files.
    #[serde(skip)]
    Rgb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Range {
    /// Luma from 16 to 235, chroma from 16 to 240.
    Limited,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub size: Size,
    /// Y, Cb and Cr, unless the matrix says otherwise.
    pub components: [Component; 3],
    pub depth: Depth,
    pub matrix: Matrix,
    pub range: Range,
}

impl Format {
    /// Rows without padding, of one grey byte a pixel or of three in RGB order.
    pub(crate) fn packed(size: Size, matrix: Matrix) -> Self {
        let step = if matrix == Matrix::Rgb { 3 } else { 1 };
        let components = std::array::from_fn(|index| Component {
            offset: index % step,
            pitch: size.width as usize * step,
            step,
            shift_x: 0,
            shift_y: 0,
        });
        Self {
            size,
            components,
            depth: Depth::Byte,
            matrix,
            range: Range::Full,
        }
    }

    /// The number of bytes up to and including the last sample.
    pub fn span(&self) -> usize {
        let end = |component: &Component| {
            let samples = component.size(self.size);
            let rows = component
                .pitch
                .saturating_mul(samples.height.saturating_sub(1) as usize);
            let columns = component
                .step
                .saturating_mul(samples.width.saturating_sub(1) as usize);
            [rows, columns, self.depth.bytes()]
                .into_iter()
                .fold(component.offset, usize::saturating_add)
        };
        self.components.iter().map(end).fold(0, usize::max)
    }

    fn is_aligned(&self) -> bool {
        let aligned =
            |c: &Component| (c.offset | c.pitch | c.step).is_multiple_of(self.depth.bytes());
        self.components.iter().all(aligned)
    }
}

/// Where a frame's bytes are.
#[derive(Clone, Copy, Debug)]
pub enum Location<'a> {
    /// Ordinary memory. The CUDA back end has to copy it to pinned memory first.
    Pageable(&'a [u8]),
    /// Memory from a GPU's [`HostAllocator`].
    Pinned(&'a [u8]),
    /// Memory of the stream's GPU, which the decoder has finished writing.
    Device { address: u64, len: usize },
}

/// Keeps a frame's bytes alive and unchanged. Dropping it returns them to the decoder.
pub trait FrameMemory: Send + Sync {
    fn location(&self) -> Location<'_>;
}

impl FrameMemory for Vec<u8> {
    fn location(&self) -> Location<'_> {
        Location::Pageable(self)
    }
}

/// A block of host memory, aligned to a page.
pub trait HostBlock: AsRef<[u8]> + AsMut<[u8]> + Send + Sync {}

/// Allocates the pinned (page-locked) memory that a GPU uploads from.
pub trait HostAllocator: Send + Sync {
    fn allocate(&self, len: usize) -> anyhow::Result<Box<dyn HostBlock>>;
}

/// What a decoder needs to write frames into a GPU's memory, or into its pinned memory.
#[derive(Clone)]
pub struct GpuTarget {
    pub ordinal: u32,
    /// The `CUcontext` that the whole process uses on that GPU. `pinned` keeps it alive.
    pub context: usize,
    pub pinned: Arc<dyn HostAllocator>,
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(
        "a picture of {0} is outside the limits: each side must be from 1 to {MAX_SIDE} pixels"
    )]
    Size(Size),
    #[error("the planes of a {0} picture do not fit its buffer")]
    Layout(Size),
}

/// A frame whose layout has been checked against the size of its memory. Clones share that memory.
///
/// It is as decoded, with no privacy mask. The `warp` operator makes the picture that may be shown.
#[derive(Clone)]
pub struct Frame {
    format: Format,
    display: Display,
    memory: Arc<dyn FrameMemory>,
}

impl Frame {
    pub fn new(format: Format, memory: Arc<dyn FrameMemory>) -> Result<Self, FrameError> {
        let size = format.size;
        if size.area() == 0 || size.width.max(size.height) > MAX_SIDE {
            return Err(FrameError::Size(size));
        }
        let len = match memory.location() {
            Location::Pageable(bytes) | Location::Pinned(bytes) => bytes.len(),
            Location::Device { len, .. } => len,
        };
        if format.span() > len || !format.is_aligned() {
            return Err(FrameError::Layout(size));
        }
        Ok(Self {
            format,
            display: Display::default(),
            memory,
        })
    }

    pub fn with_display(self, display: Display) -> Self {
        Self { display, ..self }
    }

    pub fn from_grey(size: Size, pixels: Vec<u8>) -> Result<Self, FrameError> {
        Self::new(Format::packed(size, Matrix::Grey), Arc::new(pixels))
    }

    pub fn from_rgb(size: Size, pixels: Vec<u8>) -> Result<Self, FrameError> {
        Self::new(Format::packed(size, Matrix::Rgb), Arc::new(pixels))
    }

    pub fn format(&self) -> &Format {
        &self.format
    }

    pub fn display(&self) -> Display {
        self.display
    }

    /// As decoded. [`PictureSettings::size_of`] gives the size that boxes refer to.
    pub fn size(&self) -> Size {
        self.format.size
    }

    pub fn location(&self) -> Location<'_> {
        self.memory.location()
    }
}

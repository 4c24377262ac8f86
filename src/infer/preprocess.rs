//! Preprocessing: from images of any size and format to a network's input tensor.

use crate::geometry::{Rect, Size};
use crate::ops::letterbox::Params;
use crate::ops::tensor::Tensor;
use crate::ops::{Backend, DeviceFrame, Result};

pub(super) struct Preprocessor {
    pub params: Params,
    pub input_size: Size,
}

impl Preprocessor {
    /// Queues the resizing, colour conversion and normalisation of each image into its slot.
    pub fn fill<B: Backend>(
        &self,
        queue: &mut B,
        images: &[&DeviceFrame<B>],
        tensor: &mut Tensor<B>,
    ) -> Result<()> {
        queue.letterbox(&self.params, images, tensor)
    }

    /// The part of the input that an image of `size` covers. The rest is padding.
    pub fn content(&self, size: Size) -> Rect {
        self.params.fit.content(size, self.input_size)
    }
}

//! The device-to-device copy of one frame and its layers, from which snapshots are rendered.

use super::request::SnapshotRequest;
use crate::analysis::batch::BatchItem;
use crate::analysis::state::{StreamBuffers, StreamState};
use crate::frame::Frame;
use crate::geometry::Size;
use crate::ops::fast::Corner;
use crate::ops::flow_field::FlowVector;
use crate::ops::{Backend, Buffer, DeviceFrame, Element, Image, List, Result};

/// It belongs to no stream. Its memory grows to the largest frame, and is reused for the next.
pub struct SnapshotSource<B: Backend> {
    /// An error stands for a request whose part could not be copied.
    pub(super) requests: Vec<Result<SnapshotRequest>>,
    pub(super) frame: DeviceFrame<B>,
    /// Where [`Self::copy_frame`] loads the decoder's frame.
    decoded: DeviceFrame<B>,
    pub(super) flow: LayerCopy<B, FlowVector>,
    pub(super) mask: LayerCopy<B, u8>,
    pub(super) corners: Option<List<B, Corner>>,
    /// The frame's pixels for each pixel of the luma, in which the corners were found.
    pub(super) factor: u32,
    /// Converts the flow from pixels to image widths per second.
    pub(super) flow_scale: f32,
}

impl<B: Backend> Default for SnapshotSource<B> {
    fn default() -> Self {
        Self {
            requests: Vec::new(),
            frame: DeviceFrame::default(),
            decoded: DeviceFrame::default(),
            flow: LayerCopy::new(),
            mask: LayerCopy::new(),
            corners: None,
            factor: 1,
            flow_scale: 0.0,
        }
    }
}

impl<B: Backend> SnapshotSource<B> {
    /// Queues the copies that `requests` need, after the steps of `item`. They are complete once
    /// `queue` has been waited for. A failure affects only the requests that need that copy.
    pub fn copy_from(&mut self, queue: &mut B, item: &BatchItem<B>, requests: &[SnapshotRequest]) {
        let buffers = &*item.buffers;
        let elapsed = item.input.elapsed.unwrap_or_default();
        let seconds = elapsed.as_secs_f32().max(0.001);
        self.factor = buffers.factor;
        self.flow_scale = 1.0 / (buffers.luma.size().width as f32 * seconds);

        self.clear();
        let frame_copied = queue.copy(&buffers.frame, &mut self.frame);
        for &request in requests {
            let copied = frame_copied
                .clone()
                .and_then(|()| self.copy_layers(queue, buffers, request));
            self.requests.push(copied.map(|()| request));
        }
    }

    /// Like [`Self::copy_from`], for a frame of `stream` that is in no batch and so has no layers.
    pub fn copy_frame(
        &mut self,
        queue: &mut B,
        stream: &mut StreamState<B>,
        frame: &Frame,
        requests: &[SnapshotRequest],
    ) {
        self.clear();
        let copied = stream
            .warper
            .load(queue, frame, &mut self.decoded, &mut self.frame);
        // The queue keeps the decoder's buffer until the copy is done.
        B::unload(&mut self.decoded);
        let requests = requests.iter();
        self.requests
            .extend(requests.map(|&request| copied.clone().map(|()| request)));
    }

    fn copy_layers(
        &mut self,
        queue: &mut B,
        buffers: &StreamBuffers<B>,
        request: SnapshotRequest,
    ) -> Result<()> {
        if request.flow {
            self.flow.copy_from(queue, &buffers.flow.field.vectors)?;
        }
        if request.mask
            && let Some(motion) = buffers.motions.first()
        {
            self.mask.copy_from(queue, &motion.mask)?;
        }
        if request.corners {
            let source = &buffers.camera_motion.corners;
            let target = match &mut self.corners {
                Some(list) if list.capacity() >= source.capacity() => list,
                other => other.insert(List::with_capacity(queue, source.capacity())?),
            };
            queue.copy_buffer(&source.items, &mut target.items)?;
            queue.copy_buffer(&source.counts, &mut target.counts)?;
        }
        Ok(())
    }

    /// Forgets the frame and keeps the memory. On the CPU back end, where a copy shares the
    /// decoder's buffer, this returns the buffer to the decoder.
    pub fn clear(&mut self) {
        B::unload(&mut self.frame);
        self.requests.clear();
        self.flow.layout = None;
        self.mask.layout = None;
    }
}

/// A copy of an image, in a buffer that may be larger.
pub(super) struct LayerCopy<B: Backend, T> {
    buffer: Option<Buffer<B, T>>,
    /// The size and the pitch of the image, if the buffer holds one.
    layout: Option<(Size, usize)>,
}

impl<B: Backend, T: Element> LayerCopy<B, T> {
    fn new() -> Self {
        Self {
            buffer: None,
            layout: None,
        }
    }

    fn copy_from(&mut self, queue: &mut B, image: &Image<B, T>) -> Result<()> {
        let len = image.buffer().capacity();
        let buffer = match &mut self.buffer {
            Some(buffer) if buffer.capacity() >= len => buffer,
            other => other.insert(queue.zeroed(len)?),
        };
        queue.copy_buffer(image.buffer(), buffer)?;
        self.layout = Some((image.size(), image.pitch()));
        Ok(())
    }

    /// The buffer, size and pitch of the image, if one was copied.
    pub fn image(&self) -> Option<(&Buffer<B, T>, Size, usize)> {
        let (size, pitch) = self.layout?;
        Some((self.buffer.as_ref()?, size, pitch))
    }
}

//! The output head of a detector: from a network's output tensors to labelled boxes, through a
//! threshold and non-maximum suppression (NMS) on the device.

use crate::geometry::{Rect, Size};
use crate::infer::filter::Filter;
use crate::object::{Detection, MAX_OBJECTS};
use crate::ops::nms::{self, OutputHead, ScoredBox, Scratch};
use crate::ops::tensor::Tensor;
use crate::ops::{Backend, Buffer, List, ListReadback, Result, require};

pub(super) struct DetectionHead<B: Backend> {
    layout: OutputHead,
    /// One for each slot of the output tensors.
    scratch: Vec<Scratch<B>>,
}

/// One image of a run, as the head needs it.
pub(super) struct HeadJob<'a, B: Backend> {
    pub image_size: Size,
    /// Where the image lay in the network's input.
    pub content: Rect,
    pub filter: &'a Filter,
    pub output: &'a mut BoxList<B>,
}

impl<B: Backend> DetectionHead<B> {
    pub fn new(queue: &mut B, layout: OutputHead, max_batch: usize) -> Result<Self> {
        let scratch = (0..max_batch).map(|_| Scratch::new(queue, &layout));
        Ok(Self {
            scratch: scratch.collect::<Result<_>>()?,
            layout,
        })
    }

    pub fn layout(&self) -> &OutputHead {
        &self.layout
    }

    /// Queues NMS. The first job reads the first slot of `outputs`, and so on.
    pub fn queue<'a>(
        &mut self,
        queue: &mut B,
        outputs: &[Tensor<B>],
        jobs: impl Iterator<Item = Result<HeadJob<'a, B>>>,
    ) -> Result<()> {
        let mut nms_jobs = Vec::with_capacity(self.scratch.len());
        for (job, scratch) in jobs.zip(&mut self.scratch) {
            let job = job?;
            job.output.set_class_mask(queue, job.filter.class_mask())?;
            nms_jobs.push(nms::Job {
                frame_size: job.image_size,
                content: job.content,
                threshold: job.filter.min_score(),
                class_mask: &job.output.class_mask,
                scratch,
                detections: &mut job.output.boxes,
            });
        }
        let params = nms::Params {
            head: self.layout,
            outputs,
        };
        queue.nms(&params, &mut nms_jobs)
    }
}

/// The boxes of one image on the device, and the mask of the classes that may enter the list.
pub(super) struct BoxList<B: Backend> {
    boxes: List<B, ScoredBox>,
    class_mask: Buffer<B, u8>,
    /// What `class_mask` holds, so that it is uploaded only when the list changes detectors.
    uploaded_mask: Vec<u8>,
}

impl<B: Backend> BoxList<B> {
    pub fn new(queue: &mut B, layout: &OutputHead) -> Result<Self> {
        Ok(Self {
            boxes: List::with_capacity(queue, MAX_OBJECTS)?,
            class_mask: queue.zeroed(layout.classes as usize)?,
            uploaded_mask: Vec::new(),
        })
    }

    fn set_class_mask(&mut self, queue: &mut B, mask: &[u8]) -> Result<()> {
        if self.uploaded_mask != mask {
            queue.write(&mut self.class_mask, mask)?;
            mask.clone_into(&mut self.uploaded_mask);
        }
        Ok(())
    }

    pub fn read(&self, queue: &mut B) -> Result<BoxReadback> {
        self.boxes.read(queue).map(BoxReadback)
    }
}

pub(super) struct BoxReadback(ListReadback<ScoredBox>);

impl BoxReadback {
    /// `queue` must have been waited for.
    pub fn detections(&self, queue: &impl Backend, filter: &Filter) -> Result<Vec<Detection>> {
        let boxes = self.0.items(queue);
        require(boxes != [ScoredBox::NAN_OUTPUT], || {
            "the network's output is NaN, as when it overflows in FP16".into()
        })?;
        Ok(filter.detections(boxes))
    }
}

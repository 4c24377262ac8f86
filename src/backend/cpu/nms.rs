//! Scoring and non-maximum suppression (NMS) of a detector's outputs.

use super::Cpu;
use crate::geometry::{Rect, Size, Vec2};
use crate::ops::Result;
use crate::ops::nms::{
    BoxEncoding, InputToFrame, Job, Nms, Params, ScoredBox, Scoring, StridedView,
};

impl Nms for Cpu {
    fn nms(&mut self, params: &Params<Self>, jobs: &mut [Job<Self>]) -> Result<()> {
        for (slot, job) in jobs.iter_mut().enumerate() {
            let to_frame = job.checked_transform(params, slot)?;
            let rows = OutputRows {
                params,
                slot,
                to_frame,
            };
            if rows.is_nan() {
                job.detections.assign([ScoredBox::NAN_OUTPUT]);
                continue;
            }
            let mut candidates = rows.candidates(job.threshold, job.class_mask);
            candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
            let kept = suppress(
                candidates,
                params.head.iou_threshold,
                job.detections.capacity(),
            );
            job.detections
                .assign(kept.into_iter().map(|kept| ScoredBox {
                    rect: kept.rect.intersection(to_frame.bounds),
                    ..kept
                }));
        }
        Ok(())
    }
}

/// Greedy NMS within each class. `candidates` must be sorted by descending score.
fn suppress(candidates: Vec<ScoredBox>, iou_threshold: f32, capacity: usize) -> Vec<ScoredBox> {
    let mut kept: Vec<ScoredBox> = Vec::new();
    for candidate in candidates {
        if kept.len() == capacity {
            break;
        }
        let suppresses = |better: &ScoredBox| {
            better.class == candidate.class && better.rect.iou(candidate.rect) > iou_threshold
        };
        if iou_threshold >= 1.0 || !kept.iter().any(suppresses) {
            kept.push(candidate);
        }
    }
    kept
}

/// One batch item of the network's outputs.
struct OutputRows<'a> {
    params: &'a Params<'a, Cpu>,
    slot: usize,
    to_frame: InputToFrame,
}

impl OutputRows<'_> {
    /// Reads one row of `view`: the closure takes a column.
    fn row(&self, view: StridedView, row: u32) -> impl Fn(u32) -> f32 {
        let output = &self.params.outputs[view.output as usize];
        let scalar = output.scalar();
        let bytes = &output.bytes[self.slot * output.slot_bytes()..];
        move |column| scalar.load(bytes, view.index(row, column))
    }

    fn is_nan(&self) -> bool {
        let head = self.params.head;
        let rows = [0, head.rows / 2, head.rows - 1];
        rows.into_iter()
            .all(|row| self.row(head.scores, row)(0).is_nan())
    }

    fn candidates(&self, threshold: f32, class_mask: &[u8]) -> Vec<ScoredBox> {
        let head = self.params.head;
        let mut candidates = Vec::new();
        for row in 0..head.rows {
            let mut add_candidate = |class: u32, score: f32| {
                if score > threshold && class < head.classes && class_mask[class as usize] != 0 {
                    candidates.extend(self.rect(row).map(|rect| ScoredBox { rect, score, class }));
                }
            };
            let (score, extra) = (self.row(head.scores, row), self.row(head.extra, row)(0));
            let best = || {
                let better =
                    |best: (u32, f32), next: (u32, f32)| if next.1 > best.1 { next } else { best };
                (1..head.classes)
                    .map(|class| (class, score(class)))
                    .fold((0, score(0)), better)
            };
            match head.scoring {
                Scoring::Objectness if extra > threshold => {
                    let (class, probability) = best();
                    add_candidate(class, probability * extra);
                }
                Scoring::Best => {
                    let (class, probability) = best();
                    add_candidate(class, probability);
                }
                Scoring::Softmax => {
                    let (class, logit) = best();
                    let exponentials = (0..=head.classes).map(|other| (score(other) - logit).exp());
                    add_candidate(class, exponentials.sum::<f32>().recip());
                }
                Scoring::Sigmoid => {
                    for class in 0..head.classes {
                        add_candidate(class, (1.0 + (-score(class)).exp()).recip());
                    }
                }
                Scoring::Listed if extra >= 0.0 => add_candidate(extra as u32, score(0)),
                Scoring::Objectness | Scoring::Listed => {}
            }
        }
        candidates
    }

    /// A row's box in the frame's pixels, or `None` if it is not finite or lies outside the frame.
    fn rect(&self, row: u32) -> Option<Rect> {
        let (head, to_frame) = (&self.params.head, &self.to_frame);
        let [a, b, c, d] = [0, 1, 2, 3].map(self.row(head.coordinates, row));
        let rect = match head.boxes {
            BoxEncoding::Grid => {
                let (cell, stride) = cell(head.input_size, row);
                Rect::around(
                    (cell + Vec2::new(a, b)) * stride,
                    c.exp() * stride,
                    d.exp() * stride,
                )
            }
            BoxEncoding::Centre => Rect::around(Vec2::new(a, b), c, d),
            BoxEncoding::Fractions => Rect::around(Vec2::new(a, b), c, d)
                .scaled(Size::new(1, 1).scale_to(head.input_size)),
            BoxEncoding::Corners => Rect::new(a, b, c - a, d - b),
        };
        let rect = rect.shifted(to_frame.origin * -1.0).scaled(to_frame.scale);
        let is_finite = (rect.right() + rect.bottom()).is_finite();
        (is_finite && rect.intersection(to_frame.bounds).area() > 0.0).then_some(rect)
    }
}

/// The grid cell that an output row belongs to, and the stride of that grid.
fn cell(input_size: Size, mut row: u32) -> (Vec2, f32) {
    let mut stride = 8;
    loop {
        let Size { width, height } = input_size.div_ceil(stride);
        if row < width * height {
            return (
                Vec2::new((row % width) as f32, (row / width) as f32),
                stride as f32,
            );
        }
        row -= width * height;
        stride *= 2;
    }
}

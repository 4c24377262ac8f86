use super::Cpu;
use crate::geometry::{Rect, Size, Vec2};
use crate::ops::Result;
use crate::ops::nms::{
    BoxEncoding, InputToFrame, Job, Nms, Params, ScoredBox, Scoring, StridedView,
};

impl Nms for Cpu {
    fn nms(&mut self, params: &Params<Self>, jobs: &mut [Job<Self>]) -> Result<()> {
        for (slot, job) in jobs.iter_mut().enumerate() {
            let placement = job.checked_placement(params, slot)?;
            let mut candidates = Rows {
                params,
                slot,
                placement,
            }
            .candidates(job.threshold, job.class_mask);
            candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
            let kept = suppress(
                candidates,
                params.head.iou_threshold,
                job.detections.capacity(),
            );
            job.detections
                .assign(kept.into_iter().map(|detections| ScoredBox {
                    rect: detections.rect.intersection(placement.frame_size),
                    ..detections
                }));
        }
        Ok(())
    }
}

fn suppress(candidates: Vec<ScoredBox>, iou_threshold: f32, capacity: usize) -> Vec<ScoredBox> {
    let mut kept: Vec<ScoredBox> = Vec::new();
    for candidate in candidates {
        if kept.len() == capacity {
            break;
        }
        let hides = |better: &ScoredBox| {
            better.class == candidate.class && better.rect.iou(candidate.rect) > iou_threshold
        };
        if iou_threshold >= 1.0 || !kept.iter().any(hides) {
            kept.push(candidate);
        }
    }
    kept
}

/// One picture's part of the outputs.
struct Rows<'a> {
    params: &'a Params<'a, Cpu>,
    slot: usize,
    placement: InputToFrame,
}

impl Rows<'_> {
    /// A row of a table, by column.
    fn row(&self, table: StridedView, row: u32) -> impl Fn(u32) -> f32 {
        let output = &self.params.outputs[table.output as usize];
        let (scalar, bytes) = (
            output.scalar(),
            &output.bytes[self.slot * output.slot_bytes()..],
        );
        move |column| scalar.load(bytes, table.index(row, column))
    }

    fn candidates(&self, threshold: f32, class_mask: &[u8]) -> Vec<ScoredBox> {
        let head = self.params.head;
        let mut candidates = Vec::new();
        for row in 0..head.rows {
            let mut offer = |class: u32, score: f32| {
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
                    offer(class, probability * extra);
                }
                Scoring::Best => {
                    let (class, probability) = best();
                    offer(class, probability);
                }
                Scoring::Softmax => {
                    let (class, logit) = best();
                    let odds = (0..=head.classes).map(|other| (score(other) - logit).exp());
                    offer(class, odds.sum::<f32>().recip());
                }
                Scoring::Sigmoid => {
                    (0..head.classes)
                        .for_each(|class| offer(class, (1.0 + (-score(class)).exp()).recip()));
                }
                Scoring::Listed if extra >= 0.0 => offer(extra as u32, score(0)),
                Scoring::Objectness | Scoring::Listed => {}
            }
        }
        candidates
    }

    /// A row's box in the picture's pixels, unless none of it is in the picture.
    fn rect(&self, row: u32) -> Option<Rect> {
        let (head, placement) = (&self.params.head, &self.placement);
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
        let rect = rect
            .shifted(placement.origin * -1.0)
            .scaled(placement.scale);
        let is_finite = (rect.right() + rect.bottom()).is_finite();
        (is_finite && rect.intersection(placement.frame_size).area() > 0.0).then_some(rect)
    }
}

/// The column and row of a grid that an output row stands for, and that grid's stride.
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
        (row, stride) = (row - width * height, 2 * stride);
    }
}

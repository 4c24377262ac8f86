//! Scoring and non-maximum suppression, for every kind of output head.

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::{Rect, Size};
use sightd::internals::ops::nms::{
    BoxEncoding, Job, OutputHead, Params, ScoredBox, Scoring, Scratch, StridedView,
};
use sightd::internals::ops::tensor::{Scalar, Tensor};
use sightd::internals::ops::{Backend, List, Result};

use crate::harness::on_both;

const INPUT_SIZE: Size = Size::new(136, 104);
const CLASSES: u32 = 3;
/// Four coordinates, the extra value, a score for each class, and one for no object.
const COLUMNS: usize = 9;
const FRAME_SIZES: [Size; 2] = [INPUT_SIZE, Size::new(641, 333)];

fn head(scoring: Scoring, boxes: BoxEncoding, rows: usize, iou_threshold: f32) -> OutputHead {
    let [coordinates, extra, scores] = [0, 4, 5].map(|first| StridedView {
        output: 0,
        first,
        row_step: COLUMNS as u32,
        column_step: 1,
    });
    OutputHead {
        scoring,
        boxes,
        rows: rows as u32,
        classes: CLASSES,
        input_size: INPUT_SIZE,
        coordinates,
        scores,
        extra,
        iou_threshold,
    }
}

/// Runs the operator twice with the same scratch, and returns each frame's boxes. Class 1 is masked
/// out.
fn run_nms<B: Backend>(
    queue: &mut B,
    head: OutputHead,
    scalar: Scalar,
    rows: &[[f32; COLUMNS]],
) -> Result<Vec<Vec<ScoredBox>>> {
    let shape = [FRAME_SIZES.len(), rows.len() / FRAME_SIZES.len(), COLUMNS];
    let outputs = [Tensor::filled(queue, scalar, &shape, rows.as_flattened())?];
    let params = Params {
        head,
        outputs: &outputs,
    };
    let class_mask = queue.upload(&[1, 0, 1])?;
    let mut buffers = FRAME_SIZES.map(|_| {
        (
            Scratch::new(queue, &head).unwrap(),
            List::with_capacity(queue, 70).unwrap(),
        )
    });
    let jobs = buffers
        .iter_mut()
        .zip(FRAME_SIZES)
        .map(|((scratch, detections), frame_size)| Job {
            frame_size,
            content: Rect::covering(INPUT_SIZE),
            threshold: 0.3,
            class_mask: &class_mask,
            scratch,
            detections,
        });
    let mut jobs: Vec<_> = jobs.collect();
    queue.nms(&params, &mut jobs)?;
    queue.nms(&params, &mut jobs)?;
    buffers
        .iter()
        .map(|(_, detections)| detections.download(queue))
        .collect()
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_but_for_the_last_bits_of_exp() {
    let mut rng = Rng::with_seed(1);
    let cases = [
        (
            Scoring::Objectness,
            BoxEncoding::Grid,
            2.0,
            0.3,
            Scalar::F32,
        ),
        (Scoring::Best, BoxEncoding::Centre, 140.0, 0.2, Scalar::F16),
        (
            Scoring::Softmax,
            BoxEncoding::Fractions,
            1.0,
            1.0,
            Scalar::F32,
        ),
        (
            Scoring::Sigmoid,
            BoxEncoding::Fractions,
            1.0,
            1.0,
            Scalar::F16,
        ),
        (
            Scoring::Listed,
            BoxEncoding::Corners,
            140.0,
            1.0,
            Scalar::F32,
        ),
    ];
    for (scoring, boxes, extent, iou_threshold, scalar) in cases {
        let head = head(
            scoring,
            boxes,
            OutputHead::grid_rows(INPUT_SIZE, 3),
            iou_threshold,
        );
        let mut value = |column| match (column, rng.u32(..200)) {
            (_, 0) => f32::NAN,
            (..4, 1) => f32::INFINITY,
            (..4, _) => rng.f32() * extent,
            (4, _) if scoring == Scoring::Listed => rng.i8(-1..5).into(),
            // Coarse scores produce ties, which both back ends must break alike. Softmax would make
            // them inexact.
            _ if scoring != Scoring::Softmax => f32::from(rng.u8(..64)) / 64.0,
            _ => rng.f32(),
        };
        let rows: Vec<_> = (0..2 * head.rows)
            .map(|_| std::array::from_fn(&mut value))
            .collect();
        let (cpu, cuda) = on_both!(run_nms, head, scalar, &rows);
        for (cpu, cuda) in cpu.unwrap().iter().zip(&cuda.unwrap()) {
            assert!(
                cpu.len() > 10 && cpu.len() == cuda.len(),
                "{scoring:?}: {} and {}",
                cpu.len(),
                cuda.len()
            );
            for (cpu, cuda) in cpu.iter().zip(cuda) {
                let is_close =
                    (cpu.score - cuda.score).abs() < 1e-6 && cpu.rect.iou(cuda.rect) > 0.999;
                assert!(
                    is_close && cpu.class == cuda.class,
                    "{scoring:?}: {cpu:?} and {cuda:?}"
                );
            }
        }
    }
}

#[test]
fn a_box_is_suppressed_only_by_a_kept_one_of_its_class() {
    let row = |x, scores: [f32; 3]| {
        [
            x, 20.0, 20.0, 20.0, 0.0, scores[0], scores[1], scores[2], 0.0,
        ]
    };
    let rows = [
        row(15.0, [0.8, 0.0, 0.0]),
        row(10.0, [0.9, 0.0, 0.0]),
        row(20.0, [0.7, 0.0, 0.0]),
        row(5.0, [0.0, 0.0, 0.6]),
        row(90.0, [0.5, 0.9, 0.0]),
        row(500.0, [0.9, 0.0, 0.0]),
    ];
    let head = head(Scoring::Best, BoxEncoding::Centre, rows.len(), 0.5);
    let detections = run_nms(&mut Cpu::default(), head, Scalar::F32, &rows.repeat(2)).unwrap();
    let detections: Vec<_> = detections[0]
        .iter()
        .map(|detections| (detections.class, detections.rect.x, detections.rect.width))
        .collect();
    assert_eq!(
        detections,
        [(0, 0.0, 20.0), (0, 10.0, 20.0), (2, 0.0, 15.0)]
    );
}

#[test]
fn a_layout_that_leaves_its_output_is_refused() {
    let head = head(Scoring::Best, BoxEncoding::Centre, 3, 0.5);
    assert!(run_nms(&mut Cpu::default(), head, Scalar::F32, &[[0.0; COLUMNS]; 4]).is_err());
}

#[test]
#[ignore = "needs a CUDA device"]
fn an_output_that_is_nan_is_reported_on_both_back_ends() {
    let head = head(Scoring::Best, BoxEncoding::Centre, 4, 0.5);
    let mut rows = [[f32::NAN; COLUMNS]; 8];
    rows[7] = [50.0, 50.0, 20.0, 20.0, 0.0, 0.9, 0.0, 0.0, 0.0];
    let (cpu, cuda) = on_both!(run_nms, head, Scalar::F16, &rows);
    for found in [cpu.unwrap(), cuda.unwrap()] {
        assert_eq!(found[0], [ScoredBox::NAN_OUTPUT]);
        assert_eq!(Vec::from_iter(found[1].iter().map(|one| one.class)), [0]);
    }
}

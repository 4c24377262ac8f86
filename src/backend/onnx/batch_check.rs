//! Checks that a network whose batch size was made dynamic still gives each image its own result.
//!
//! It runs on the CPU provider, whose sums do not depend on the batch size as cuDNN's do.

use anyhow::{Result, ensure};
use ort::logging::LogLevel;

use super::{provider, run_once};
use crate::geometry::Size;
use crate::model::network::{ImageGraph, InputSpec};

/// The test images are noise up to these values. Dissimilar images show best whether a batch mixes them.
const AMPLITUDES: [f32; 2] = [1.0, 8.0];
const RELATIVE_TOLERANCE: f32 = 1e-3;
const ABSOLUTE_TOLERANCE: f32 = 1e-5;

/// Fails unless `dynamic` gives two images what `fixed` does, both in one batch and alone.
pub fn check(fixed: &ImageGraph, dynamic: &ImageGraph, input_size: Size) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let images = AMPLITUDES.map(|amplitude| {
        let noise = std::iter::repeat_with(|| amplitude * random.f32());
        Vec::from_iter(noise.take(3 * input_size.area()))
    });
    let batched = results(dynamic, dynamic.inputs(2, input_size)?, &[images.concat()])?;
    let expected = results(fixed, fixed.inputs(1, input_size)?, &images)?;
    ensure!(
        !agree(&expected[0], &expected[1]),
        "the test images give equal results"
    );
    // A Squeeze that names no axis also removes a batch of one.
    let unbatched = results(dynamic, dynamic.inputs(1, input_size)?, &images)?;
    ensure!(
        [batched, unbatched]
            .iter()
            .all(|results| agree(&results.concat(), &expected.concat())),
        "a dynamic batch size changes its results"
    );
    Ok(())
}

/// Runs `network` on each of `batches`, and returns all the output values of each image.
fn results(
    network: &ImageGraph,
    mut inputs: Vec<InputSpec>,
    batches: &[Vec<f32>],
) -> Result<Vec<Vec<f32>>> {
    // Rounding to FP16 would exceed the tolerance.
    let network = &network.clone().in_original_precision();
    // A rewritten graph may well fail, which ONNX Runtime would log as an error.
    let builder = provider::on_cpu(provider::builder(&inputs)?)?.with_log_level(LogLevel::Fatal);
    let builder = builder.map_err(ort::Error::<()>::from)?;
    let mut session = provider::commit(builder, network.session_source()?)?;
    let mut results = Vec::new();
    for batch in batches {
        inputs[0].fill_pattern.clone_from(batch);
        let (_, items) = run_once(network, &mut session, &inputs)?;
        for outputs in items {
            results.push(outputs.into_iter().flat_map(|one| one.values).collect());
        }
    }
    Ok(results)
}

fn agree(left: &[f32], right: &[f32]) -> bool {
    let is_close = |(a, b): (&f32, &f32)| {
        a == b || (a - b).abs() <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * a.abs().min(b.abs())
    };
    left.len() == right.len() && left.iter().zip(right).all(is_close)
}

//! The command queue's contract, which no CLI command exercises.

use fastrand::Rng;
use sightd::internals::ops::CommandQueue;

use crate::harness::{assert_same, noise, on_both};

/// Sizes in bytes that fill the first block of transfer memory and overflow it.
const SIZES: [usize; 6] = [7, 700_000, 700_001, 33, 3_000_000, 1];

fn read_dropped_buffers<Q: CommandQueue>(queue: &mut Q) {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2 {
        let pending = SIZES.map(|size| {
            let values: Vec<u8> = noise(&mut rng, size);
            let buffer = queue.upload(&values).unwrap();
            (queue.read(&buffer, size).unwrap(), values)
        });
        queue.wait().unwrap();
        for (readback, values) in pending {
            assert_same(&values, queue.fetch(&readback), "a read");
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn on_cuda_too_a_pending_read_outlives_its_buffer() {
    on_both!(read_dropped_buffers);
}

//! The flow engine has no CPU reference, so it is checked against known motion.

use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::{Size, Vec2};
use sightd::internals::ops::flow_field::{FlowField, to_pixels};
use sightd::internals::ops::hardware_flow::{Grid, HardwareFlow, Job, Preset};

use crate::harness::{cuda, draw, guarded, texture};

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_flow_matches_known_motion_at_a_size_that_the_grid_does_not_divide() {
    let (size, grid, surface) = (Size::new(203, 157), Grid::Four, texture(1));
    // Each quadrant moves differently, so a wrong pitch or format gives wrong vectors.
    let motion = |x: f32, y: f32| {
        Vec2::new(
            if x < 101.0 { -3.0 } else { 4.0 },
            if y < 78.0 { 2.0 } else { -5.0 },
        )
    };
    let mut queues = [cuda(), cuda()];
    let mut session = queues[0]
        .open_flow_session(size, grid, Preset::Slow)
        .unwrap();

    for (queue, sign) in queues.iter_mut().zip([1.0, -1.0]) {
        let before = guarded(
            queue,
            size,
            1,
            &draw(size, |x, y| {
                surface(x + sign * motion(x, y).x, y + sign * motion(x, y).y)
            }),
        );
        let after = guarded(queue, size, 2, &draw(size, &surface));
        let mut field = FlowField::zeroed(queue, size, grid.shift()).unwrap();
        queue
            .hardware_flow([Job {
                session: &mut session,
                before: &before,
                after: &after,
                field: &mut field,
            }])
            .unwrap();

        let truth = draw(Size::new(51, 40), |x, y| {
            motion(4.0 * x + 2.0, 4.0 * y + 2.0) * sign
        });
        let vectors = field.vectors.download(queue).unwrap();
        assert_eq!(vectors.len(), truth.len());
        let right = vectors
            .iter()
            .zip(&truth)
            .filter(|&(&found, &truth)| (to_pixels(found) - truth).length() < 1.0)
            .count();
        assert!(
            right > truth.len() * 7 / 10,
            "{right} of {} vectors are right",
            truth.len()
        );
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_flow_names_the_sizes_that_the_engine_takes() {
    let error = cuda()
        .open_flow_session(Size::new(3, 3), Grid::Four, Preset::Fast)
        .err()
        .unwrap();
    assert!(error.to_string().contains("takes pictures from"), "{error}");
}

#[test]
fn the_cpu_back_end_says_that_it_has_no_engine() {
    let error = Cpu::default()
        .open_flow_session(Size::new(64, 64), Grid::Four, Preset::Fast)
        .unwrap_err();
    assert!(error.to_string().contains("CPU back end"), "{error}");
}

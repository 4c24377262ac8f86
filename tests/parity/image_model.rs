//! The whole path of a classifier, from crops of several frames to class probabilities.

use sightd::internals::backend::cpu::Cpu;
use sightd::internals::backend::onnx::Provider;
use sightd::internals::frame::Frame;
use sightd::internals::geometry::{Rect, Size};
use sightd::internals::infer::{ImageModelFiles, ImageModelSettings, ImageTask, Purpose};
use sightd::internals::model::network::ModelSource;
use sightd::internals::ops::{Backend, DeviceFrame};

use crate::harness::{cuda, draw};
use crate::image_models::{colour_classifier, plane_classifier};

/// A grey frame, and the box in it that has the pure colour of `plane`.
fn scene(seed: usize, plane: usize) -> (Frame, Rect) {
    let size = Size::new(40 + 7 * seed as u32, 90 - seed as u32);
    let rect = Rect::new(seed as f32, 11.0, 5.0 + seed as f32, 50.0);
    let pixels = draw(size, |x, y| {
        if rect.contains(Rect::new(x, y, 1.0, 1.0)) {
            [0, 1, 2].map(|each| if each == plane { 255 } else { 0 })
        } else {
            [128; 3]
        }
    });
    (
        Frame::from_rgb(size, pixels.into_flattened()).unwrap(),
        rect,
    )
}

/// Runs batches of changing sizes and images, so that a stale input or output would show.
fn classifies_each_crop<B: Backend>(queue: &mut B, provider: Provider, fixed_batch: Option<usize>) {
    let folder = tempfile::tempdir().unwrap();
    let path = colour_classifier(folder.path());
    let network = plane_classifier(fixed_batch, 5.0, false);
    std::fs::write(path.join("model.onnx"), network.bytes()).unwrap();
    let settings = ImageModelSettings {
        provider: Some(provider),
        ..ImageModelSettings::new(ImageTask::Classify, ModelSource::Path(path))
    };
    let files = ImageModelFiles::open(&settings).unwrap();
    let mut model = files.load(queue, None, Purpose::Streams).unwrap();

    let mut rng = fastrand::Rng::with_seed(1);
    for batch in [16, 1, 7, 0, 2, 5] {
        let planes: Vec<_> = (0..batch.min(model.max_batch()))
            .map(|_| rng.usize(..3))
            .collect();
        let mut frames = Vec::new();
        for &plane in &planes {
            let ((frame, rect), mut loaded) =
                (scene(rng.usize(..20), plane), DeviceFrame::default());
            queue.load(&frame, &mut loaded).unwrap();
            frames.push((loaded, rect));
        }
        let crops: Vec<_> = frames
            .iter()
            .map(|(frame, rect)| frame.crop(*rect).unwrap())
            .collect();
        let images: Vec<_> = crops.iter().map(|crop| &**crop).collect();
        let results = model.run(queue, &images).unwrap();
        assert_eq!(results.len(), planes.len());
        // The logits are 5, -5 and -5 only if no grey pixel from outside the box is read.
        let expected = 1.0 / (1.0 + 2.0 * (-10.0f32).exp());
        for (probabilities, plane) in results.iter().zip(planes) {
            assert!(
                (probabilities[plane] - expected).abs() < 1e-6,
                "{probabilities:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn each_crop_gets_its_own_class_on_the_cpu() {
    for fixed_batch in [None, Some(8)] {
        classifies_each_crop(&mut Cpu::default(), Provider::Cpu, fixed_batch);
    }
}

#[test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
fn each_crop_gets_its_own_class_on_cuda_with_the_cpu_provider() {
    for fixed_batch in [None, Some(8)] {
        classifies_each_crop(&mut cuda(), Provider::Cpu, fixed_batch);
    }
}

#[test]
#[ignore = "needs a GPU and ONNX Runtime's CUDA provider"]
fn each_crop_gets_its_own_class_on_real_hardware() {
    for fixed_batch in [None, Some(1), Some(3)] {
        classifies_each_crop(&mut cuda(), Provider::Cuda, fixed_batch);
    }
}

//! Runs one test body on both back ends, and makes its inputs.

use std::sync::OnceLock;

use fastrand::Rng;
use sightd::internals::backend::cuda::{Cuda, Device, Priority};
use sightd::internals::geometry::Size;
use sightd::internals::ops::{CommandQueue, Element, Image, List};

/// A queue on the first GPU. It panics if there is none, because the CUDA tests run only when asked
/// for.
pub fn cuda() -> Cuda {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    let cache = dirs::cache_dir().map(|folder| folder.join("sightd"));
    let device = DEVICE.get_or_init(|| Device::open(0, cache.as_deref()).expect("a CUDA device"));
    device.queue(Priority::High).unwrap()
}

/// Calls a generic function with a queue of each back end, and the arguments: `(cpu, cuda)`.
macro_rules! on_both {
    ($body:ident $(, $argument:expr)* $(,)?) => {(
        $body(&mut sightd::internals::backend::cpu::Cpu::default() $(, $argument)*),
        $body(&mut $crate::harness::cuda() $(, $argument)*),
    )};
}
pub(crate) use on_both;

/// The smallest size, and sizes that leave partial tiles, words and pyramid levels.
pub const ODD_SIZES: [Size; 6] = [
    Size::new(1, 1),
    Size::new(2, 37),
    Size::new(41, 3),
    Size::new(67, 45),
    Size::new(64, 64),
    Size::new(131, 71),
];

/// Random bits, as any type.
pub fn noise<T: Element>(rng: &mut Rng, len: usize) -> Vec<T> {
    let mut values = vec![T::zeroed(); len];
    rng.fill(bytemuck::cast_slice_mut(&mut values));
    values
}

/// A smooth texture with detail at every scale, which can be sampled at subpixel positions.
pub fn texture(seed: u64) -> impl Fn(f32, f32) -> u8 {
    let mut rng = Rng::with_seed(seed);
    let waves: Vec<[f32; 3]> = (0..24)
        .map(|index| {
            let frequency = 0.04 * 1.15f32.powi(index);
            let angle = rng.f32() * std::f32::consts::TAU;
            [
                frequency * angle.cos(),
                frequency * angle.sin(),
                rng.f32() * std::f32::consts::TAU,
            ]
        })
        .collect();
    move |x, y| {
        let sum: f32 = waves
            .iter()
            .map(|[across, down, phase]| (across * x + down * y + phase).sin())
            .sum();
        (128.0 + 12.0 * sum) as u8
    }
}

pub fn draw<T>(size: Size, pixel: impl Fn(f32, f32) -> T) -> Vec<T> {
    let width = size.width as usize;
    (0..size.area())
        .map(|index| pixel((index % width) as f32, (index / width) as f32))
        .collect()
}

const GUARD: u8 = 0xA5;

/// An image whose rows are followed by `padding` values that no operator may touch.
pub fn guarded<Q: CommandQueue, T: Element>(
    queue: &mut Q,
    size: Size,
    padding: usize,
    pixels: &[T],
) -> Image<Q, T> {
    let (width, pitch) = (size.width as usize, size.width as usize + padding);
    let mut values = vec![T::zeroed(); pitch * size.height as usize];
    bytemuck::cast_slice_mut(&mut values).fill(GUARD);
    for (to, from) in values.chunks_mut(pitch).zip(pixels.chunks(width)) {
        to[..width].copy_from_slice(from);
    }
    Image::new(queue.upload(&values).unwrap(), size, pitch).unwrap()
}

/// Checks that the padding of a [`guarded`] image is intact, and returns its pixels.
pub fn download_guarded<Q: CommandQueue, T: Element>(queue: &mut Q, image: &Image<Q, T>) -> Vec<T> {
    for row in queue
        .download(image.buffer())
        .unwrap()
        .chunks(image.pitch())
    {
        let padding: &[u8] = bytemuck::cast_slice(&row[image.size().width as usize..]);
        assert!(
            padding.iter().all(|&byte| byte == GUARD),
            "a row's padding was overwritten"
        );
    }
    image.download(queue).unwrap()
}

/// Like `assert_eq!`, but names the first difference instead of printing two images.
#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(expected: &[T], found: &[T], what: &str) {
    assert_eq!(expected.len(), found.len(), "{what}: the lengths differ");
    if let Some(index) = expected.iter().zip(found).position(|(a, b)| a != b) {
        panic!(
            "{what}: value {index} is {:?}, not {:?}",
            found[index], expected[index]
        );
    }
}

/// The items of each list, and how many more did not fit.
pub fn download_lists<'a, Q: CommandQueue, T: Element>(
    queue: &mut Q,
    lists: impl Iterator<Item = &'a List<Q, T>>,
) -> Vec<(Vec<T>, u32)> {
    let readbacks: Vec<_> = lists.map(|list| list.read(queue).unwrap()).collect();
    queue.wait().unwrap();
    readbacks
        .iter()
        .map(|readback| (readback.items(queue).to_vec(), readback.overflow(queue)))
        .collect()
}

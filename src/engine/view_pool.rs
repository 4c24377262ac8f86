//! The device memory that views are kept in, and the handle by which a camera holds one.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::geometry::{Rect, Size};
use crate::ops::view::Pixel;
use crate::ops::{Backend, Buffer, Error, Image, Result};
use crate::sync::lock;

/// The areas of the buffers, in pixels. A larger region is scaled down to the last, which is a little
/// more than the input of most classifiers.
const AREAS: [usize; 4] = [10_000, 20_000, 40_000, 80_000];
/// For each device.
const MAX_BYTES: usize = 512 << 20;
/// Freeing device memory stalls the device, so buffers outlast a lull in the scene.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// A crop of a track, on the device that cut it. Dropping it only returns its memory to a pool.
#[derive(Clone)]
pub struct View {
    /// A [`PooledImage`] of the device's back end.
    pub(super) image: Arc<dyn Any + Send + Sync>,
    pub(super) gpu_index: usize,
    /// What it shows, in the picture's pixels.
    pub region: Rect,
    /// From 0.2 to 1.
    pub sharpness: f32,
}

/// The buffers that no view uses, each with the time of its last use, oldest first.
type FreeList<B> = Arc<Mutex<Vec<(Instant, Buffer<B, Pixel>)>>>;

pub(super) struct PooledImage<B: Backend> {
    /// `None` only while it is dropped.
    image: Option<Image<B, Pixel>>,
    free: FreeList<B>,
}

impl<B: Backend> PooledImage<B> {
    pub fn image(&self) -> &Image<B, Pixel> {
        self.image.as_ref().expect("it has not been dropped")
    }

    pub fn image_mut(&mut self) -> &mut Image<B, Pixel> {
        self.image.as_mut().expect("it has not been dropped")
    }
}

impl<B: Backend> Drop for PooledImage<B> {
    fn drop(&mut self) {
        if let Some(image) = self.image.take() {
            lock(&self.free).push((Instant::now(), image.buffer));
        }
    }
}

pub(super) struct ViewPool<B: Backend> {
    /// One for each of [`AREAS`].
    free: [FreeList<B>; AREAS.len()],
    /// Of all buffers, free or not.
    bytes: usize,
    max_bytes: usize,
    idle_timeout: Duration,
}

impl<B: Backend> ViewPool<B> {
    pub fn new() -> Self {
        Self {
            free: Default::default(),
            bytes: 0,
            max_bytes: MAX_BYTES,
            idle_timeout: IDLE_TIMEOUT,
        }
    }

    /// An image for the view of a region of the size `region`.
    pub fn take(&mut self, queue: &mut B, region: Size) -> Result<PooledImage<B>> {
        let largest = AREAS.len() - 1;
        let size = shrunk(
            region,
            (AREAS[largest] as f64 / region.area() as f64).sqrt(),
        );
        let class = AREAS
            .partition_point(|&area| area < size.area())
            .min(largest);
        let reused = lock(&self.free[class]).pop();
        let buffer = match reused {
            Some((_, buffer)) => buffer,
            None => self.allocate(queue, AREAS[class])?,
        };
        Ok(PooledImage {
            image: Some(Image::new(buffer, size, size.width as usize)?),
            free: self.free[class].clone(),
        })
    }

    fn allocate(&mut self, queue: &mut B, area: usize) -> Result<Buffer<B, Pixel>> {
        let bytes = area * size_of::<Pixel>();
        if self.bytes + bytes > self.max_bytes {
            // Buffers of the other sizes may be unused.
            self.trim();
        }
        if self.bytes + bytes > self.max_bytes {
            return Err(Error::OutOfMemory { bytes });
        }
        let buffer = queue.zeroed(area)?;
        self.bytes += bytes;
        Ok(buffer)
    }

    /// Frees the buffers that have not been used lately.
    pub fn trim(&mut self) {
        let timeout = self.idle_timeout;
        for (free, area) in self.free.iter().zip(AREAS) {
            let mut free = lock(free);
            let count = free.partition_point(|(last_used, _)| last_used.elapsed() >= timeout);
            let idle: Vec<_> = free.drain(..count).collect();
            // Freeing waits for the device, and no camera must wait for the lock meanwhile.
            drop(free);
            drop(idle);
            self.bytes -= count * area * size_of::<Pixel>();
        }
    }
}

/// `size` times `scale`, rounded down, and never enlarged.
pub(super) fn shrunk(size: Size, scale: f64) -> Size {
    let side = |side: u32| ((f64::from(side) * scale.min(1.0)) as u32).max(1);
    Size::new(side(size.width), side(size.height))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::Cpu;

    #[test]
    fn a_large_region_keeps_its_proportions_and_a_small_one_its_pixels() {
        let (mut pool, mut queue) = (ViewPool::new(), Cpu::default());
        for (region, view) in [
            ([37, 91], [37, 91]),
            ([400, 800], [200, 400]),
            ([8192, 8192], [282, 282]),
            ([8192, 1], [8192, 1]),
        ] {
            let pooled = pool.take(&mut queue, Size::new(region[0], region[1]));
            assert_eq!(pooled.unwrap().image().size(), Size::new(view[0], view[1]));
        }
    }

    #[test]
    fn memory_is_bounded_reused_and_freed() {
        let mut pool = ViewPool {
            max_bytes: 2 * AREAS[0] * 3,
            idle_timeout: Duration::ZERO,
            ..ViewPool::new()
        };
        let mut queue = Cpu::default();
        let mut take = |pool: &mut ViewPool<Cpu>| pool.take(&mut queue, Size::new(50, 100));
        let (first, second) = (take(&mut pool).unwrap(), take(&mut pool).unwrap());
        assert!(matches!(take(&mut pool), Err(Error::OutOfMemory { .. })));
        drop(first);
        drop((take(&mut pool).unwrap(), second));
        assert!(pool.take(&mut queue, Size::new(100, 200)).is_ok());
        pool.trim();
        assert_eq!(pool.bytes, 0);
    }
}

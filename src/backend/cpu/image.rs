//! Access to images and lists in host memory.

use rayon::prelude::*;

use super::Cpu;
use crate::ops::{Element, Image, List};

/// A rayon task of fewer pixels costs more than it saves.
const PIXELS_PER_TASK: usize = 16 * 1024;

/// An image borrowed for reading, cheap enough to index in an inner loop.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub values: &'a [T],
    pub width: usize,
    pub height: usize,
    pub pitch: usize,
}

impl<'a, T: Copy> View<'a, T> {
    #[inline(always)]
    pub fn row(&self, y: usize) -> &'a [T] {
        &self.values[y * self.pitch..][..self.width]
    }

    /// The row nearest to `y`.
    #[inline(always)]
    pub fn clamped_row(&self, y: i32) -> &'a [T] {
        self.row(y.clamp(0, self.height as i32 - 1) as usize)
    }

    /// The pixel nearest to a position: the border is replicated.
    #[inline(always)]
    pub fn clamped(&self, x: i32, y: i32) -> T {
        self.clamped_row(y)[x.clamp(0, self.width as i32 - 1) as usize]
    }
}

impl<T: Element> Image<Cpu, T> {
    pub(super) fn view(&self) -> View<'_, T> {
        let size = self.size();
        let (width, height) = (size.width as usize, size.height as usize);
        View {
            values: &self.buffer,
            width,
            height,
            pitch: self.pitch(),
        }
    }

    /// The rows without their padding, for rayon's threads to share.
    pub(super) fn par_rows_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [T]> {
        self.par_rows_by(PIXELS_PER_TASK.div_ceil(self.size().width as usize))
    }

    /// Like `par_rows_mut`, with at least `rows` rows per task. For operators that do much work per
    /// pixel.
    pub(super) fn par_rows_by(
        &mut self,
        rows: usize,
    ) -> impl IndexedParallelIterator<Item = &mut [T]> {
        let View {
            width,
            height,
            pitch,
            ..
        } = self.view();
        self.buffer[..pitch * height]
            .par_chunks_exact_mut(pitch)
            .map(move |row| &mut row[..width])
            .with_min_len(rows)
    }
}

impl<T: Element> List<Cpu, T> {
    pub(super) fn as_slice(&self) -> &[T] {
        &self.items[..self.counts[0] as usize]
    }

    /// Stores as many of `items` as fit, and counts the rest as overflow.
    pub(super) fn assign(&mut self, items: impl IntoIterator<Item = T>) {
        let mut items = items.into_iter();
        let mut len = 0;
        for (slot, item) in self.items.iter_mut().zip(&mut items) {
            *slot = item;
            len += 1;
        }
        self.counts.copy_from_slice(&[len, items.count() as u32]);
    }
}

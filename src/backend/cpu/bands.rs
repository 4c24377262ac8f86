//! Helpers for filters that pad their input and work on bands of rows.

use std::cell::Cell;

use rayon::prelude::*;

use super::Cpu;
use crate::ops::{Element, Image};

impl<T: Element> Image<Cpu, T> {
    /// Splits the image into bands of `rows` rows. Each item is the index of a band's first row,
    /// and its values with their padding.
    pub(super) fn par_bands_mut(
        &mut self,
        rows: usize,
    ) -> impl ParallelIterator<Item = (usize, &mut [T])> {
        let (pitch, height) = (self.pitch(), self.size().height as usize);
        let bands = self.buffer[..pitch * height].par_chunks_mut(pitch * rows);
        bands
            .enumerate()
            .map(move |(index, band)| (index * rows, band))
    }
}

thread_local! {
    static WORDS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// Calls `work` with `len` values of scratch memory, whose contents are unspecified. The memory is
/// thread-local, so it is allocated once and stays in cache.
pub fn with_scratch<T: Element, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let bytes = len * size_of::<T>();
    let mut words = WORDS.take();
    words.resize(words.len().max(bytes.div_ceil(size_of::<u64>())), 0);
    let scratch = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..bytes];
    let result = work(bytemuck::cast_slice_mut(scratch));
    WORDS.set(words);
    result
}

/// Fills the padding on each side of `padded[left..][..len]` with the nearest value.
#[inline(always)]
pub fn replicate_ends<T: Copy>(padded: &mut [T], left: usize, len: usize) {
    let (first, last) = (padded[left], padded[left + len - 1]);
    padded[..left].fill(first);
    padded[left + len..].fill(last);
}

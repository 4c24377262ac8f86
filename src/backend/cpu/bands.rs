//! Work on an image in bands of rows, for filters that pad their input.

use std::cell::Cell;

use rayon::prelude::*;

use super::Cpu;
use crate::ops::{Element, Image};

impl<T: Element> Image<Cpu, T> {
    /// The first row of each band, and its rows with their padding.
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

/// Lends `work` room for `len` values, which hold whatever the last borrower left. The memory
/// stays with the thread, so it is allocated once and stays in cache.
pub fn with_scratch<T: Element, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let bytes = len * size_of::<T>();
    let mut words = WORDS.take();
    words.resize(words.len().max(bytes.div_ceil(size_of::<u64>())), 0);
    let room = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..bytes];
    let result = work(bytemuck::cast_slice_mut(room));
    WORDS.set(words);
    result
}

/// Repeats the first and last of `padded[left..][..len]` over what lies outside it.
#[inline(always)]
pub fn replicate_ends<T: Copy>(padded: &mut [T], left: usize, len: usize) {
    let (first, last) = (padded[left], padded[left + len - 1]);
    padded[..left].fill(first);
    padded[left + len..].fill(last);
}

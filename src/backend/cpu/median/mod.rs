//! The masked median as a sorting network, run on many neighbouring windows at once.
//!
//! Holes are replaced alternately by the maximum and the minimum key. The median of the valid
//! pixels then stays in the middle of the sorted window, however many holes there are. Two
//! vertically adjacent windows share all rows but one, so those rows are sorted once for both.
//! Small windows without holes take a faster way, in [`unmasked`].

mod unmasked;

use std::sync::OnceLock;

use fearless_simd::{Level, dispatch};
use num_traits::PrimInt;
use rayon::prelude::*;

use self::unmasked::{Five, Three, try_filter_band};
use super::Cpu;
use super::bands::{replicate_ends, with_scratch};
use super::image::View;
use crate::ops::Result;
use crate::ops::median::{Job, Median, Replace, Sample, Window};

const LANES: usize = 32;
/// Rows per rayon task.
const BAND: usize = 64;
const MAX_SIDE: usize = Window::MAX_SIDE as usize;

type Lanes<K> = [K; LANES];

impl Median for Cpu {
    fn median<'a, T: Sample>(
        &mut self,
        window: Window,
        replace: Replace,
        jobs: impl IntoIterator<Item = Job<'a, Self, T>>,
    ) -> Result<()> {
        for job in jobs {
            job.check()?;
            let filter = Filter {
                source: job.source.view(),
                valid: job.valid.map(|valid| valid.view()),
                side: window.side() as usize,
                replace,
                target_pitch: job.target.pitch(),
            };
            job.target.par_bands_mut(BAND).for_each(|(top, rows)| {
                if filter.try_unmasked(top, rows) {
                    return;
                }
                with_scratch(filter.scratch_len(), |scratch| {
                    dispatch!(Level::new(), _ => filter_band(&filter, top, rows, scratch));
                });
            });
        }
        Ok(())
    }
}

struct Filter<'a, T> {
    source: View<'a, T>,
    valid: Option<View<'a, u8>>,
    side: usize,
    replace: Replace,
    target_pitch: usize,
}

impl<T: Sample> Filter<'_, T> {
    /// Filters a band and returns `true`, if the window is small and the band has no holes.
    fn try_unmasked(&self, top: usize, target: &mut [T]) -> bool {
        if self.valid.is_some() || self.replace == Replace::Holes {
            return false;
        }
        let (source, pitch) = (self.source, self.target_pitch);
        with_scratch(unmasked::scratch_len(source.width, self.side), |scratch| {
            dispatch!(Level::new(), _ => match self.side {
                3 => try_filter_band::<T, Three, 3>(source, top, target, pitch, scratch),
                5 => try_filter_band::<T, Five, 5>(source, top, target, pitch, scratch),
                _ => false,
            })
        })
    }

    fn padded_width(&self) -> usize {
        self.source.width.next_multiple_of(LANES) + self.side - 1
    }

    fn plane_len(&self) -> usize {
        self.padded_width() * (BAND + self.side)
    }

    fn scratch_len(&self) -> usize {
        2 * self.plane_len() + self.side * self.side * LANES
    }

    /// Converts row `y` to sort keys and a mask of holes. For a hole, the mask is all ones and the
    /// key is zero.
    #[inline(always)]
    fn load_row(&self, y: i32, keys: &mut [T::Key], holes: &mut [T::Key]) {
        let (radius, none) = (self.side / 2, no_bits::<T::Key>());
        let pixels = self.source.clamped_row(y);
        let slots = keys[radius..].iter_mut().zip(&mut holes[radius..]);
        for ((key, hole), pixel) in slots.zip(pixels) {
            (*key, *hole) = pixel.key().map_or((none, !none), |key| (key, none));
        }
        if let Some(valid) = self.valid {
            let slots = keys[radius..].iter_mut().zip(&mut holes[radius..]);
            for ((key, hole), &valid) in slots.zip(valid.clamped_row(y)) {
                *hole = if valid == 0 { !none } else { *hole };
                *key = *key & !*hole;
            }
        }
        replicate_ends(keys, radius, pixels.len());
        replicate_ends(holes, radius, pixels.len());
    }
}

#[inline(always)]
fn filter_band<T: Sample>(
    filter: &Filter<T>,
    top: usize,
    target: &mut [T],
    scratch: &mut [T::Key],
) {
    let (side, pitch, radius) = (filter.side, filter.padded_width(), filter.side / 2);
    let rows = target.len() / filter.target_pitch;
    let (keys, scratch) = scratch.split_at_mut(filter.plane_len());
    let (holes, scratch) = scratch.split_at_mut(filter.plane_len());
    let (shared, own) = scratch.as_chunks_mut().0.split_at_mut(side * (side - 1));
    let planes = keys.chunks_mut(pitch).zip(holes.chunks_mut(pitch));
    for (y, (keys, holes)) in planes.take(rows + side).enumerate() {
        filter.load_row((top + y) as i32 - radius as i32, keys, holes);
    }
    let (shared_network, own_network) = networks(side);

    for y in (0..rows).step_by(2) {
        for x in (0..filter.source.width).step_by(LANES) {
            let row = |dy: usize| {
                (
                    &keys[(y + dy) * pitch + x..],
                    &holes[(y + dy) * pitch + x..],
                )
            };
            let mut between = HoleFiller::new();
            for (dy, values) in shared.chunks_exact_mut(side).enumerate() {
                between.gather(row(dy + 1), values);
            }
            sort(shared, shared_network);
            for lower in 0..(rows - y).min(2) {
                let mut filler = between;
                filler.gather(row(lower * side), own);
                sort(own, own_network);
                let medians = middle(shared, own);
                let centres = &row(lower + radius).1[radius..][..LANES];
                let pixels = &filter.source.row(top + y + lower)[x..];
                let results = &mut target[(y + lower) * filter.target_pitch + x..];
                let holes_only = filter.replace == Replace::Holes;
                for i in 0..pixels.len().min(results.len()).min(LANES) {
                    let kept =
                        (filler.empty[i] != no_bits()) | (holes_only & (centres[i] == no_bits()));
                    results[i] = if kept {
                        pixels[i]
                    } else {
                        T::from_key(medians[i])
                    };
                }
            }
        }
    }
}

#[inline(always)]
fn no_bits<K: PrimInt>() -> K {
    K::zero()
}

/// For each window, the state of replacing its holes alternately by the maximum and the minimum
/// key.
#[derive(Clone, Copy)]
struct HoleFiller<K> {
    /// The key that the next hole gets.
    next: Lanes<K>,
    /// All ones until a valid pixel is met.
    empty: Lanes<K>,
}

impl<K: PrimInt> HoleFiller<K> {
    #[inline(always)]
    fn new() -> Self {
        let ones = [K::max_value(); LANES];
        Self {
            next: ones,
            empty: ones,
        }
    }

    /// Reads one row of each window into `values`.
    #[inline(always)]
    fn gather(&mut self, (keys, holes): (&[K], &[K]), values: &mut [Lanes<K>]) {
        for (dx, value) in values.iter_mut().enumerate() {
            let (keys, holes) = (lanes(&keys[dx..]), lanes(&holes[dx..]));
            for i in 0..LANES {
                value[i] = keys[i] | (holes[i] & self.next[i]);
                self.next[i] = self.next[i] ^ holes[i];
                self.empty[i] = self.empty[i] & holes[i];
            }
        }
    }
}

#[inline(always)]
fn lanes<K: Copy>(values: &[K]) -> Lanes<K> {
    *values
        .first_chunk()
        .expect("rows are padded to whole lanes")
}

#[inline(always)]
fn sort<K: PrimInt>(values: &mut [Lanes<K>], network: &[[u8; 2]]) {
    for &[low, high] in network {
        let (low, high) = (usize::from(low), usize::from(high));
        let (mut a, mut b) = (values[low], values[high]);
        for i in 0..LANES {
            (a[i], b[i]) = (a[i].min(b[i]), a[i].max(b[i]));
        }
        values[low] = a;
        values[high] = b;
    }
}

/// The median of two sorted lists together, without merging them.
#[inline(always)]
fn middle<K: PrimInt>(long: &[Lanes<K>], short: &[Lanes<K>]) -> Lanes<K> {
    let rank = (long.len() + short.len()) / 2;
    let mut median = long[rank];
    for (a, b) in long[..rank].iter().rev().zip(short) {
        for i in 0..LANES {
            median[i] = median[i].min(a[i].max(b[i]));
        }
    }
    median
}

type Network = Vec<[u8; 2]>;

/// The networks that sort a window's shared rows, and its own row.
fn networks(side: usize) -> &'static (Network, Network) {
    static NETWORKS: [OnceLock<(Network, Network)>; MAX_SIDE + 1] = [const { OnceLock::new() }; _];
    NETWORKS[side].get_or_init(|| (merge_exchange(side * (side - 1)), merge_exchange(side)))
}

/// The compare-exchange pairs of Batcher's merge exchange sort of `len` values (Knuth, TAOCP volume
/// 3, Algorithm 5.2.2M).
fn merge_exchange(len: usize) -> Network {
    let bits = len.next_power_of_two().ilog2();
    let mut pairs = Vec::new();
    for p in (0..bits).rev().map(|bit| 1 << bit) {
        let merges = (0..bits).rev().map(|bit| 1 << bit).take_while(|&q| q > p);
        for (distance, phase) in std::iter::once((p, 0)).chain(merges.map(|q| (q - p, p))) {
            let lows = (0..len - distance).filter(|low| low & p == phase);
            pairs.extend(lows.map(|low| [low as u8, (low + distance) as u8]));
        }
    }
    pairs
}

//! Reduces a decoded keyframe to the thumbnail by which an idle camera's keyframes are compared.

use std::sync::Mutex;

use super::cuda_rows::{RowDownloader, Rows};
use super::idle::Thumbnail;
use crate::frame::{Depth, Frame, GpuTarget, Location};
use crate::geometry::Size;
use crate::source::DisconnectReason;
use crate::sync::lock;

/// The cells along a frame's longer side, at the most.
const MAX_CELLS: usize = 120;
/// Only this many of each cell's rows are read, which is also the smallest side of a cell.
const ROWS_PER_CELL: usize = 4;

#[derive(Default)]
pub struct Thumbnailer {
    /// Created for the first frame that is in a GPU's memory.
    downloader: Mutex<Option<RowDownloader>>,
}

impl Thumbnailer {
    pub(super) fn reduce(
        &self,
        frame: &Frame,
        gpu: Option<&GpuTarget>,
    ) -> Result<Thumbnail, DisconnectReason> {
        let format = frame.format();
        let (luma, size) = (format.components[0], format.size);
        let longer = size.width.max(size.height) as usize;
        let row_step = longer.div_ceil(MAX_CELLS * ROWS_PER_CELL);
        let side = row_step * ROWS_PER_CELL;
        let grid = Grid {
            size: Size::new(size.width / side as u32, size.height / side as u32),
            side,
            step: luma.step,
            depth: format.depth,
        };
        let pitch = luma.pitch * row_step;
        let address = match frame.location() {
            Location::Pageable(bytes) | Location::Pinned(bytes) => {
                return Ok(grid.reduce(&bytes[luma.offset..], pitch));
            }
            Location::Device { address, .. } => address,
        };
        let rows = Rows {
            address: address + luma.offset as u64,
            pitch,
            bytes: grid.row_bytes(),
            count: grid.size.height as usize * ROWS_PER_CELL,
        };
        let download = || {
            let gpu = gpu.ok_or_else(|| anyhow::anyhow!("it is on an unknown GPU"))?;
            let mut downloader = lock(&self.downloader);
            let downloader = match &mut *downloader {
                Some(downloader) => downloader,
                none => none.insert(RowDownloader::new(gpu)?),
            };
            anyhow::Ok(grid.reduce(downloader.download(&rows)?, rows.bytes))
        };
        download()
            .map_err(|error| DisconnectReason::Host(format!("cannot read a keyframe: {error:#}")))
    }
}

struct Grid {
    /// In cells. The pixels to the right of the last cell, and below it, are left out.
    size: Size,
    /// Of a cell, in pixels.
    side: usize,
    /// Bytes from one sample to the next.
    step: usize,
    depth: Depth,
}

impl Grid {
    fn row_bytes(&self) -> usize {
        self.size.width as usize * self.side * self.step
    }

    /// `rows` has [`ROWS_PER_CELL`] rows for each row of cells, `pitch` bytes apart.
    fn reduce(&self, rows: &[u8], pitch: usize) -> Thumbnail {
        let width = self.size.width as usize;
        let mut sums = vec![0_u32; self.size.area()];
        for index in 0..self.size.height as usize * ROWS_PER_CELL {
            let cells = rows[index * pitch..].chunks(self.side * self.step);
            let sums = &mut sums[index / ROWS_PER_CELL * width..][..width];
            for (sum, cell) in sums.iter_mut().zip(cells) {
                *sum += self.sum(cell);
            }
        }
        let samples = (self.side * ROWS_PER_CELL) as u32;
        let mean = |sum: &u32| ((sum / samples) >> (self.depth.bits() - 8)).min(255) as u8;
        Thumbnail {
            size: self.size,
            cells: sums.iter().map(mean).collect(),
        }
    }

    fn sum(&self, cell: &[u8]) -> u32 {
        let samples = cell.chunks(self.step);
        match (self.depth, self.step) {
            (Depth::Byte, 1) => cell.iter().map(|&sample| u32::from(sample)).sum(),
            (Depth::Byte, _) => samples.map(|sample| u32::from(sample[0])).sum(),
            (Depth::Word { .. }, _) => samples
                .map(|sample| u32::from(u16::from_le_bytes([sample[0], sample[1]])))
                .sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_is_the_mean_of_its_pixels_and_a_remainder_is_left_out() {
        let pixels = (0..10 * 9).map(|at| (at % 10 * 2 + at / 10 / 4 * 100) as u8);
        let frame = Frame::from_grey(Size::new(10, 9), pixels.collect()).unwrap();
        let thumbnail = Thumbnailer::default().reduce(&frame, None).unwrap();
        assert_eq!(thumbnail.size, Size::new(2, 2));
        assert_eq!(thumbnail.cells, [3, 11, 103, 111]);
    }
}

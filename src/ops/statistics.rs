//! Detail and change in each tile of an image, from which camera health is judged.

use super::luma_pyramid::Pyramid;
use super::{Buffer, CommandQueue, Image, Readback, Result, require_same_size};
use crate::geometry::Size;
use crate::object::{Statistics, Tile};

/// A change of more grey levels than this is too large to be an encoder's noise on a static scene.
pub(crate) const STRONG_CHANGE: u8 = 32;

/// The thumbnail is the finest level of the pyramid that has at most this many pixels.
const THUMBNAIL_AREA: usize = 64 * 48;

pub type Tiles = [Tile; Statistics::GRID.area()];

pub struct Job<'a, Q: CommandQueue> {
    pub luma: &'a Pyramid<Q>,
    pub previous: &'a Pyramid<Q>,
    /// Receives one value.
    pub tiles: &'a mut Buffer<Q, Tiles>,
}

impl<'a, Q: CommandQueue> Job<'a, Q> {
    /// Checks the job. Returns the current image, the previous one, and the current one at a
    /// quarter of its size.
    pub(crate) fn checked_images(&self) -> Result<[&'a Image<Q, u8>; 3]> {
        require_same_size(self.luma.size(), self.previous.size())?;
        self.tiles.require_capacity(1)?;
        let levels = self.luma.levels();
        Ok([
            &levels[0],
            &self.previous.levels()[0],
            &levels[2.min(levels.len() - 1)],
        ])
    }
}

pub trait TileStatistics: CommandQueue {
    /// Samples every second row.
    fn statistics<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}

/// A pending download of [`Statistics`].
#[must_use]
pub struct StatisticsReadback {
    tiles: Readback<Tiles>,
    thumbnail: Readback<u8>,
    size: Size,
    pitch: usize,
}

impl StatisticsReadback {
    pub fn read<Q: CommandQueue>(
        queue: &mut Q,
        tiles: &Buffer<Q, Tiles>,
        luma: &Pyramid<Q>,
    ) -> Result<Self> {
        let levels = luma.levels();
        let small = levels
            .iter()
            .find(|level| level.size().area() <= THUMBNAIL_AREA);
        let level = small.unwrap_or(&levels[levels.len() - 1]);
        Ok(Self {
            tiles: queue.read(tiles, 1)?,
            thumbnail: queue.read(level.buffer(), level.pitch() * level.size().height as usize)?,
            size: level.size(),
            pitch: level.pitch(),
        })
    }

    pub fn fetch(&self, queue: &impl CommandQueue) -> Statistics {
        let rows = queue.fetch(&self.thumbnail).chunks(self.pitch);
        let rows: Vec<_> = rows.map(|row| &row[..self.size.width as usize]).collect();
        Statistics {
            tiles: queue.fetch(&self.tiles)[0].into(),
            thumbnail_size: self.size,
            thumbnail: rows.concat(),
        }
    }
}

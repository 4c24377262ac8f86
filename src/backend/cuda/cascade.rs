//! Launches kernels/cascade.cu, which scans the windows, and kernels/grouping.cu, which groups the
//! hits.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::Cuda;
use super::arguments::{ListArgument, Plane};
use super::chunks::in_chunks;
use super::launch::{Kernel, Source, source};
use super::memory::DeviceBlock;
use crate::geometry::Size;
use crate::ops::cascade::levels::{Level, ROUNDS, plan};
use crate::ops::cascade::packed::{Node, PackedCascade, Stage, TableLayout};
use crate::ops::cascade::{Cascade, HaarCascade, Job, MAX_HITS, Params};
use crate::ops::{Buffer, CommandQueue, Error, Result};

static SCAN_SOURCE: Source = source!("cascade.cu");
static SCAN: Kernel<ScanJob> = Kernel::new(&SCAN_SOURCE, c"scan", Size::new(256, 1));

static GROUP_SOURCE: Source = source!("grouping.cu");
const GROUP_BLOCK: Size = Size::new(512, 1);
static LIST_HITS: Kernel<GroupJob> = Kernel::new(&GROUP_SOURCE, c"list_hits", GROUP_BLOCK);
static LINK_HITS: Kernel<GroupJob> = Kernel::new(&GROUP_SOURCE, c"link_hits", GROUP_BLOCK);
static LIST_OBJECTS: Kernel<GroupJob> = Kernel::new(&GROUP_SOURCE, c"list_objects", GROUP_BLOCK);
const LINK_BLOCKS: u32 = 64;

/// The shared memory per block that every GPU provides without an opt-in.
const SHARED_BYTES: usize = 48 << 10;
/// The sizes of `WindowMasks`, `Status` and `Workspace` in the kernels.
const MASKS_BYTES: usize = 8;
const STATUS_BYTES: usize = 16;
const WORKSPACE_BYTES: usize = 44 * MAX_HITS;

pub struct Classifier {
    window: Size,
    /// A tile's size, in windows.
    tile: Size,
    defines: [(&'static str, i64); 5],
    stages: Buffer<Cuda, Stage>,
    nodes: [Buffer<Cuda, Node>; 2],
}

#[derive(Default)]
pub struct Scratch {
    levels: Vec<Level>,
    tiled: Vec<TiledLevel>,
    table: Option<Buffer<Cuda, TiledLevel>>,
    /// Holds the workspace, then the status, then the window masks.
    block: Option<DeviceBlock>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TiledLevel {
    level: Level,
    first_tile: u32,
    tiles_across: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Round {
    levels: u64,
    masks: u64,
    status: u64,
    level_count: u32,
    first_tile: u32,
    end_tile: u32,
    tile: Size,
    unused: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct ScanJob {
    round: Round,
    image: Plane,
    nodes: [u64; 2],
    stages: u64,
    stage_count: u64,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct GroupJob {
    round: Round,
    workspace: u64,
    objects: ListArgument,
    size: Size,
    next_window: Size,
    min_neighbors: u32,
    largest: u32,
}

/// The search of one image.
#[derive(Clone, Copy)]
struct Search {
    scan: ScanJob,
    group: GroupJob,
    /// The first tile and the largest window of each round, and of what follows the last.
    starts: [(u32, Size); ROUNDS + 1],
}

impl HaarCascade for Cuda {
    type Classifier = Classifier;
    type CascadeScratch = Scratch;

    fn load_cascade(&mut self, cascade: &Cascade) -> Result<Classifier> {
        let (window, tilted) = (cascade.window(), cascade.has_tilted_features());
        let (tile, layout) = largest_tile(window, tilted).ok_or_else(|| {
            Error::Refused(format!(
                "a window of {window} does not fit the GPU's shared memory"
            ))
        })?;
        let packed = PackedCascade::new(cascade, layout);
        Ok(Classifier {
            window,
            tile,
            defines: [
                ("WINDOW_WIDTH", window.width.into()),
                ("WINDOW_HEIGHT", window.height.into()),
                ("TILTED", tilted.into()),
                ("COLUMNS", tile.width.into()),
                ("ROWS", tile.height.into()),
            ],
            stages: self.upload(&packed.stages)?,
            nodes: [
                self.upload(&packed.nodes[0])?,
                self.upload(&packed.nodes[1])?,
            ],
        })
    }

    fn cascade<'a>(
        &mut self,
        classifier: &Classifier,
        params: &Params,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()> {
        // Planning a job and launching it both borrow the queue, but never at the same time.
        let queue = std::cell::RefCell::new(self);
        let searches = jobs
            .into_iter()
            .map(|job| queue.borrow_mut().plan_search(classifier, params, job));
        in_chunks(searches, |searches| {
            (0..ROUNDS).try_for_each(|round| queue.borrow_mut().search(classifier, searches, round))
        })
    }
}

/// The largest tile that fits in shared memory. The sizes mirror the shared arrays of the `scan`
/// kernel.
fn largest_tile(window: Size, tilted: bool) -> Option<(Size, TableLayout)> {
    let tiles = [
        (32, 32),
        (32, 24),
        (32, 16),
        (32, 8),
        (16, 8),
        (8, 4),
        (4, 2),
        (1, 1),
    ];
    tiles.into_iter().find_map(|(columns, rows)| {
        let span = Size::new(
            2 * (columns - 1) + window.width,
            2 * (rows - 1) + window.height,
        );
        let (width, height) = (span.width as usize, span.height as usize);
        let table = TableLayout { span, tilted: 0 }.pitch() * (height + 1);
        let tables = 4 * table * (1 + usize::from(tilted));
        let pixels = (width + 7) * height;
        let taps = 4 * (width + height);
        let lists = 264 * rows as usize + 64;
        let layout = TableLayout {
            span,
            tilted: table,
        };
        (tables + pixels + taps + lists <= SHARED_BYTES)
            .then_some((Size::new(columns, rows), layout))
    })
}

impl Scratch {
    /// Numbers the tiles of the planned levels, and returns where each round starts.
    fn number_tiles(&mut self, tile: Size, params: &Params) -> [(u32, Size); ROUNDS + 1] {
        let mut tiles = 0;
        self.tiled.clear();
        self.tiled.extend(self.levels.iter().map(|&level| {
            let (first_tile, tiles_across) = (tiles, level.windows.width.div_ceil(tile.width));
            tiles += tiles_across * level.windows.height.div_ceil(tile.height);
            TiledLevel {
                level,
                first_tile,
                tiles_across,
            }
        }));
        std::array::from_fn(|round| {
            let first = self
                .tiled
                .iter()
                .find(|tiled| tiled.level.round(params) >= round);
            first.map_or((tiles, Size::default()), |first| {
                (first.first_tile, first.level.object)
            })
        })
    }
}

impl Cuda {
    fn plan_search(
        &mut self,
        classifier: &Classifier,
        params: &Params,
        job: Job<Self>,
    ) -> Result<Search> {
        let Job {
            image,
            scratch,
            objects,
        } = job;
        plan(&mut scratch.levels, image.size(), classifier.window, params)?;
        let starts = scratch.number_tiles(classifier.tile, params);

        let table = match scratch
            .table
            .take()
            .filter(|table| table.capacity() >= scratch.tiled.len())
        {
            Some(table) => table,
            None => self.zeroed(scratch.tiled.len())?,
        };
        let table = scratch.table.insert(table);
        self.write(table, &scratch.tiled)?;
        let masks = starts[ROUNDS].0 as usize * classifier.tile.height as usize * MASKS_BYTES;
        let bytes = WORKSPACE_BYTES + STATUS_BYTES + masks;
        let workspace =
            DeviceBlock::reuse(&mut scratch.block, self.device().context(), bytes)?.address;

        let round = Round {
            levels: table.address(),
            masks: workspace + (WORKSPACE_BYTES + STATUS_BYTES) as u64,
            status: workspace + WORKSPACE_BYTES as u64,
            level_count: scratch.tiled.len() as u32,
            first_tile: 0,
            end_tile: 0,
            tile: classifier.tile,
            unused: 0,
        };
        let scan = ScanJob {
            round,
            image: image.plane(),
            nodes: classifier.nodes.each_ref().map(Buffer::address),
            stages: classifier.stages.address(),
            stage_count: classifier.stages.capacity() as u64,
        };
        let group = GroupJob {
            round,
            workspace,
            objects: objects.argument(),
            size: image.size(),
            next_window: Size::default(),
            min_neighbors: params.min_neighbors,
            largest: params.largest.into(),
        };
        Ok(Search {
            scan,
            group,
            starts,
        })
    }

    /// Queues one round. The blocks of an image whose largest object is already known return at
    /// once.
    fn search(
        &mut self,
        classifier: &Classifier,
        searches: &[Search],
        number: usize,
    ) -> Result<()> {
        let jobs = searches.iter().filter_map(|search| {
            let Search {
                scan,
                group,
                starts,
            } = *search;
            let (first_tile, _) = starts[number];
            let (end_tile, next_window) = starts[number + 1];
            let round = Round {
                first_tile,
                end_tile,
                ..scan.round
            };
            // An image too small for any window still needs its list emptied.
            let wanted = first_tile < end_tile || (number == 0 && starts[ROUNDS].0 == 0);
            wanted.then_some((
                ScanJob { round, ..scan },
                GroupJob {
                    round,
                    next_window,
                    ..group
                },
            ))
        });
        let scans = jobs.clone().map(|(scan, _)| {
            Ok((
                scan,
                Size::new(scan.round.end_tile - scan.round.first_tile, 1),
            ))
        });
        let groups = |blocks| {
            jobs.clone()
                .map(move |(_, group)| Ok((group, Size::new(blocks, 1))))
        };
        // SAFETY: a `Cascade` has every feature inside the window and every branch inside its tree.
        // The nodes are laid out for the tile in the defines, the levels lie within their image,
        // and the scratch has masks for each of their tiles.
        unsafe {
            self.launch(&SCAN, &classifier.defines, scans)?;
            self.launch(&LIST_HITS, &[], groups(1))?;
            self.launch(&LINK_HITS, &[], groups(LINK_BLOCKS))?;
            self.launch(&LIST_OBJECTS, &[], groups(1))
        }
    }
}

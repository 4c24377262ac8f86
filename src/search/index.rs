//! The index in memory: 4-bit TurboQuant codes of one model's embeddings, which a search scans in
//! full, with the fields that it filters by. Its scores are estimates, which `query` corrects.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use rayon::ThreadPool;
use rayon::prelude::*;
use turbovec::TurboQuantIndex;

use super::Filter;

const BITS: usize = 4;
/// From 32,768 vectors on, turbovec preselects by sign bits on some processors, which loses the
/// matches of a text, whose scores lie close together. Smaller shards are always scanned in full.
pub const SHARD_SIZE: usize = 16_384;
/// turbovec's cost for each hit grows with the number that it returns, unless that is all of them.
const FIRST_PASS_HITS: usize = 128;
/// So that searches never take all the cores of a large server.
const MAX_SCAN_THREADS: usize = 8;
/// Searches yield the processor to the cameras.
const SCAN_NICENESS: i32 = 4;

/// A track's quantised embedding: its packed bits, and then their scale as an `f32`.
pub type Code = Vec<u8>;

/// A track, as a search filters it.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Its row in the database.
    pub number: i64,
    /// In milliseconds since 1970.
    pub time: i64,
    /// From [`Index::group`].
    pub group: u32,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub number: i64,
    pub estimate: f32,
}

pub struct Index {
    model: String,
    /// Known from the first embedding on.
    dimensions: Option<usize>,
    /// A number for each pair of stream and label, counted from 0.
    groups: HashMap<(String, String), u32>,
    shards: Vec<Shard>,
    /// The shard and the slot of each track, by its number.
    slots: HashMap<i64, (u32, u32)>,
    /// The streams whose tracks nobody may find or see.
    pub withheld: BTreeSet<String>,
    pool: ThreadPool,
}

struct Shard {
    codes: TurboQuantIndex,
    /// In the order of `codes`.
    entries: Vec<Entry>,
}

/// turbovec needs a multiple of 8. Zeros at the end change no cosine.
fn padded_length(dimensions: usize) -> usize {
    dimensions.next_multiple_of(8)
}

fn padded(vectors: &[&[f32]], length: usize) -> Vec<f32> {
    let mut rows = Vec::with_capacity(vectors.len() * length);
    for (row, vector) in vectors.iter().enumerate() {
        rows.extend_from_slice(vector);
        rows.resize((row + 1) * length, 0.0);
    }
    rows
}

/// The bits and the scale of a code, unless it is damaged.
pub fn split_code(code: &[u8], dimensions: usize) -> Option<(&[u8], f32)> {
    let (bits, scale) = code.split_last_chunk()?;
    let scale = f32::from_le_bytes(*scale);
    let has_length = bits.len() == padded_length(dimensions) * BITS / 8;
    (has_length && (0.0..1e6).contains(&scale)).then_some((bits, scale))
}

impl Index {
    pub fn new(model: String) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(cores.min(MAX_SCAN_THREADS))
            .thread_name(|_| "search-scan".into())
            .start_handler(|_| {
                let _ = rustix::process::nice(SCAN_NICENESS);
            });
        Ok(Self {
            model,
            dimensions: None,
            groups: HashMap::new(),
            shards: Vec::new(),
            slots: HashMap::new(),
            withheld: BTreeSet::new(),
            pool: pool.build()?,
        })
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn tracks(&self) -> usize {
        self.slots.len()
    }

    pub fn dimensions(&self) -> Option<usize> {
        self.dimensions
    }

    /// Whether embeddings of this length belong here. The first one that fits decides.
    pub fn admit(&mut self, dimensions: usize) -> bool {
        (1..=turbovec::MAX_DIM).contains(&dimensions)
            && *self.dimensions.get_or_insert(dimensions) == dimensions
    }

    pub fn group(&mut self, stream: &str, label: &str) -> u32 {
        let next = self.groups.len() as u32;
        let key = (stream.to_owned(), label.to_owned());
        *self.groups.entry(key).or_insert(next)
    }

    fn row_length(&self) -> Result<usize> {
        let dimensions = self.dimensions.context("no embedding was admitted")?;
        Ok(padded_length(dimensions))
    }

    /// The codes of admitted embeddings, for [`Self::load_shard`] after a restart.
    pub fn encode(&self, vectors: &[&[f32]]) -> Result<Vec<Code>> {
        let length = self.row_length()?;
        let mut scratch = TurboQuantIndex::new(length, BITS)?;
        let rows = padded(vectors, length);
        self.pool.install(|| scratch.add_2d(&rows, length))?;
        let bits = scratch.packed_codes().chunks(length * BITS / 8);
        let code = |(bits, scale): (&[u8], &f32)| [bits, &scale.to_le_bytes()].concat();
        Ok(bits.zip(scratch.scales()).map(code).collect())
    }

    /// Adds up to [`SHARD_SIZE`] new tracks, by the parts of their codes.
    pub fn load_shard(
        &mut self,
        entries: Vec<Entry>,
        bits: Vec<u8>,
        scales: Vec<f32>,
    ) -> Result<()> {
        let length = Some(self.row_length()?);
        let codes =
            TurboQuantIndex::from_parts(length, BITS, entries.len(), bits, scales, vec![], vec![])?;
        let mut shard = Shard { codes, entries };
        self.pool.install(|| shard.compact())?;
        for (slot, entry) in shard.entries.iter().enumerate() {
            let place = (self.shards.len() as u32, slot as u32);
            self.slots.insert(entry.number, place);
        }
        self.shards.push(shard);
        Ok(())
    }

    /// Adds admitted embeddings of distinct tracks, each in place of any earlier one of its track.
    /// They fill the room that removed tracks have left, so the index never needs rebuilding.
    pub fn insert(&mut self, mut entries: &[Entry], mut vectors: &[&[f32]]) -> Result<()> {
        let length = self.row_length()?;
        for entry in entries {
            self.remove(entry.number);
        }
        while !entries.is_empty() {
            let has_room = |shard: &Shard| shard.entries.len() < SHARD_SIZE;
            let at = self.shards.iter().position(has_room);
            let at = at.unwrap_or(self.shards.len());
            if at == self.shards.len() {
                self.shards.push(Shard {
                    codes: TurboQuantIndex::new(length, BITS)?,
                    entries: Vec::new(),
                });
            }
            let shard = &mut self.shards[at];
            let count = entries.len().min(SHARD_SIZE - shard.entries.len());
            let rows = padded(&vectors[..count], length);
            self.pool.install(|| shard.codes.add_2d(&rows, length))?;
            for entry in &entries[..count] {
                let place = (at as u32, shard.entries.len() as u32);
                self.slots.insert(entry.number, place);
                shard.entries.push(*entry);
            }
            if shard.entries.len() == SHARD_SIZE && shard.codes.packed_ready() {
                self.pool.install(|| shard.compact())?;
            }
            (entries, vectors) = (&entries[count..], &vectors[count..]);
        }
        Ok(())
    }

    pub fn remove(&mut self, number: i64) {
        let Some((at, slot)) = self.slots.remove(&number) else {
            return;
        };
        let shard = &mut self.shards[at as usize];
        shard.codes.swap_remove(slot as usize);
        shard.entries.swap_remove(slot as usize);
        if let Some(moved) = shard.entries.get(slot as usize) {
            self.slots.insert(moved.number, (at, slot));
        }
    }

    /// The `count` tracks that pass `filter` and have the highest estimates, from the highest.
    pub fn candidates(
        &self,
        vector: &[f32],
        filter: &Filter,
        count: usize,
    ) -> Result<Vec<Candidate>> {
        let query = padded(&[vector], self.row_length()?);
        let mut has_group = vec![false; self.groups.len()];
        for ((stream, label), &group) in &self.groups {
            has_group[group as usize] =
                filter.has_group(stream, label) && !self.withheld.contains(stream);
        }
        let times = filter.milliseconds();
        let passes = |entry: &Entry| has_group[entry.group as usize] && times.contains(&entry.time);

        self.pool.install(|| {
            let first_pass = |shard: &Shard| shard.scan(&query, passes, FIRST_PASS_HITS);
            let lists: Vec<_> = self
                .shards
                .par_iter()
                .map(first_pass)
                .collect::<Result<_>>()?;
            let cutoff = match best(lists.concat(), count).get(count - 1) {
                Some(last) => last.estimate,
                None => f32::NEG_INFINITY,
            };
            // A shard whose hits all made the cut may hold more that would.
            let second_pass =
                |(shard, hits): (&Shard, Vec<Candidate>)| match hits.get(FIRST_PASS_HITS - 1) {
                    Some(last) if last.estimate > cutoff => {
                        Ok(best(shard.scan(&query, passes, SHARD_SIZE)?, count))
                    }
                    _ => Ok(hits),
                };
            let lists = self.shards.par_iter().zip(lists).map(second_pass);
            Ok(best(lists.collect::<Result<Vec<_>>>()?.concat(), count))
        })
    }
}

fn best(mut candidates: Vec<Candidate>, count: usize) -> Vec<Candidate> {
    candidates.sort_by(|a, b| b.estimate.total_cmp(&a.estimate));
    candidates.truncate(count);
    candidates
}

impl Shard {
    /// An index that was built holds its codes in two layouts, and one that was deserialised only
    /// in the one that it scans. So this halves the memory.
    fn compact(&mut self) -> Result<()> {
        self.codes = TurboQuantIndex::from_bytes(&self.codes.to_bytes())?;
        Ok(())
    }

    fn scan(
        &self,
        query: &[f32],
        passes: impl Fn(&Entry) -> bool,
        count: usize,
    ) -> Result<Vec<Candidate>> {
        let mask: Vec<bool> = self.entries.iter().map(passes).collect();
        if !mask.contains(&true) {
            return Ok(Vec::new());
        }
        let mask = mask.contains(&false).then_some(&mask[..]);
        let hits = self.codes.try_search_with_mask(query, count, mask)?;
        let candidate = |(&slot, &estimate): (&i64, &f32)| {
            let number = self.entries.get(usize::try_from(slot).ok()?)?.number;
            Some(Candidate { number, estimate })
        };
        let hits = hits.indices.iter().zip(&hits.scores);
        Ok(hits.filter_map(candidate).collect())
    }
}

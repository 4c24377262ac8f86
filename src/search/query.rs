//! A search: candidates from the index, ranked by their stored embeddings.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::index::Index;
use super::vector;
use crate::infer::cosine;
use crate::object::is_same_label;

/// The most embeddings that one search reads from the disk.
const MAX_CANDIDATES: usize = 2000;
/// This many are read besides the results, to measure the error of the index's estimates.
const MIN_EXTRA_CANDIDATES: usize = 32;
/// Reading stops where an estimate is this many standard errors below the last result.
const STANDARD_ERRORS: f32 = 4.0;

/// A unit vector, which means something only beside others of the same model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embedding {
    pub model: String,
    pub vector: Vec<f32>,
}

/// An empty list allows everything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub streams: Vec<String>,
    /// Their case is ignored.
    pub labels: Vec<String>,
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
}

impl Filter {
    pub fn has_group(&self, stream: &str, label: &str) -> bool {
        let is_label = |wanted: &String| is_same_label(wanted, label);
        (self.streams.is_empty() || self.streams.iter().any(|wanted| wanted == stream))
            && (self.labels.is_empty() || self.labels.iter().any(is_label))
    }

    pub fn milliseconds(&self) -> Range<i64> {
        let since = self.since.map_or(i64::MIN, Timestamp::as_millisecond);
        since..self.until.map_or(i64::MAX, Timestamp::as_millisecond)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub embedding: Embedding,
    pub filter: Filter,
    /// A track that is left out: the example of a search by example.
    pub except: Option<Uuid>,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Match {
    pub stream: String,
    pub track: u64,
    pub track_uuid: Uuid,
    pub label: String,
    pub time: Timestamp,
    /// The cosine of its embedding and the query's.
    pub score: f32,
}

impl Query {
    pub const MAX_LIMIT: usize = 200;

    /// The best matches, from the best. The embedding must be of the index's model.
    pub(super) fn run(&self, index: &Index, database: &Connection) -> Result<Vec<Match>> {
        let limit = self.limit.clamp(1, Self::MAX_LIMIT);
        if index.tracks() == 0 {
            return Ok(Vec::new());
        }
        let wanted = &self.embedding.vector;
        let candidates = index.candidates(wanted, &self.filter, MAX_CANDIDATES)?;

        // One snapshot, so that a track that is scored can also be described.
        let database = database.unchecked_transaction()?;
        let except = self.except.map(|uuid| number_of(&database, uuid));
        let except = except.transpose()?.flatten();
        let mut best: Vec<(f32, i64)> = Vec::new();
        let (mut scored, mut squared_errors) = (0, 0.0);
        for candidate in candidates {
            if scored >= limit + MIN_EXTRA_CANDIDATES {
                let margin = STANDARD_ERRORS * f32::sqrt(squared_errors / scored as f32);
                if candidate.estimate + margin < best[limit - 1].0 {
                    break;
                }
            }
            if Some(candidate.number) == except {
                continue;
            }
            let stored = vector_of(&database, candidate.number)?;
            let Some(stored) = stored.filter(|stored| stored.len() == wanted.len()) else {
                continue;
            };
            let score = cosine(wanted, &stored).clamp(-1.0, 1.0);
            scored += 1;
            squared_errors += (score - candidate.estimate).powi(2);
            let rank = best.partition_point(|&better| better > (score, candidate.number));
            best.insert(rank, (score, candidate.number));
            best.truncate(limit);
        }
        let describe = |(score, number)| describe(&database, number, score).transpose();
        best.into_iter().filter_map(describe).collect()
    }
}

fn number_of(database: &Connection, track: Uuid) -> Result<Option<i64>> {
    let select = "SELECT number FROM tracks WHERE uuid = ?";
    let number = database.query_row(select, [track.as_bytes()], |row| row.get(0));
    Ok(number.optional()?)
}

fn vector_of(database: &Connection, number: i64) -> Result<Option<Vec<f32>>> {
    let mut select = database.prepare_cached("SELECT vector FROM vectors WHERE number = ?")?;
    let bytes: Option<Vec<u8>> = select.query_row([number], |row| row.get(0)).optional()?;
    Ok(bytes.and_then(|bytes| vector::from_bytes(&bytes)))
}

fn describe(database: &Connection, number: i64, score: f32) -> Result<Option<Match>> {
    let mut select = database.prepare_cached(
        "SELECT stream, track, uuid, label, time FROM tracks JOIN sources USING (source)
         WHERE number = ?",
    )?;
    let found = select.query_row([number], |row| {
        Ok(Match {
            stream: row.get(0)?,
            track: row.get::<_, i64>(1)? as u64,
            track_uuid: Uuid::from_bytes(row.get(2)?),
            label: row.get(3)?,
            time: Timestamp::from_millisecond(row.get(4)?).unwrap_or_default(),
            score,
        })
    });
    Ok(found.optional()?)
}

/// The number and the model of a track, unless it is withheld.
fn visible(index: &Index, database: &Connection, track: Uuid) -> Result<Option<(i64, String)>> {
    let select =
        "SELECT number, model, stream FROM tracks JOIN sources USING (source) WHERE uuid = ?";
    let found = database.query_row(select, [track.as_bytes()], |row| row.try_into());
    let found: Option<(i64, String, String)> = found.optional()?;
    let found = found.filter(|(_, _, stream)| !index.withheld.contains(stream));
    Ok(found.map(|(number, model, _)| (number, model)))
}

pub(super) fn embedding_of(
    index: &Index,
    database: &Connection,
    track: Uuid,
) -> Result<Option<Embedding>> {
    // One snapshot, since a later view of the track may be of another model.
    let database = database.unchecked_transaction()?;
    let Some((number, model)) = visible(index, &database, track)? else {
        return Ok(None);
    };
    let vector = vector_of(&database, number)?;
    Ok(vector.map(|vector| Embedding { model, vector }))
}

pub(super) fn thumbnail_of(
    index: &Index,
    database: &Connection,
    track: Uuid,
) -> Result<Option<Vec<u8>>> {
    let Some((number, _)) = visible(index, database, track)? else {
        return Ok(None);
    };
    let select = "SELECT jpeg FROM thumbnails WHERE number = ?";
    let jpeg = database.query_row(select, [number], |row| row.get(0));
    Ok(jpeg.optional()?)
}

//! Checks that a video file's container is whole, by following the lengths that it states.
//!
//! Demuxers skip what they cannot parse, and report nothing. Timestamps would not tell either: a
//! whole file may have a variable frame rate, an edit list, or audio that outlasts its video.

mod formats;
mod input;

use std::io;
use std::path::Path;

use super::damage::ZeroRuns;
use formats::{Chunk, Format};
use input::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Defect {
    #[error("is cut short")]
    Truncated,
    #[error("is damaged at byte {0}")]
    CorruptAt(u64),
}

/// The first defect. A file in an unknown format has none, and read errors are the demuxer's to report.
pub(super) fn find_defect(path: &Path) -> Option<Defect> {
    let mut input = Input::open(path).ok()?;
    let start = input.read_at(0, formats::SIGNATURE_BYTES).ok()?;
    if let Some(format) = Format::detect(&start) {
        walk(&mut input, format).ok()?
    } else if formats::is_annex_b(&start) {
        scan_annex_b(&mut input).ok()?
    } else {
        None
    }
}

fn walk(input: &mut Input, mut format: Format) -> io::Result<Option<Defect>> {
    let mut offset = 0;
    // Where the outermost chunk around `offset` ends, if it states that.
    let mut outer_end = None;
    while offset < input.len {
        let left_outer = outer_end.take_if(|end| offset >= *end).is_some();
        let header = input.read_at(offset, formats::HEADER_BYTES)?;
        // Some recorders append data of their own.
        if left_outer && !format.continues_with(&header) {
            break;
        }
        let (step, len) = match format.chunk(&header, offset, input)? {
            Chunk::Leaf(len) => (len, Some(len)),
            Chunk::Parent { header, len } => (header, len),
            Chunk::End => break,
            Chunk::Invalid if outer_end.is_none() && input.len - offset < header.len() as u64 => {
                return Ok(Some(Defect::Truncated));
            }
            Chunk::Invalid => return Ok(Some(Defect::CorruptAt(offset))),
        };
        let end = offset.saturating_add(len.unwrap_or(step));
        // A chunk's last byte may be padding that its parent does not count.
        match outer_end {
            Some(outer_end) if end > outer_end + 1 => return Ok(Some(Defect::CorruptAt(offset))),
            None if end > input.len => return Ok(Some(Defect::Truncated)),
            None if len.is_some_and(|len| len > step) => outer_end = Some(end),
            _ => {}
        }
        offset += step;
    }
    Ok(None)
}

/// A bare H.264 or H.265 stream states no lengths, so only zeroed data can be found in it.
fn scan_annex_b(input: &mut Input) -> io::Result<Option<Defect>> {
    const BLOCK: u64 = 1 << 16;
    const MAX_PADDING: usize = 2048;
    let mut zeros = ZeroRuns::default();
    let mut offset = 0;
    while offset < input.len {
        let count = BLOCK.min(input.len - offset);
        if let Some(index) = zeros.find_hole(&input.read_at(offset, count as usize)?) {
            return Ok(Some(Defect::CorruptAt(offset + index as u64 - 1)));
        }
        offset += count;
    }
    let tail = zeros.current();
    Ok((tail > MAX_PADDING).then(|| Defect::CorruptAt(input.len - tail as u64)))
}

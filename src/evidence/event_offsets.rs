//! Where each event lies in its clip. The offsets are kept in the MP4 file itself, in a `skip` box
//! at its end, which players ignore (ISO/IEC 14496-12, 8.1.2). So they last as long as the clip.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use uuid::Uuid;

use super::track_header::{BOX_HEADER_BYTES, find_box};

const BOX_NAME: &[u8; 4] = b"skip";
/// An event's id, and its offset in milliseconds.
const ENTRY_BYTES: usize = 16 + 4;
/// Bounds the read from a damaged file.
const MAX_BOX_BYTES: u64 = 1 << 20;

pub(super) fn append(clip: &File, offsets: &[(Uuid, Duration)]) -> Result<()> {
    let len = u32::try_from(BOX_HEADER_BYTES as usize + offsets.len() * ENTRY_BYTES)?;
    let mut bytes = [len.to_be_bytes(), *BOX_NAME].concat();
    for (event, offset) in offsets {
        bytes.extend(event.as_bytes());
        bytes.extend(u32::try_from(offset.as_millis())?.to_be_bytes());
    }
    Ok(clip.write_all_at(&bytes, clip.metadata()?.len())?)
}

/// `None` if there is no such clip, or it does not list `event`. Blocks.
pub(super) fn read(clip: &Path, event: Uuid) -> Option<Duration> {
    let clip = File::open(clip).ok()?;
    let start = find_box(&clip, 0, BOX_NAME).ok()?;
    let len = clip.metadata().ok()?.len().checked_sub(start)?;
    let mut bytes = vec![0; len.min(MAX_BOX_BYTES) as usize];
    clip.read_exact_at(&mut bytes, start).ok()?;
    let mut entries = bytes.chunks_exact(ENTRY_BYTES);
    let millis = entries.find_map(|entry| entry.strip_prefix(event.as_bytes()))?;
    let millis = u32::from_be_bytes(millis.try_into().ok()?);
    Some(Duration::from_millis(millis.into()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_event_of_a_clip_has_its_own_offset() {
        let mut clip = tempfile::NamedTempFile::new().unwrap();
        clip.write_all(b"\0\0\0\x0cmdatskip").unwrap();
        let [first, second, other] = [1, 2, 3].map(Uuid::from_u128);
        assert_eq!(read(clip.path(), first), None);

        let [early, late] = [5200, 9040].map(Duration::from_millis);
        append(clip.as_file(), &[(first, early), (second, late)]).unwrap();
        let offsets = [first, second, other].map(|event| read(clip.path(), event));
        assert_eq!(offsets, [Some(early), Some(late), None]);
    }
}

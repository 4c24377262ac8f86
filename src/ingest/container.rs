//! Finds out whether a video file is shorter than its container says.
//!
//! Comparing times would not do: a sound file's video may well end before its audio.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MATROSKA: [u8; 4] = [0x1a, 0x45, 0xdf, 0xa3];
const TRANSPORT_PACKET: u64 = 188;
const TRANSPORT_SYNC: u8 = 0x47;

/// The bytes at the start of a top-level chunk, with zeros past the end of the file.
type Header = [u8; 16];

pub(super) fn is_cut_short(path: &Path) -> bool {
    let check = |file: File| -> io::Result<bool> {
        let len = file.metadata()?.len();
        let first = header(&file, 0)?;
        let chunk_len = match first {
            [b'R', b'I', b'F', b'F', ..] => riff_chunk,
            _ if first.starts_with(&MATROSKA) => matroska_element,
            [TRANSPORT_SYNC, ..] if header(&file, TRANSPORT_PACKET)?[0] == TRANSPORT_SYNC => {
                return Ok(!len.is_multiple_of(TRANSPORT_PACKET));
            }
            _ => mp4_box,
        };
        let mut at = 0;
        while at < len {
            match chunk_len(header(&file, at)?) {
                Some(chunk) => at = at.saturating_add(chunk),
                None => break,
            }
        }
        Ok(at > len)
    };
    File::open(path).and_then(check).unwrap_or(false)
}

fn header(file: &File, at: u64) -> io::Result<Header> {
    let mut bytes = Header::default();
    file.read_at(&mut bytes, at).map(|_| bytes)
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

// Each of these gives a chunk's whole length, or `None` if it is no chunk or states no length.
// Recorders that cannot seek state none, and some makes append data of their own.

fn riff_chunk(header: Header) -> Option<u64> {
    let len = u32::from_le_bytes([header[4], header[5], header[6], header[7]]);
    (header.starts_with(b"RIFF") && len != 0 && len != u32::MAX).then_some(8 + u64::from(len))
}

fn mp4_box(header: Header) -> Option<u64> {
    const KINDS: [&[u8]; 12] = [
        b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"mfra", b"sidx", b"free", b"skip", b"wide",
        b"uuid", b"meta",
    ];
    let len = match big_endian(&header[..4]) {
        1 => big_endian(&header[8..]),
        len => len,
    };
    (KINDS.contains(&&header[4..8]) && len >= 8).then_some(len)
}

fn matroska_element(header: Header) -> Option<u64> {
    const SEGMENT: [u8; 4] = [0x18, 0x53, 0x80, 0x67];
    // The length's leading zeros say how wide it is, and all ones mean that it is unknown.
    let width = header[4].leading_zeros() as usize + 1;
    if width > 8 || !(header.starts_with(&MATROSKA) || header.starts_with(&SEGMENT)) {
        return None;
    }
    let unknown = (1 << (7 * width)) - 1;
    let len = big_endian(&header[4..4 + width]) & unknown;
    (len != unknown).then_some(4 + width as u64 + len)
}

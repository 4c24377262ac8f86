//! Writes an orientation into an MP4 file's track header (ISO/IEC 14496-12, 8.3.2), by which players
//! turn the video. GStreamer's muxer does not do that in every version that sightd supports.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

use crate::frame::Orientation;
use crate::geometry::Vec2;
use crate::media::location_of;

pub(super) const BOX_HEADER_BYTES: u64 = 8;
const MATRIX_BYTES: u64 = 36;

/// `file` has one track, and its index before its frames.
pub(super) fn set_orientation(file: &File, orientation: Orientation) -> Result<()> {
    // `file` is open only for writing.
    let input = File::open(location_of(file))?;
    let mut header = 0;
    for name in [b"moov", b"trak", b"tkhd"] {
        header = find_box(&input, header, name)?;
    }
    // Version 1 has three times in 64 bits, where version 0 has them in 32.
    let is_version_1 = word_at(&input, header)? >> 24 == 1;
    let matrix_at = header + if is_version_1 { 52 } else { 40 };
    let width = word_at(&input, matrix_at + MATRIX_BYTES)?;
    let height = word_at(&input, matrix_at + MATRIX_BYTES + 4)?;
    let [width, height] = orientation.transposed([width, height].map(u32::cast_signed));

    let origin = orientation.point(Vec2::ZERO);
    let row = |axis| {
        let shown = orientation.point(axis) - origin;
        [(shown.x as i32) << 16, (shown.y as i32) << 16, 0]
    };
    let matrix = [
        row(Vec2::new(1.0, 0.0)),
        row(Vec2::new(0.0, 1.0)),
        [origin.x as i32 * width, origin.y as i32 * height, 1 << 30],
    ];
    let bytes = matrix.map(|row| row.map(i32::to_be_bytes));
    Ok(file.write_all_at(bytes.as_flattened().as_flattened(), matrix_at)?)
}

/// Where the content of the first box called `name` starts, among the boxes from `at` on.
pub(super) fn find_box(input: &File, mut at: u64, name: &[u8; 4]) -> Result<u64> {
    while word_at(input, at + 4)? != u32::from_be_bytes(*name) {
        let len = u64::from(word_at(input, at)?);
        ensure!(len >= BOX_HEADER_BYTES, "the clip has a damaged box");
        at += len;
    }
    Ok(at + BOX_HEADER_BYTES)
}

fn word_at(input: &File, at: u64) -> Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact_at(&mut bytes, at)?;
    Ok(u32::from_be_bytes(bytes))
}

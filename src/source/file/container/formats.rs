//! How each container format states the length of its chunks.

use std::io;

use super::input::Input;

/// Enough for the first three packets of a transport stream.
pub const SIGNATURE_BYTES: usize = 512;
pub const HEADER_BYTES: usize = 16;

const EBML: [u8; 4] = [0x1a, 0x45, 0xdf, 0xa3];
const SEGMENT: [u8; 4] = [0x18, 0x53, 0x80, 0x67];
const CLUSTER: [u8; 4] = [0x1f, 0x43, 0xb6, 0x75];
const ASF_HEADER: [u8; 4] = [0x30, 0x26, 0xb2, 0x75];
const ASF_DATA: [u8; 4] = [0x36, 0x26, 0xb2, 0x75];
const TS_SYNC: u8 = 0x47;
const MP4_BOXES: [&[u8]; 12] = [
    b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"mfra", b"sidx", b"free", b"skip", b"wide",
    b"uuid", b"meta",
];

pub enum Chunk {
    /// Its length, header included.
    Leaf(u64),
    /// Chunks follow its header. A recorder that cannot seek states no length.
    Parent {
        header: u64,
        len: Option<u64>,
    },
    /// Nothing from here on can be checked.
    End,
    Invalid,
}

pub enum Format {
    Mp4 {
        has_index: bool,
        is_fragmented: bool,
    },
    Matroska {
        is_open_ended: bool,
    },
    Riff,
    TransportStream {
        packet: u64,
        sync_at: usize,
    },
    ProgramStream,
    Flv,
    Ogg,
    Asf {
        packet: Option<u64>,
    },
}

impl Format {
    pub fn detect(start: &[u8]) -> Option<Self> {
        Some(match start {
            [b'R', b'I', b'F', b'F', ..] => Self::Riff,
            [b'F', b'L', b'V', 1, ..] => Self::Flv,
            [b'O', b'g', b'g', b'S', ..] => Self::Ogg,
            [0, 0, 1, 0xba, ..] if !MP4_BOXES.contains(&&start[4..8]) => Self::ProgramStream,
            _ if start.starts_with(&EBML) => Self::Matroska {
                is_open_ended: false,
            },
            _ if start.starts_with(&ASF_HEADER) => Self::Asf { packet: None },
            _ if MP4_BOXES.contains(&&start[4..8]) => Self::Mp4 {
                has_index: false,
                is_fragmented: false,
            },
            _ => return Self::detect_transport_stream(start),
        })
    }

    /// Packets are plain, follow a timestamp (M2TS), or end with a Reed-Solomon code.
    fn detect_transport_stream(start: &[u8]) -> Option<Self> {
        let fits = |&(packet, sync_at): &(usize, usize)| {
            (0..3).all(|index| start[index * packet + sync_at] == TS_SYNC)
        };
        let (packet, sync_at) = [(188, 0), (192, 4), (204, 0)].into_iter().find(fits)?;
        let packet = packet as u64;
        Some(Self::TransportStream { packet, sync_at })
    }

    /// Whether what follows an outermost [`Chunk::Parent`] still belongs to the video.
    pub fn continues_with(&self, header: &[u8]) -> bool {
        match self {
            Self::Mp4 { .. } => true,
            Self::Riff => header.starts_with(b"RIFF"),
            // Clusters are outermost in a segment of unknown length.
            Self::Matroska {
                is_open_ended: true,
            } => header.starts_with(&CLUSTER) || header == [0; HEADER_BYTES],
            _ => false,
        }
    }

    pub fn chunk(&mut self, header: &[u8], offset: u64, input: &mut Input) -> io::Result<Chunk> {
        Ok(match self {
            Self::Mp4 {
                has_index,
                is_fragmented,
            } => mp4_box(header, has_index, is_fragmented),
            Self::Matroska { is_open_ended } => matroska_element(header, is_open_ended),
            Self::Riff => riff_chunk(header),
            Self::TransportStream { packet, sync_at } if header[*sync_at] == TS_SYNC => {
                Chunk::Leaf(*packet)
            }
            Self::TransportStream { .. } => Chunk::Invalid,
            Self::ProgramStream => program_stream_packet(header, offset, input)?,
            Self::Flv => flv_tag(header, offset),
            Self::Ogg => ogg_page(offset, input)?,
            Self::Asf { packet } => asf_object(&input.read_at(offset, 48)?, packet),
        })
    }
}

/// Whether the file starts with a NAL unit's start code, and not with one of MPEG-2's or MPEG-4's.
pub fn is_annex_b(start: &[u8]) -> bool {
    matches!(start, [0, 0, 1, 1..0x80, ..] | [0, 0, 0, 1, 1..0x80, ..])
}

fn big_endian(bytes: &[u8]) -> u64 {
    let append = |value, &byte| value << 8 | u64::from(byte);
    bytes.iter().fold(0, append)
}

fn little_endian(bytes: &[u8]) -> u64 {
    let append = |value, &byte| value << 8 | u64::from(byte);
    bytes.iter().rev().fold(0, append)
}

fn is_fourcc(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| (b' '..=b'~').contains(byte))
}

/// ISO 14496-12. Outside fragments the index lists every sample, so the samples show any damage.
fn mp4_box(header: &[u8], has_index: &mut bool, is_fragmented: &mut bool) -> Chunk {
    let kind = &header[4..8];
    let (header_len, len) = match big_endian(&header[..4]) {
        1 => (16, big_endian(&header[8..16])),
        len => (8, len),
    };
    match kind {
        b"moov" => *has_index = true,
        b"moof" => *is_fragmented = true,
        b"mfra" => *is_fragmented = false,
        _ => {}
    }
    let needs_more_boxes = *is_fragmented || !*has_index;
    match kind {
        _ if !is_fourcc(kind) && needs_more_boxes => Chunk::Invalid,
        _ if len < header_len => Chunk::End,
        b"moof" | b"traf" => Chunk::Parent {
            header: header_len,
            len: Some(len),
        },
        _ if needs_more_boxes || MP4_BOXES.contains(&kind) => Chunk::Leaf(len),
        _ => Chunk::End,
    }
}

/// RFC 8794: the leading zeros of an id or a length give its width, and all ones mean unknown.
fn matroska_element(header: &[u8], is_open_ended: &mut bool) -> Chunk {
    let width = |first: u8| first.leading_zeros() as usize + 1;
    let id_width = width(header[0]);
    let len_width = width(header[id_width]);
    if id_width > 4 || len_width > 8 {
        return Chunk::Invalid;
    }
    let header_len = id_width + len_width;
    let unknown = (1 << (7 * len_width)) - 1;
    let body = big_endian(&header[id_width..header_len]) & unknown;
    let len = (body != unknown).then_some(header_len as u64 + body);
    if header.starts_with(&SEGMENT) {
        *is_open_ended = len.is_none();
    }
    if header.starts_with(&SEGMENT) || header.starts_with(&CLUSTER) {
        let header = header_len as u64;
        return Chunk::Parent { header, len };
    }
    len.map_or(Chunk::End, Chunk::Leaf)
}

fn riff_chunk(header: &[u8]) -> Chunk {
    let body = little_endian(&header[4..8]);
    let is_unknown = body == u64::from(u32::MAX);
    match (&header[..4], &header[8..12]) {
        (b"RIFF", _) | (b"LIST", b"movi" | b"rec ") => Chunk::Parent {
            header: 12,
            len: (body != 0 && !is_unknown).then_some(8 + body),
        },
        (kind, _) if !is_fourcc(kind) => Chunk::Invalid,
        _ if is_unknown => Chunk::End,
        _ => Chunk::Leaf(8 + body.next_multiple_of(2)),
    }
}

/// ISO 13818-1, section 2.5.3.
fn program_stream_packet(header: &[u8], offset: u64, input: &mut Input) -> io::Result<Chunk> {
    // A Video CD pads some sectors with 20 zeros.
    const MAX_PADDING: usize = 64;
    Ok(match header {
        [0, 0, 1, 0xb9, ..] => Chunk::End,
        [0, 0, 1, 0xba, 0x40..0x80, ..] => Chunk::Leaf(14 + u64::from(header[13] & 7)),
        [0, 0, 1, 0xba, ..] => Chunk::Leaf(12),
        [0, 0, 1, 0xbb..=0xff, ..] => Chunk::Leaf(6 + big_endian(&header[4..6])),
        [0, 0, 0, ..] if input.len - offset < MAX_PADDING as u64 => Chunk::End,
        [0, 0, 0, ..] if input.read_at(offset, MAX_PADDING)?.contains(&1) => Chunk::Leaf(1),
        _ => Chunk::Invalid,
    })
}

/// The file's header and each tag are followed by four bytes that repeat a length.
fn flv_tag(header: &[u8], offset: u64) -> Chunk {
    if offset == 0 {
        return Chunk::Leaf(big_endian(&header[5..9]) + 4);
    }
    match header[0] & 0x1f {
        8 | 9 | 18 => Chunk::Leaf(11 + big_endian(&header[1..4]) + 4),
        _ => Chunk::Invalid,
    }
}

/// RFC 3533. The demuxer drops a page whose checksum is wrong, so its samples show no damage.
fn ogg_page(offset: u64, input: &mut Input) -> io::Result<Chunk> {
    const FIXED: usize = 27;
    let header = input.read_at(offset, FIXED + 255)?;
    if !header.starts_with(b"OggS") {
        return Ok(Chunk::Invalid);
    }
    let segments = &header[FIXED..][..usize::from(header[FIXED - 1])];
    let body: usize = segments.iter().map(|&len| usize::from(len)).sum();
    let mut page = input.read_at(offset, FIXED + segments.len() + body)?;
    page[22..26].fill(0);
    let mut checksum = 0_u32;
    for &byte in &page {
        checksum ^= u32::from(byte) << 24;
        for _ in 0..8 {
            checksum = (checksum << 1) ^ ((checksum >> 31) * 0x04c1_1db7);
        }
    }
    let len = page.len() as u64;
    if offset + len <= input.len && u64::from(checksum) != little_endian(&header[22..26]) {
        return Ok(Chunk::Invalid);
    }
    Ok(Chunk::Leaf(len))
}

/// The data object holds packets of one size, which `packet` becomes.
fn asf_object(header: &[u8], packet: &mut Option<u64>) -> Chunk {
    const DATA_HEADER: u64 = 50;
    let len = little_endian(&header[16..24]);
    match *packet {
        Some(_) if header[..8] == [0; 8] => Chunk::Invalid,
        Some(packet) => Chunk::Leaf(packet),
        None if len < DATA_HEADER => Chunk::End,
        None if header.starts_with(&ASF_DATA) => {
            let count = little_endian(&header[40..48]);
            *packet = (len - DATA_HEADER).checked_div(count);
            match packet {
                Some(1..) => Chunk::Parent {
                    header: DATA_HEADER,
                    len: Some(len),
                },
                _ => Chunk::End,
            }
        }
        None => Chunk::Leaf(len),
    }
}

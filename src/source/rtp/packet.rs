//! An RTP packet's header (RFC 3550, section 5.1).

use std::borrow::Cow;

const FIXED_HEADER_BYTES: usize = 12;

#[derive(Clone, Debug, Default)]
pub(super) struct Packet<'a> {
    pub has_marker: bool,
    pub payload_type: u8,
    pub sequence: u16,
    pub ticks: u32,
    pub ssrc: u32,
    /// It is borrowed, unless the packet has to wait.
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut payload = bytes.get(header_bytes(bytes)?..)?;
        let has_padding = bytes[0] & 0x20 != 0;
        if has_padding {
            payload = &payload[..payload.len().checked_sub((*payload.last()?).into())?];
        }
        Some(Self {
            has_marker: bytes[1] & 0x80 != 0,
            payload_type: bytes[1] & 0x7f,
            sequence: word(bytes, 0)? as u16,
            ticks: word(bytes, 4)?,
            ssrc: word(bytes, 8)?,
            payload: payload.into(),
        })
    }

    pub fn into_owned(self) -> Packet<'static> {
        Packet {
            has_marker: self.has_marker,
            payload_type: self.payload_type,
            sequence: self.sequence,
            ticks: self.ticks,
            ssrc: self.ssrc,
            payload: self.payload.into_owned().into(),
        }
    }
}

/// The length of the header with its CSRCs and its extension, or `None` if this is not RTP.
pub(super) fn header_bytes(packet: &[u8]) -> Option<usize> {
    let first = *packet.first().filter(|&&first| first >> 6 == 2)?;
    let mut length = FIXED_HEADER_BYTES + 4 * usize::from(first & 0x0f);
    if first & 0x10 != 0 {
        length += 4 + 4 * usize::from(word(packet, length)? as u16);
    }
    (length <= packet.len()).then_some(length)
}

/// The big-endian word at byte `at`.
pub(super) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_is_between_the_extension_and_the_padding() {
        let header = [0xb1, 0xe0, 1, 2, 0, 0, 0, 3, 0, 0, 0, 4];
        let rest = [9, 9, 9, 9, 0xab, 0xac, 0, 1, 9, 9, 9, 9, 5, 6, 0, 2];
        let bytes = [&header[..], &rest].concat();
        let packet = Packet::parse(&bytes).unwrap();
        assert_eq!((packet.sequence, packet.ticks, packet.ssrc), (258, 3, 4));
        assert_eq!((packet.payload_type, &*packet.payload), (96, &[5, 6][..]));
        assert!((0..26).all(|end| Packet::parse(&bytes[..end]).is_none()));
    }
}

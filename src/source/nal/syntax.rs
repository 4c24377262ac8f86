//! The few fields of H.264 and H.265 that the source reads. Both define them in section 7.3.

pub(super) const START_CODE: [u8; 4] = [0, 0, 0, 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NalCodec {
    H264,
    H265,
}

/// In the order that a decoder needs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SetKind {
    Video,
    Sequence,
    Picture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NalKind {
    Slice {
        is_first: bool,
        is_intra: bool,
    },
    ParameterSet(SetKind),
    Sei,
    EndOfSequence,
    /// Delimiters, filler, further layers and private types.
    Unused,
}

impl NalCodec {
    /// As in GStreamer's element names and media types.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::H264 => "h264",
            Self::H265 => "h265",
        }
    }

    pub fn header_bytes(self) -> usize {
        match self {
            Self::H264 => 1,
            Self::H265 => 2,
        }
    }

    pub(super) fn kind(self, unit: &[u8]) -> NalKind {
        let (&[header, next, ..], mut bits) = (unit, self.bits(unit)) else {
            return NalKind::Unused;
        };
        match self {
            Self::H264 => match header & 0x9f {
                1 | 2 | 5 => NalKind::Slice {
                    is_first: bits.exp_golomb() == Some(0),
                    // The slice types I and SI.
                    is_intra: matches!(bits.exp_golomb(), Some(2 | 4 | 7 | 9)),
                },
                3 | 4 => NalKind::Slice {
                    is_first: false,
                    is_intra: false,
                },
                6 => NalKind::Sei,
                7 => NalKind::ParameterSet(SetKind::Sequence),
                8 => NalKind::ParameterSet(SetKind::Picture),
                _ => NalKind::Unused,
            },
            Self::H265 if header & 1 != 0 || next >> 3 != 0 => NalKind::Unused,
            Self::H265 => match header >> 1 {
                number @ (0..=9 | 16..=21) => NalKind::Slice {
                    is_first: bits.take(1) == Some(1),
                    is_intra: number >= 16,
                },
                32 => NalKind::ParameterSet(SetKind::Video),
                33 => NalKind::ParameterSet(SetKind::Sequence),
                34 => NalKind::ParameterSet(SetKind::Picture),
                36 | 37 => NalKind::EndOfSequence,
                39 => NalKind::Sei,
                _ => NalKind::Unused,
            },
        }
    }

    /// The id of a parameter set. Of H.265's VPS and SPS a camera has one at a time.
    pub(super) fn set_id(self, kind: SetKind, unit: &[u8]) -> Option<u8> {
        let mut bits = self.bits(unit);
        match (self, kind) {
            (_, SetKind::Picture) => {}
            (Self::H264, _) => _ = bits.take(24)?,
            (Self::H265, _) => return Some(0),
        }
        bits.exp_golomb()?.try_into().ok()
    }

    /// How many frames are incomplete after a recovery point, if this SEI has one (annex D).
    pub(super) fn recovery_frames(self, sei: &[u8]) -> Option<u32> {
        const RECOVERY_POINT: u32 = 6;
        let mut bits = self.bits(sei);
        loop {
            let (message, size) = (bits.sei_number()?, bits.sei_number()?);
            if message == RECOVERY_POINT {
                let code = bits.exp_golomb()?;
                return Some(match self {
                    Self::H264 => code,
                    // The count is signed, and odd codes are the positive ones.
                    Self::H265 => code % 2 * code.div_ceil(2),
                });
            }
            for _ in 0..size {
                bits.take(8)?;
            }
        }
    }

    fn bits(self, unit: &[u8]) -> Bits<'_> {
        Bits {
            bytes: unit.get(self.header_bytes()..).unwrap_or_default().iter(),
            byte: 0,
            left: 0,
            zeros: 0,
        }
    }
}

/// The NAL units of Annex B bytes, which need not begin with a start code.
pub(super) fn units(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(bytes);
    let parts = std::iter::from_fn(move || {
        let bytes = rest?;
        let end = memchr::memmem::find(bytes, &START_CODE[1..]);
        rest = end.map(|end| &bytes[end + 3..]);
        let unit = &bytes[..end.unwrap_or(bytes.len())];
        let last = unit.iter().rposition(|&byte| byte != 0);
        Some(last.map(|last| &unit[..=last]))
    });
    parts.flatten()
}

/// Reads a NAL unit's bits, without its emulation prevention bytes.
struct Bits<'a> {
    bytes: std::slice::Iter<'a, u8>,
    byte: u8,
    left: u32,
    zeros: u32,
}

impl Bits<'_> {
    fn take(&mut self, count: u32) -> Option<u32> {
        let mut value = 0;
        for _ in 0..count {
            if self.left == 0 {
                self.byte = *self.bytes.next()?;
                if self.zeros >= 2 && self.byte == 3 {
                    self.byte = *self.bytes.next()?;
                    self.zeros = 0;
                }
                self.zeros = if self.byte == 0 { self.zeros + 1 } else { 0 };
                self.left = 8;
            }
            self.left -= 1;
            value = (value << 1) | u32::from((self.byte >> self.left) & 1);
        }
        Some(value)
    }

    fn exp_golomb(&mut self) -> Option<u32> {
        for zeros in 0..31 {
            if self.take(1)? == 1 {
                return Some((1 << zeros) - 1 + self.take(zeros)?);
            }
        }
        None
    }

    fn sei_number(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        loop {
            let byte = self.take(8)?;
            sum = sum.checked_add(byte)?;
            if byte != 255 {
                return Some(sum);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovery_point_is_found_behind_a_message_with_emulation_prevention() {
        let messages = [5, 3, 0, 0, 3, 1, 6, 2, 0b0001_0100, 0x40, 0x80];
        let h264 = [&[6], &messages[..]].concat();
        assert_eq!(NalCodec::H264.recovery_frames(&h264), Some(9));
        let h265 = [&[39 << 1, 1], &messages[..]].concat();
        assert_eq!(NalCodec::H265.recovery_frames(&h265), Some(5));
        assert_eq!(NalCodec::H264.recovery_frames(&h264[..7]), None);
    }

    #[test]
    fn units_are_split_at_start_codes_of_either_length() {
        let bytes = [7, 1, 0, 0, 0, 1, 8, 2, 0, 0, 1, 0, 0, 1, 5];
        assert_eq!(Vec::from_iter(units(&bytes)), [&[7, 1][..], &[8, 2], &[5]]);
    }
}

//! The little of RTP and RTCP (RFC 3550) that sightd reads or writes itself.

use gstreamer as gst;

/// RTP timestamp ticks per second, for every video format.
pub const CLOCK_RATE: f64 = 90_000.0;
/// Seconds from NTP's epoch, 1900, to Unix's.
pub const NTP_UNIX_OFFSET: u32 = 2_208_988_800;

/// The first big-endian words of an RTP or RTCP packet, or `None` if it is too short.
pub fn header_words<const N: usize>(packet: &gst::BufferRef) -> Option<[u32; N]> {
    let mut words = [0_u32; N];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    if packet.size() < bytes.len() {
        return None;
    }
    packet.copy_to_slice(0, bytes).ok()?;
    Some(words.map(u32::from_be))
}

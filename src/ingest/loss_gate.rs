//! Keeps pictures away from the decoder: those that depend on a missing packet, and a backlog.
//!
//! A decoder smears such pictures and does not flag them. GStreamer's own `wait-for-keyframe`
//! covers only H.264 before 1.26, so losses are found here, from RTP sequence numbers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gstreamer::{self as gst, prelude::*};

use super::channel::FrameChannel;
use super::{ConnectionPhase, ReadMode, backlog};
use crate::sync::lock;

/// A decoder that is further behind than this skips to a keyframe that has just arrived.
const MAX_LAG: Duration = Duration::from_secs(2);
const MAX_KEYFRAME_LAG: Duration = Duration::from_millis(500);

/// A buffer's timestamp. A picture has that of its packets.
type Pts = Option<Duration>;

#[derive(Clone, Copy)]
struct RtpPacket {
    sequence: u16,
    stamp: Pts,
    ends_frame: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum GateState {
    /// A stream is joined at any point between two keyframes.
    #[default]
    Joining,
    /// The pictures on either side of the gap may lack a part, keyframes or not.
    AfterLoss([Pts; 2]),
    /// The decoder could not keep up.
    Behind,
    /// Pictures shown before this keyframe may refer to what came before it.
    AfterKeyframe(Pts),
    Open,
}

#[derive(Default)]
struct LossGate {
    previous: Option<RtpPacket>,
    position: GateState,
    /// How long the latest packet waited for the decoder.
    waited: Duration,
}

impl LossGate {
    /// Returns how many packets are missing before this one.
    fn note_packet(&mut self, packet: RtpPacket) -> u16 {
        let Some(previous) = self.previous.replace(packet) else {
            return 0;
        };
        let gap = packet
            .sequence
            .wrapping_sub(previous.sequence)
            .wrapping_sub(1);
        if gap != 0 {
            let unfinished = if previous.ends_frame {
                packet
            } else {
                previous
            };
            self.position = GateState::AfterLoss([unfinished.stamp, packet.stamp]);
        }
        // A step backwards is a sender that started counting afresh.
        gap.cast_signed().max(0).cast_unsigned()
    }

    fn admits(&mut self, stamp: Pts, is_keyframe: bool) -> bool {
        if self.waited > MAX_LAG {
            self.position = GateState::Behind;
        }
        self.position = match self.position {
            GateState::Behind if !is_keyframe || self.waited > MAX_KEYFRAME_LAG => return false,
            GateState::Behind => GateState::AfterKeyframe(stamp),
            GateState::AfterLoss(suspects) if suspects.contains(&stamp) => return false,
            GateState::Joining | GateState::AfterLoss(_) if !is_keyframe => return false,
            GateState::Joining | GateState::AfterLoss(_) => GateState::AfterKeyframe(stamp),
            GateState::AfterKeyframe(key) if !is_keyframe && stamp.is_some() && stamp < key => {
                return false;
            }
            GateState::AfterKeyframe(_) | GateState::Open => GateState::Open,
        };
        true
    }
}

/// Watches and restamps RTP packets at `packets`, and drops whole encoded pictures at `pictures`.
pub(super) fn install(
    packets: &gst::Pad,
    pictures: &gst::Pad,
    channel: Arc<FrameChannel>,
    mode: ReadMode,
) {
    let gate = Arc::new(Mutex::new(LossGate::default()));
    let shared = (gate.clone(), channel.clone());
    packets.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        if let Some(buffer) = probe.buffer_mut() {
            if mode == ReadMode::Live {
                lock(&shared.0).waited = backlog::waited(buffer);
            }
            on_packet(buffer.make_mut(), &shared.0, &shared.1);
        }
        gst::PadProbeReturn::Ok
    });
    pictures.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        match probe.buffer() {
            // `Drop` would do, but GStreamer 1.22 prints a critical warning for each buffer.
            Some(buffer) if !on_encoded_frame(buffer, &gate, &channel) => {
                gst::PadProbeReturn::Handled
            }
            _ => gst::PadProbeReturn::Ok,
        }
    });
}

fn on_packet(buffer: &mut gst::BufferRef, gate: &Mutex<LossGate>, channel: &FrameChannel) {
    const MARKER: u32 = 1 << 23;
    let Some([head, ticks]) = header_words(buffer) else {
        return;
    };
    let mut state = channel.state();
    let arrived = buffer.pts().map(Duration::from).unwrap_or_default();
    let stamp = state.run.camera_clock.stamp(ticks, arrived);
    buffer.set_pts(gst::ClockTime::try_from(stamp).ok());
    let lost = lock(gate).note_packet(RtpPacket {
        sequence: head as u16,
        stamp: Some(stamp),
        ends_frame: head & MARKER != 0,
    });
    state.losses.packets += u64::from(lost);
    if state.phase == ConnectionPhase::Connecting {
        state.phase = ConnectionPhase::WaitingForParameterSets;
    }
}

fn on_encoded_frame(
    buffer: &gst::BufferRef,
    gate: &Mutex<LossGate>,
    channel: &FrameChannel,
) -> bool {
    let is_keyframe = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
    let mut gate = lock(gate);
    let admitted = gate.admits(buffer.pts().map(Duration::from), is_keyframe);
    let is_behind = gate.position == GateState::Behind;
    drop(gate);
    if !admitted {
        let mut state = channel.state();
        state.phase = ConnectionPhase::WaitingForKeyframe;
        let lost = u64::from(state.run.last_frame.is_some());
        let losses = &mut state.losses;
        *(if is_behind {
            &mut losses.overflowed
        } else {
            &mut losses.damaged
        }) += lost;
    }
    admitted
}

/// The first big-endian words of an RTP or RTCP packet.
pub(super) fn header_words<const N: usize>(packet: &gst::BufferRef) -> Option<[u32; N]> {
    let mut header_words = [0_u32; N];
    let bytes = bytemuck::cast_slice_mut(&mut header_words);
    (packet.size() >= bytes.len()).then(|| packet.copy_to_slice(0, bytes).ok())??;
    Some(header_words.map(u32::from_be))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Pts {
        Some(Duration::from_secs(seconds))
    }

    fn packet(sequence: u16, seconds: u64, ends_frame: bool) -> RtpPacket {
        RtpPacket {
            sequence,
            stamp: at(seconds),
            ends_frame,
        }
    }

    #[test]
    fn a_keyframe_that_lost_its_tail_does_not_open_the_gate() {
        let mut gate = LossGate::default();
        gate.note_packet(packet(u16::MAX, 1, false));
        assert_eq!(gate.note_packet(packet(2, 2, true)), 2);
        assert!(!gate.admits(at(1), true));
        assert!(!gate.admits(at(2), false));
        assert!(!gate.admits(at(3), false));
        assert!(gate.admits(at(4), true));
    }

    #[test]
    fn a_backlog_is_skipped_up_to_a_fresh_keyframe() {
        let mut gate = LossGate::default();
        let pictures = [
            (0, true),
            (1900, false),
            (2100, false),
            (1500, true),
            (0, false),
            (100, true),
            (0, false),
        ];
        let admitted = pictures.map(|(waited, is_keyframe)| {
            gate.waited = Duration::from_millis(waited);
            gate.admits(None, is_keyframe)
        });
        assert_eq!(admitted, [true, true, false, false, false, true, true]);
    }

    #[test]
    fn leading_pictures_are_dropped_only_after_the_keyframe_that_was_joined() {
        let mut gate = LossGate::default();
        let pictures = [(3, true), (2, false), (5, false), (7, true), (6, false)];
        let admitted = pictures.map(|(seconds, key)| gate.admits(at(seconds), key));
        assert_eq!(admitted, [true, false, true, true, true]);
    }
}

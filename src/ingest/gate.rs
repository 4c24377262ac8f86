//! Keeps pictures that depend on a missing packet away from the decoder.
//!
//! A decoder smears such pictures and does not flag them. GStreamer's own `wait-for-keyframe`
//! covers only H.264 before 1.26, so losses are found here, from RTP sequence numbers.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gstreamer::{self as gst, prelude::*};

use super::inbox::Inbox;
use super::{Phase, lock};

/// A buffer's timestamp. A picture has that of its packets.
type Stamp = Option<Duration>;

#[derive(Clone, Copy)]
struct Packet {
    sequence: u16,
    stamp: Stamp,
    ends_picture: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    /// A stream is joined at any point between two keyframes.
    #[default]
    Joining,
    /// The pictures on either side of the gap may lack a part, keyframes or not.
    AfterLoss([Stamp; 2]),
    /// Pictures shown before this keyframe may refer to what came before it.
    AfterKeyframe(Stamp),
    Open,
}

#[derive(Default)]
struct Gate {
    previous: Option<Packet>,
    position: Position,
}

impl Gate {
    /// Returns how many packets are missing before this one.
    fn note_packet(&mut self, packet: Packet) -> u16 {
        let Some(previous) = self.previous.replace(packet) else {
            return 0;
        };
        let gap = packet
            .sequence
            .wrapping_sub(previous.sequence)
            .wrapping_sub(1);
        if gap != 0 {
            let unfinished = if previous.ends_picture {
                packet
            } else {
                previous
            };
            self.position = Position::AfterLoss([unfinished.stamp, packet.stamp]);
        }
        // A step backwards is a sender that started counting afresh.
        gap.cast_signed().max(0).cast_unsigned()
    }

    fn admits(&mut self, stamp: Stamp, is_keyframe: bool) -> bool {
        self.position = match self.position {
            Position::AfterLoss(suspects) if suspects.contains(&stamp) => return false,
            Position::Joining | Position::AfterLoss(_) if !is_keyframe => return false,
            Position::Joining | Position::AfterLoss(_) => Position::AfterKeyframe(stamp),
            Position::AfterKeyframe(key) if !is_keyframe && stamp.is_some() && stamp < key => {
                return false;
            }
            Position::AfterKeyframe(_) | Position::Open => Position::Open,
        };
        true
    }
}

/// Watches and restamps RTP packets at `packets`, and drops whole encoded pictures at `pictures`.
pub(super) fn install(packets: &gst::Pad, pictures: &gst::Pad, inbox: Arc<Inbox>) {
    let gate = Arc::new(Mutex::new(Gate::default()));
    let shared = (gate.clone(), inbox.clone());
    packets.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        if let Some(buffer) = probe.buffer_mut() {
            on_packet(buffer.make_mut(), &shared.0, &shared.1);
        }
        gst::PadProbeReturn::Ok
    });
    pictures.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        match probe.buffer() {
            // `Drop` would do, but GStreamer 1.22 prints a critical warning for each buffer.
            Some(buffer) if !on_picture(buffer, &gate, &inbox) => gst::PadProbeReturn::Handled,
            _ => gst::PadProbeReturn::Ok,
        }
    });
}

fn on_packet(buffer: &mut gst::BufferRef, gate: &Mutex<Gate>, inbox: &Inbox) {
    const MARKER: u32 = 1 << 23;
    let Some([head, ticks]) = words(buffer) else {
        return;
    };
    let mut state = inbox.state();
    let arrived = buffer.pts().map(Duration::from).unwrap_or_default();
    let stamp = state.run.camera_clock.stamp(ticks, arrived);
    buffer.set_pts(gst::ClockTime::try_from(stamp).ok());
    let lost = lock(gate).note_packet(Packet {
        sequence: head as u16,
        stamp: Some(stamp),
        ends_picture: head & MARKER != 0,
    });
    state.losses.packets += u64::from(lost);
    state.run.last_packet = Some(Instant::now());
    if state.phase == Phase::Connecting {
        state.phase = Phase::WaitingForParameterSets;
    }
}

fn on_picture(buffer: &gst::BufferRef, gate: &Mutex<Gate>, inbox: &Inbox) -> bool {
    let is_keyframe = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
    let admitted = lock(gate).admits(buffer.pts().map(Duration::from), is_keyframe);
    if !admitted {
        let mut state = inbox.state();
        state.phase = Phase::WaitingForKeyframe;
        state.losses.damaged += u64::from(state.run.last_picture.is_some());
    }
    admitted
}

/// The first big-endian words of an RTP or RTCP packet.
pub(super) fn words<const N: usize>(packet: &gst::BufferRef) -> Option<[u32; N]> {
    let mut words = [0_u32; N];
    let bytes = bytemuck::cast_slice_mut(&mut words);
    (packet.size() >= bytes.len()).then(|| packet.copy_to_slice(0, bytes).ok())??;
    Some(words.map(u32::from_be))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Stamp {
        Some(Duration::from_secs(seconds))
    }

    fn packet(sequence: u16, seconds: u64, ends_picture: bool) -> Packet {
        Packet {
            sequence,
            stamp: at(seconds),
            ends_picture,
        }
    }

    #[test]
    fn a_keyframe_that_lost_its_tail_does_not_open_the_gate() {
        let mut gate = Gate::default();
        gate.note_packet(packet(u16::MAX, 1, false));
        assert_eq!(gate.note_packet(packet(2, 2, true)), 2);
        assert!(!gate.admits(at(1), true));
        assert!(!gate.admits(at(2), false));
        assert!(!gate.admits(at(3), false));
        assert!(gate.admits(at(4), true));
    }

    #[test]
    fn leading_pictures_are_dropped_only_after_the_keyframe_that_was_joined() {
        let mut gate = Gate::default();
        let pictures = [(3, true), (2, false), (5, false), (7, true), (6, false)];
        let admitted = pictures.map(|(seconds, key)| gate.admits(at(seconds), key));
        assert_eq!(admitted, [true, false, true, true, true]);
    }
}

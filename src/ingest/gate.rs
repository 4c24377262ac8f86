//! Keeps pictures away from the decoder: those that depend on a missing packet, and a backlog.
//!
//! A decoder smears such pictures and does not flag them. GStreamer's own `wait-for-keyframe`
//! covers only H.264 before 1.26, so losses are found here, from RTP sequence numbers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gstreamer::{self as gst, prelude::*};

use super::inbox::Inbox;
use super::{Mode, Phase, backlog};
use crate::sync::lock;

/// A decoder that is further behind than this skips to a keyframe that has just arrived.
const MOST_BEHIND: Duration = Duration::from_secs(2);
const JUST_ARRIVED: Duration = Duration::from_millis(500);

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
    /// The decoder could not keep up.
    Behind,
    /// Pictures shown before this keyframe may refer to what came before it.
    AfterKeyframe(Stamp),
    Open,
}

#[derive(Default)]
struct Gate {
    previous: Option<Packet>,
    position: Position,
    /// How long the latest packet waited for the decoder.
    waited: Duration,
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
        if self.waited > MOST_BEHIND {
            self.position = Position::Behind;
        }
        self.position = match self.position {
            Position::Behind if !is_keyframe || self.waited > JUST_ARRIVED => return false,
            Position::Behind => Position::AfterKeyframe(stamp),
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
pub(super) fn install(packets: &gst::Pad, pictures: &gst::Pad, inbox: Arc<Inbox>, mode: Mode) {
    let gate = Arc::new(Mutex::new(Gate::default()));
    let shared = (gate.clone(), inbox.clone());
    packets.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        if let Some(buffer) = probe.buffer_mut() {
            if mode == Mode::Live {
                lock(&shared.0).waited = backlog::waited(buffer);
            }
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
    if state.phase == Phase::Connecting {
        state.phase = Phase::WaitingForParameterSets;
    }
}

fn on_picture(buffer: &gst::BufferRef, gate: &Mutex<Gate>, inbox: &Inbox) -> bool {
    let is_keyframe = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
    let mut gate = lock(gate);
    let admitted = gate.admits(buffer.pts().map(Duration::from), is_keyframe);
    let is_behind = gate.position == Position::Behind;
    drop(gate);
    if !admitted {
        let mut state = inbox.state();
        state.phase = Phase::WaitingForKeyframe;
        let lost = u64::from(state.run.last_picture.is_some());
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
    fn a_backlog_is_skipped_up_to_a_fresh_keyframe() {
        let mut gate = Gate::default();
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
        let mut gate = Gate::default();
        let pictures = [(3, true), (2, false), (5, false), (7, true), (6, false)];
        let admitted = pictures.map(|(seconds, key)| gate.admits(at(seconds), key));
        assert_eq!(admitted, [true, false, true, true, true]);
    }
}

//! Chooses the sender whose packets are the video.
//!
//! A session may begin with packets that are left over from an earlier one, an encoder may restart
//! under a new SSRC, and the SSRC or the payload type that a camera announces may be wrong.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::packet::Packet;

/// Another sender takes over after this many frames, if the current one has been silent meanwhile
/// and for `SILENCE`.
const FRAMES_TO_TAKE_OVER: usize = 4;
const SILENCE: Duration = Duration::from_millis(500);
const ANNOUNCED_SENDERS_SILENCE: Duration = Duration::from_secs(2);
const MAX_HELD_PACKETS: usize = 1024;

pub(super) enum Verdict {
    Video,
    /// A new sender starts with these packets.
    NewSender(VecDeque<Packet<'static>>),
    /// It may turn out to be video.
    Held,
    /// It has another payload type.
    Foreign,
}

pub(super) struct SenderSelector {
    announced_type: u8,
    announced_ssrc: Option<u32>,
    /// The SSRC and the payload type of the video.
    current: Option<(u32, u8)>,
    /// When the current sender's latest packet arrived, or else the first of any.
    heard: Option<Instant>,
    /// The packets of one other sender since then.
    held: VecDeque<Packet<'static>>,
}

impl SenderSelector {
    pub fn new(announced_type: u8, announced_ssrc: Option<u32>) -> Self {
        Self {
            announced_type,
            announced_ssrc,
            current: None,
            heard: None,
            held: VecDeque::new(),
        }
    }

    pub fn ssrc(&self) -> Option<u32> {
        self.current.map(|(ssrc, _)| ssrc)
    }

    pub fn judge(&mut self, packet: &Packet, now: Instant) -> Verdict {
        let sender = (packet.ssrc, packet.payload_type);
        if self.current == Some(sender) {
            self.heard = Some(now);
            self.held.clear();
            return Verdict::Video;
        }
        let has_right_type = packet.payload_type == self.announced_type;
        let is_type_settled = self
            .current
            .is_some_and(|(_, kind)| kind == self.announced_type);
        let is_other = |held: &Packet| (held.ssrc, held.payload_type) != sender;
        let holds_right_type = self
            .held
            .back()
            .is_some_and(|held| held.payload_type == self.announced_type);
        if !has_right_type && (is_type_settled || holds_right_type) {
            return Verdict::Foreign;
        }
        if self.held.back().is_some_and(is_other) {
            self.held.clear();
        }
        if self.held.len() == MAX_HELD_PACKETS {
            self.held.pop_front();
        }
        self.held.push_back(packet.clone().into_owned());
        let is_expected = has_right_type
            && self
                .announced_ssrc
                .map_or(!is_type_settled, |ssrc| ssrc == packet.ssrc);
        if !is_expected && !self.may_take_over(now) {
            return Verdict::Held;
        }
        self.current = Some(sender);
        self.heard = Some(now);
        Verdict::NewSender(std::mem::take(&mut self.held))
    }

    fn may_take_over(&mut self, now: Instant) -> bool {
        let silence = match self.ssrc() {
            Some(ssrc) if Some(ssrc) == self.announced_ssrc => ANNOUNCED_SENDERS_SILENCE,
            _ => SILENCE,
        };
        let pairs = self.held.iter().zip(self.held.iter().skip(1));
        now - *self.heard.get_or_insert(now) >= silence
            && pairs.filter(|(one, next)| one.ticks != next.ticks).count() >= FRAMES_TO_TAKE_OVER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The SSRCs of the packets that count as video. Each packet is a frame, 100 ms after the last.
    fn selected(announced: Option<u32>, payload_type: u8, ssrcs: &str) -> String {
        let (mut selector, start) = (SenderSelector::new(96, announced), Instant::now());
        let mut video = String::new();
        for (ticks, ssrc) in (0..).zip(ssrcs.chars()) {
            let packet = Packet {
                ssrc: ssrc.into(),
                ticks,
                payload_type,
                ..Packet::default()
            };
            match selector.judge(&packet, start + Duration::from_millis(100) * ticks) {
                Verdict::Video => video.push(ssrc),
                Verdict::NewSender(packets) => video.extend(packets.iter().map(|_| ssrc)),
                Verdict::Held | Verdict::Foreign => {}
            }
        }
        video
    }

    #[test]
    fn the_announced_sender_wins_over_leftovers_before_and_between_its_packets() {
        assert_eq!(selected(Some('a'.into()), 96, "xxxaaxxxxxxa"), "aaa");
    }

    #[test]
    fn a_sender_that_goes_on_takes_over_without_losing_a_packet() {
        assert_eq!(selected(None, 96, "xxaaaaaaxa"), "xxaaaaaaa");
        assert_eq!(selected(Some('z'.into()), 96, "aaaaaaa"), "aaaaaaa");
        assert_eq!(selected(None, 97, "aaaaaaa"), "aaaaaaa");
    }
}

//! One RTP session's packets, from their bytes to the depacketizer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gstreamer as gst;

use super::depacketizer::{Codec, Depacketizer};
use super::packet::{Packet, word};
use super::reorder::Reorderer;
use super::sender::{SenderSelector, Verdict};
use super::srtp::{Decryptor, SrtpKey};
use crate::media::MediaError;
use crate::source::disconnect::DisconnectReason;
use crate::source::output::SourceOutput;
use crate::source::writer::FrameWriter;

/// So many payloads of another codec, with none of the current one between them, change the codec.
const PACKETS_TO_CHANGE_CODEC: u32 = 8;
/// If the SDP names another codec, so many payloads of no known one confirm that.
const MISFITS_TO_GIVE_UP: u32 = 6;
/// After so many packets, a key that has fitted none of them is given up.
const PACKETS_TO_GIVE_UP: u32 = 32;

/// What the SDP says of the video.
#[derive(Clone)]
pub struct Track {
    pub payload_type: u8,
    /// The encoding name, which may be wrong.
    pub encoding: String,
    pub caps: gst::Caps,
    pub parameter_sets: Vec<Vec<u8>>,
    pub key: Option<SrtpKey>,
    /// The SDP has a key, which may be for a suite that is not supported.
    pub offers_srtp: bool,
    /// The profile is SAVP, so packets that are not encrypted are never taken.
    pub requires_srtp: bool,
}

pub struct RtpReceiver {
    output: Arc<SourceOutput>,
    may_be_encrypted: bool,
    decryptor: Option<Decryptor>,
    plain: Vec<u8>,
    /// How many packets have failed authentication, and whether any of them looked encrypted.
    failures: u32,
    seems_encrypted: bool,
    selector: SenderSelector,
    max_wait: Duration,
    reorderer: Reorderer,
    video: Video,
}

impl RtpReceiver {
    /// `ssrc` is the one in the answer to SETUP. A packet waits up to `max_wait` for an earlier one.
    pub fn new(
        track: Track,
        ssrc: Option<u32>,
        max_wait: Duration,
        output: Arc<SourceOutput>,
    ) -> Self {
        Self {
            may_be_encrypted: track.offers_srtp || track.key.is_some(),
            decryptor: track.key.clone().map(Decryptor::new),
            plain: Vec::new(),
            failures: 0,
            seems_encrypted: track.requires_srtp,
            selector: SenderSelector::new(track.payload_type, ssrc),
            max_wait,
            reorderer: Reorderer::new(max_wait),
            video: Video {
                codec: Codec::named(&track.encoding),
                is_codec_confirmed: false,
                rival: None,
                misfits: 0,
                track,
                depacketizer: None,
                writer: FrameWriter::new(output.clone()),
                output: output.clone(),
            },
            output,
        }
    }

    pub fn receive_rtp(&mut self, bytes: &[u8], now: Instant) {
        if !self.may_be_encrypted {
            return self.receive_plain(bytes, now);
        }
        let Some(decryptor) = &mut self.decryptor else {
            return self.note_failure(bytes);
        };
        let mut plain = std::mem::take(&mut self.plain);
        match decryptor.rtp(bytes, &mut plain) {
            Some(bytes) => self.receive_plain(bytes, now),
            None if decryptor.has_decrypted() => {}
            None => self.note_failure(bytes),
        }
        self.plain = plain;
    }

    /// Under the AVP profile, a camera may offer a key and then not use it.
    fn note_failure(&mut self, bytes: &[u8]) {
        // The first bit of every payload format is zero.
        let is_plain = |packet: Packet| packet.payload.first().is_none_or(|&first| first < 0x80);
        self.seems_encrypted |= !Packet::parse(bytes).is_some_and(is_plain);
        self.failures += 1;
        if !self.seems_encrypted && self.failures >= PACKETS_TO_GIVE_UP {
            self.may_be_encrypted = false;
            self.decryptor = None;
        } else if self.failures >= 2 * PACKETS_TO_GIVE_UP {
            self.output.end(DisconnectReason::Unsupported(
                "the camera's SRTP packets cannot be decrypted with the key in its SDP; choose AES-CM \
                 with HMAC-SHA1 in the camera, or turn SRTP off"
                    .into(),
            ));
        }
    }

    fn receive_plain(&mut self, bytes: &[u8], now: Instant) {
        let Some(packet) = Packet::parse(bytes) else {
            return;
        };
        let previous = self.selector.ssrc();
        let verdict = self.selector.judge(&packet, now);
        if !matches!(verdict, Verdict::Foreign) {
            self.output.note_packet(now);
        }
        match verdict {
            Verdict::Foreign => self.reorderer.note_foreign(packet.sequence),
            Verdict::Held => {}
            Verdict::Video => {
                self.video.writer.clock.note_packet(packet.ticks, now);
                self.reorder(packet, now);
            }
            Verdict::NewSender(packets) => {
                self.reorderer = Reorderer::new(self.max_wait);
                self.video.depacketizer = None;
                self.video.is_codec_confirmed = false;
                if previous.is_some() {
                    self.video.writer.clock.forget_reports();
                }
                for packet in packets {
                    self.reorder(packet, now);
                }
            }
        }
    }

    fn reorder(&mut self, packet: Packet, now: Instant) {
        self.reorderer.push(packet, now, |packet, gap| {
            if let Some(lost) = gap {
                self.output.count_lost_packets(lost.into());
            }
            if let Err(error) = self.video.push(packet, gap.is_some()) {
                self.output.end(error.into());
            }
        });
    }

    /// Reads the sender reports and the BYE in a compound packet (RFC 3550, section 6).
    pub fn receive_rtcp(&mut self, bytes: &[u8], now: Instant) {
        const SENDER_REPORT: u8 = 200;
        const BYE: u8 = 203;
        let mut rest = match &self.decryptor {
            Some(decryptor) => decryptor.rtcp(bytes, &mut self.plain).unwrap_or_default(),
            None => bytes,
        };
        while let Some((head, ssrc)) = word(rest, 0).zip(word(rest, 4)) {
            let is_video = self.selector.ssrc().map(|video| video == ssrc);
            match (rest[1], is_video, word(rest, 16)) {
                (SENDER_REPORT, None | Some(true), Some(_)) => {
                    let words = std::array::from_fn(|at| word(rest, 4 * at).unwrap_or_default());
                    self.video.writer.clock.note_report(words, now);
                }
                (BYE, Some(true), _) => self.output.end(DisconnectReason::Closed),
                _ => {}
            }
            rest = rest
                .get(4 + 4 * usize::from(head as u16)..)
                .unwrap_or_default();
        }
    }
}

/// The packets of the video in order. Their payloads decide the codec, and the SDP only suggests it.
struct Video {
    track: Track,
    codec: Option<Codec>,
    is_codec_confirmed: bool,
    /// Another codec that the latest payloads have had, and how many of them.
    rival: Option<(Codec, u32)>,
    misfits: u32,
    depacketizer: Option<Depacketizer>,
    writer: FrameWriter,
    output: Arc<SourceOutput>,
}

impl Video {
    fn push(&mut self, packet: &Packet, follows_gap: bool) -> Result<(), MediaError> {
        let seen = Codec::of_payload(&packet.payload);
        self.detect_codec(seen);
        let Some(codec) = self.codec else {
            self.misfits += u32::from(seen.is_none());
            if self.misfits >= MISFITS_TO_GIVE_UP {
                self.output
                    .end(DisconnectReason::no_usable_video(&self.track.encoding));
            }
            return Ok(());
        };
        let depacketizer = match &mut self.depacketizer {
            Some(depacketizer) => depacketizer,
            none => none.insert(Depacketizer::new(
                codec,
                &self.track.caps,
                &self.track.parameter_sets,
            )?),
        };
        depacketizer.push(packet, follows_gap, &mut self.writer)
    }

    fn detect_codec(&mut self, seen: Option<Codec>) {
        let Some(seen) = seen else {
            if self.codec.is_none() {
                self.rival = None;
            }
            return;
        };
        let run = match self.rival.take() {
            Some((rival, run)) if rival == seen => run + 1,
            _ => 1,
        };
        // Where the SDP names some other codec, a payload may look like one of these by chance.
        let is_first_sign = self.codec.is_some() && !self.is_codec_confirmed;
        if self.codec != Some(seen) {
            if !is_first_sign && run < PACKETS_TO_CHANGE_CODEC {
                self.rival = Some((seen, run));
                return;
            }
            self.codec = Some(seen);
            self.depacketizer = None;
        }
        self.is_codec_confirmed = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_packets_cause_no_panic() {
        crate::media::init().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for (encoding, is_encrypted) in [
            ("H264", false),
            ("H265", false),
            ("JPEG", false),
            ("H264", true),
        ] {
            let track = Track {
                payload_type: 96,
                encoding: encoding.into(),
                caps: gst::Caps::new_empty(),
                parameter_sets: Vec::new(),
                key: SrtpKey::new(&[1; 30], 10, 4).filter(|_| is_encrypted),
                offers_srtp: is_encrypted,
                requires_srtp: is_encrypted,
            };
            let output = Arc::<SourceOutput>::default();
            let mut receiver = RtpReceiver::new(track, None, Duration::ZERO, output.clone());
            for sequence in 0..3000_u16 {
                let [high, low] = sequence.to_be_bytes();
                let first = if random.u8(..8) == 0 {
                    random.u8(..)
                } else {
                    0x80
                };
                let mut bytes = vec![first, 96 | (random.u8(..) & 0x80), high, low];
                bytes.extend([0; 8]);
                bytes.extend((0..random.usize(..24)).map(|_| random.u8(..) >> random.u8(..8)));
                receiver.receive_rtp(&bytes, Instant::now());
                receiver.receive_rtcp(&bytes[random.usize(..=12)..], Instant::now());
            }
            assert_eq!(output.last_packet().is_none(), is_encrypted);
        }
    }
}

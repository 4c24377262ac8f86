//! Decrypts SRTP and SRTCP with AES in counter mode and HMAC-SHA1 (RFC 3711).
//!
//! GStreamer's `srtpdec` is missing from many builds, conda-forge's among them. Replayed packets
//! are left to the reorderer.

use aes::{Aes128, Aes256};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use super::packet::{header_bytes, word};

const SALT_BYTES: usize = 14;
const RTCP_TAG_BYTES: usize = 10;
const RTCP_HEADER_BYTES: usize = 8;

#[derive(Clone)]
enum AesKey {
    Short([u8; 16]),
    Long([u8; 32]),
}

impl AesKey {
    /// XORs the key stream that starts at `counter` into `bytes`.
    fn apply(&self, counter: u128, bytes: &mut [u8]) {
        let counter = counter.to_be_bytes().into();
        match *self {
            Self::Short(key) => {
                Ctr128BE::<Aes128>::new(&key.into(), &counter).apply_keystream(bytes)
            }
            Self::Long(key) => {
                Ctr128BE::<Aes256>::new(&key.into(), &counter).apply_keystream(bytes)
            }
        }
    }
}

/// A master key, and the layout of the packets that it protects.
#[derive(Clone)]
pub struct SrtpKey {
    key: AesKey,
    salt: u128,
    tag_bytes: usize,
    mki_bytes: usize,
}

impl SrtpKey {
    /// `material` is a key of 128 or 256 bits and then its salt.
    pub fn new(material: &[u8], tag_bytes: usize, mki_bytes: usize) -> Option<Self> {
        let (key, salt) = material.split_last_chunk::<SALT_BYTES>()?;
        let short = key.try_into().map(AesKey::Short);
        Some(Self {
            key: short.or_else(|_| key.try_into().map(AesKey::Long)).ok()?,
            salt: salt_as_counter(salt),
            tag_bytes,
            mki_bytes,
        })
    }

    /// Section 4.3.1, with a key derivation rate of zero.
    fn derive<const N: usize>(&self, label: u8) -> [u8; N] {
        let mut bytes = [0; N];
        self.key
            .apply(self.salt ^ (u128::from(label) << 64), &mut bytes);
        bytes
    }

    fn session_keys(&self, first_label: u8) -> SessionKeys {
        // HMAC pads its key with zeros to the size of a block.
        let mut signing = [0; 64];
        signing[..20].copy_from_slice(&self.derive::<20>(first_label + 1));
        SessionKeys {
            key: match self.key {
                AesKey::Short(_) => AesKey::Short(self.derive(first_label)),
                AesKey::Long(_) => AesKey::Long(self.derive(first_label)),
            },
            mac: <Hmac<Sha1> as KeyInit>::new(&signing.into()),
            salt: salt_as_counter(&self.derive(first_label + 2)),
        }
    }
}

fn salt_as_counter(salt: &[u8; SALT_BYTES]) -> u128 {
    salt.iter()
        .fold(0, |sum, &byte| (sum << 8) | u128::from(byte))
        << 16
}

struct SessionKeys {
    key: AesKey,
    mac: Hmac<Sha1>,
    salt: u128,
}

impl SessionKeys {
    fn is_authentic(&self, bytes: &[u8], suffix: &[u8], tag: &[u8]) -> bool {
        let mac = self.mac.clone().chain_update(bytes).chain_update(suffix);
        mac.verify_truncated_left(tag).is_ok()
    }

    fn decrypt(&self, ssrc: u32, index: u64, bytes: &mut [u8]) {
        let counter = self.salt ^ (u128::from(ssrc) << 64) ^ (u128::from(index) << 16);
        self.key.apply(counter, bytes);
    }
}

pub(super) struct Decryptor {
    master: SrtpKey,
    rtp: SessionKeys,
    rtcp: SessionKeys,
    /// The SSRC of the latest authentic packet, and the highest index of that sender: its rollover
    /// counter and its sequence number.
    latest: Option<(u32, u64)>,
}

impl Decryptor {
    pub fn new(master: SrtpKey) -> Self {
        Self {
            rtp: master.session_keys(0),
            rtcp: master.session_keys(3),
            master,
            latest: None,
        }
    }

    pub fn has_decrypted(&self) -> bool {
        self.latest.is_some()
    }

    /// Decrypts an authentic packet into `plain`.
    pub fn rtp<'a>(&mut self, packet: &[u8], plain: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let (signed, tag) = self.split(packet, self.master.tag_bytes)?;
        let (header, ssrc, sequence) = (
            header_bytes(signed)?,
            word(signed, 8)?,
            word(signed, 0)? as u16,
        );
        let highest = self
            .latest
            .filter(|&(known, _)| known == ssrc)
            .map(|(_, index)| index);
        let index = highest.map_or(Some(sequence.into()), |highest| {
            highest.checked_add_signed(sequence.wrapping_sub(highest as u16).cast_signed().into())
        })?;
        let rollovers = (index >> 16) as u32;
        if !self.rtp.is_authentic(signed, &rollovers.to_be_bytes(), tag) {
            return None;
        }
        self.latest = Some((ssrc, index.max(highest.unwrap_or(0))));
        signed.clone_into(plain);
        self.rtp.decrypt(ssrc, index, &mut plain[header..]);
        Some(plain)
    }

    /// Decrypts an authentic packet into `plain`.
    pub fn rtcp<'a>(&self, packet: &[u8], plain: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        const IS_ENCRYPTED: u32 = 1 << 31;
        let (signed, tag) = self.split(packet, RTCP_TAG_BYTES)?;
        let (reports, index) = signed.split_last_chunk()?;
        let (ssrc, index) = (word(reports, 4)?, u32::from_be_bytes(*index));
        if !self.rtcp.is_authentic(signed, &[], tag) {
            return None;
        }
        reports.clone_into(plain);
        if index & IS_ENCRYPTED != 0 {
            let index = index & !IS_ENCRYPTED;
            self.rtcp
                .decrypt(ssrc, index.into(), &mut plain[RTCP_HEADER_BYTES..]);
        }
        Some(plain)
    }

    /// The part of a packet that its tag covers, and the tag.
    fn split<'a>(&self, packet: &'a [u8], tag_bytes: usize) -> Option<(&'a [u8], &'a [u8])> {
        let end = packet
            .len()
            .checked_sub(tag_bytes + self.master.mki_bytes)?;
        Some((&packet[..end], &packet[packet.len() - tag_bytes..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn session_keys_are_those_of_appendix_b3() {
        let key = 0xe1f9_7a0d_3e01_8be0_d64f_a32c_06de_4139_u128.to_be_bytes();
        let salt = 0x0ec6_75ad_498a_feeb_b696_0b3a_abe6_u128.to_be_bytes();
        let master = SrtpKey::new(&[&key[..], &salt[2..]].concat(), 10, 0).unwrap();
        let cipher_key = u128::from_be_bytes(master.derive(0));
        assert_eq!(cipher_key, 0xc61e_7a93_744f_39ee_1073_4afe_3ff7_a087);
        assert_eq!(
            master.session_keys(0).salt >> 16,
            0x30cb_bc08_863d_8c85_d49d_b34a_9ae1
        );
    }
}

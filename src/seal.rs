//! Authenticated encryption of what the nodes of a fleet send through NATS.
//!
//! A sealed message is a random salt, the ChaCha20-Poly1305 ciphertext, and its tag. Each message has
//! a key of its own, derived from the shared secret and the salt with HKDF-SHA256 (RFC 5869), so
//! there is no limit on the number of messages.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};

use crate::secret::Secret;

const SALT_BYTES: usize = 24;

/// The message opens only with the same `secret` and `purpose`.
pub fn seal(secret: &Secret, purpose: &str, plain: &[u8]) -> Vec<u8> {
    let mut salt = [0; SALT_BYTES];
    SystemRandom::new()
        .fill(&mut salt)
        .expect("the kernel gives random bytes");
    let mut sealed = [&salt, plain].concat();
    let tag = key(secret, &salt)
        .seal_in_place_separate_tag(nonce(), Aad::from(purpose), &mut sealed[SALT_BYTES..])
        .expect("a message is shorter than the cipher's limit of 256 GiB");
    sealed.extend(tag.as_ref());
    sealed
}

/// `None` if the secret or the purpose differs, or if the message was changed.
pub fn open(secret: &Secret, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
    let (salt, ciphertext) = sealed.split_at_checked(SALT_BYTES)?;
    let mut plain = ciphertext.to_vec();
    let opened = key(secret, salt).open_in_place(nonce(), Aad::from(purpose), &mut plain);
    let len = opened.ok()?.len();
    plain.truncate(len);
    Some(plain)
}

fn key(secret: &Secret, salt: &[u8]) -> LessSafeKey {
    let extracted = Salt::new(HKDF_SHA256, salt).extract(secret.expose().as_bytes());
    let info = [b"sightd seal 1".as_slice()];
    let expanded = extracted
        .expand(&info, &CHACHA20_POLY1305)
        .expect("a key is shorter than HKDF's limit");
    LessSafeKey::new(UnboundKey::from(expanded))
}

/// A constant nonce is safe because no key is used twice.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secret_and_purpose_open_an_unchanged_message() {
        let secret = Secret::new("the secret of one fleet");
        let sealed = seal(&secret, "config", b"plain text");
        assert_eq!(open(&secret, "config", &sealed).unwrap(), b"plain text");
        assert_ne!(sealed, seal(&secret, "config", b"plain text"));
        assert_eq!(open(&secret, "query", &sealed), None);
        let other = Secret::new("the secret of another fleet");
        assert_eq!(open(&other, "config", &sealed), None);
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert_eq!(open(&secret, "config", &changed), None);
            assert_eq!(open(&secret, "config", &sealed[..index]), None);
        }
    }
}

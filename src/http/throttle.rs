//! Limits how many wrong tokens one address may try, against brute force.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::secret::Secret;
use crate::spec::Right;
use crate::sync::lock;

const MAX_GUESSES: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);
const MAX_ADDRESSES: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum TokenCheck {
    Valid(Right),
    Invalid,
    /// The token was not checked, and none from this address will be for this long.
    Throttled(Duration),
}

/// The wrong tokens of one address in one window.
struct Guesses {
    since: Instant,
    /// Each counts once, so that a client that repeats an old token locks nobody out.
    digests: Vec<[u8; 32]>,
}

#[derive(Default)]
pub struct TokenThrottle(Mutex<HashMap<IpAddr, Guesses>>);

impl TokenThrottle {
    pub fn check(
        &self,
        address: IpAddr,
        presented: &str,
        tokens: &[(Right, Secret)],
        now: Instant,
    ) -> TokenCheck {
        // Digests are compared in constant time, so the timing reveals not even the token's length.
        let digest = |text: &str| <[u8; 32]>::from(Sha256::digest(text));
        let presented = digest(presented);
        let is_presented =
            |token: &Secret| bool::from(presented[..].ct_eq(&digest(token.expose())[..]));
        let found = tokens.iter().find(|(_, token)| is_presented(token));
        let mut table = lock(&self.0);
        if let Some(guesses) = table.get(&address) {
            let left = WINDOW.saturating_sub(now - guesses.since);
            if left.is_zero() {
                table.remove(&address);
            } else if guesses.digests.len() >= MAX_GUESSES {
                return TokenCheck::Throttled(left);
            }
        }
        if let Some((right, _)) = found {
            return TokenCheck::Valid(*right);
        }

        if table.len() >= MAX_ADDRESSES
            && !table.contains_key(&address)
            && let Some((&oldest, _)) = table.iter().min_by_key(|(_, guesses)| guesses.since)
        {
            table.remove(&oldest);
        }
        let guesses = table.entry(address).or_insert_with(|| Guesses {
            since: now,
            digests: Vec::new(),
        });
        if !guesses.digests.contains(&presented) {
            guesses.digests.push(presented);
        }
        if guesses.digests.len() == MAX_GUESSES {
            tracing::warn!(%address, "too many wrong tokens; refusing the address for up to a minute");
        }
        TokenCheck::Invalid
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn an_address_is_let_in_again_after_the_window() {
        let throttle = TokenThrottle::default();
        let start = Instant::now();
        let tokens = [(Right::Pictures, Secret::new("the right token"))];
        let check = |presented: &str, now| {
            throttle.check(Ipv4Addr::LOCALHOST.into(), presented, &tokens, now)
        };
        for guess in 0..MAX_GUESSES {
            assert_eq!(check(&guess.to_string(), start), TokenCheck::Invalid);
        }
        let half = WINDOW / 2;
        assert_eq!(
            check("the right token", start + half),
            TokenCheck::Throttled(half)
        );
        assert_eq!(
            check("the right token", start + WINDOW),
            TokenCheck::Valid(Right::Pictures)
        );
    }

    #[test]
    fn the_table_of_addresses_is_bounded() {
        let throttle = TokenThrottle::default();
        for index in 0..MAX_ADDRESSES as u32 + 10 {
            throttle.check(Ipv4Addr::from_bits(index).into(), "b", &[], Instant::now());
        }
        assert_eq!(lock(&throttle.0).len(), MAX_ADDRESSES);
    }
}

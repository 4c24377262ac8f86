//! Finds the largest number of streams that holds, in few trials.

use anyhow::Result;

/// The search ends when the answer is known to one part in this many.
const PRECISION: usize = 40;

pub trait Verdict {
    fn holds(&self) -> bool;

    /// The share of the work that got done.
    fn share(&self) -> f64;
}

/// Where a search begins when nothing is known.
const INITIAL_STREAMS: usize = 4;

/// The trial of the most streams that held, or that of one stream if none did. A `guess` is taken to
/// be close, and stepped away from; without one, the count triples until it fails.
pub fn max_sustained<V: Verdict>(
    guess: Option<usize>,
    most: usize,
    mut trial: impl FnMut(usize) -> Result<V>,
) -> Result<V> {
    let (mut held, mut best, mut failed) = (0, None, most + 1);
    let (mut streams, mut stride) = (guess.unwrap_or(INITIAL_STREAMS), 1);
    let is_blind = |failed| guess.is_none() && failed > most;
    loop {
        let verdict = trial(streams)?;
        let step = (streams / PRECISION).max(1);
        let next = if verdict.holds() {
            (held, best) = (streams, Some(verdict));
            if is_blind(failed) {
                3 * held
            } else {
                (held + stride * step).min(held.midpoint(failed))
            }
        } else if streams == 1 {
            return Ok(verdict);
        } else {
            failed = streams;
            // What an overloaded machine gets done is close to what it can hold. Where it is not,
            // the strides grow, so that the search does not creep.
            let estimate = (streams as f64 * verdict.share()) as usize;
            let next = estimate.min(streams.saturating_sub(stride * step));
            if next > held {
                next
            } else {
                held.midpoint(failed)
            }
        };
        if failed - held <= (held / PRECISION).max(1)
            && let Some(best) = best
        {
            return Ok(best);
        }
        stride *= if is_blind(failed) { 1 } else { 2 };
        streams = next.clamp(held + 1, failed - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Model {
        streams: usize,
        capacity: usize,
        /// Overload wastes this much of the machine, or hides behind it.
        bias: f64,
    }

    impl Verdict for Model {
        fn holds(&self) -> bool {
            self.streams <= self.capacity
        }

        fn share(&self) -> f64 {
            (self.bias * self.capacity as f64 / self.streams as f64).min(1.0)
        }
    }

    #[test]
    fn a_close_guess_takes_few_trials() {
        let mut tried = Vec::new();
        let found = max_sustained(Some(174), 1000, |streams| {
            tried.push(streams);
            Ok(Model {
                streams,
                capacity: 180,
                bias: 1.0,
            })
        });
        assert!(
            found.unwrap().streams >= 176 && tried.len() <= 4,
            "{tried:?}"
        );
    }

    #[test]
    fn it_ends_just_under_the_capacity_however_overload_misleads() {
        for capacity in [0, 1, 2, 7, 52, 178, 311, 1000, 5000] {
            for bias in [0.3, 1.0, 3.0] {
                let mut trials = 0;
                let found = max_sustained(None, 1000, |streams| {
                    trials += 1;
                    Ok(Model {
                        streams,
                        capacity,
                        bias,
                    })
                });
                let (found, truth) = (found.unwrap().streams, capacity.clamp(1, 1000));
                assert!(
                    found <= truth && truth - found <= truth / PRECISION,
                    "{found} for {truth}"
                );
                assert!(
                    trials <= if bias == 1.0 { 12 } else { 20 },
                    "{trials} trials for {truth}"
                );
            }
        }
    }
}

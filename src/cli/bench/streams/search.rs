//! Finds the largest number of streams that holds, in few trials.

use anyhow::Result;

/// The search ends when the answer is known to one part in this many.
const PRECISION: usize = 40;

pub trait Verdict {
    fn holds(&self) -> bool;

    /// The share of the work that got done.
    fn share(&self) -> f64;
}

/// The trial of the most streams that held, or that of one stream if none did.
pub fn most_held<V: Verdict>(
    first: usize,
    most: usize,
    mut trial: impl FnMut(usize) -> Result<V>,
) -> Result<V> {
    let (mut held, mut best, mut failed) = (0, None, most + 1);
    let (mut streams, mut stride) = (first, 1);
    loop {
        let verdict = trial(streams)?;
        let step = (streams / PRECISION).max(1);
        let guess = if verdict.holds() {
            (held, best) = (streams, Some(verdict));
            if failed > most {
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
            let guess = estimate.min(streams.saturating_sub(stride * step));
            if guess > held {
                guess
            } else {
                held.midpoint(failed)
            }
        };
        if failed - held <= (held / PRECISION).max(1)
            && let Some(best) = best
        {
            return Ok(best);
        }
        stride *= if failed > most { 1 } else { 2 };
        streams = guess.clamp(held + 1, failed - 1);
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
    fn it_ends_just_under_the_capacity_however_overload_misleads() {
        for capacity in [0, 1, 2, 7, 52, 178, 311, 1000, 5000] {
            for bias in [0.3, 1.0, 3.0] {
                let mut trials = 0;
                let found = most_held(4, 1000, |streams| {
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

//! Finds the largest number of streams that keep up, in few trials.

use anyhow::Result;

/// The search ends when the answer is known to within `1 / PRECISION`.
const PRECISION: usize = 40;

pub trait TrialResult {
    /// Whether the streams kept up.
    fn holds(&self) -> bool;

    /// The fraction of the work that was done.
    fn share(&self) -> f64;
}

/// The first trial of a search without a guess.
const INITIAL_STREAMS: usize = 4;

/// Returns the trial with the most streams that kept up, or the trial of one stream if none did.
/// The search steps away from `guess` in growing strides. Without a guess, it triples the count
/// until a trial fails.
pub fn max_sustained<V: TrialResult>(
    guess: Option<usize>,
    max: usize,
    mut trial: impl FnMut(usize) -> Result<V>,
) -> Result<V> {
    // The answer is at least `held`, and less than `failed`.
    let mut held = 0;
    let mut failed = max + 1;
    let mut best = None;
    let mut streams = guess.unwrap_or(INITIAL_STREAMS);
    let mut stride = 1;
    let is_tripling = |failed| guess.is_none() && failed > max;
    loop {
        let result = trial(streams)?;
        let step = (streams / PRECISION).max(1);
        let next = if result.holds() {
            held = streams;
            best = Some(result);
            if is_tripling(failed) {
                3 * held
            } else {
                (held + stride * step).min(held.midpoint(failed))
            }
        } else if streams == 1 {
            return Ok(result);
        } else {
            failed = streams;
            // An overloaded machine's throughput is usually close to its capacity. In case it is
            // not, the growing stride still bounds the number of trials.
            let estimate = (streams as f64 * result.share()) as usize;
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
        stride *= if is_tripling(failed) { 1 } else { 2 };
        streams = next.clamp(held + 1, failed - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct SimulatedTrial {
        streams: usize,
        capacity: usize,
        /// The machine's throughput under overload, as a multiple of its capacity.
        bias: f64,
    }

    impl TrialResult for SimulatedTrial {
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
            Ok(SimulatedTrial {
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
                    Ok(SimulatedTrial {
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

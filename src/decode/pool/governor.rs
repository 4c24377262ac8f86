//! Decides which quiet cameras idle under `idle = "auto"`. It uses no clock, and assumes no capacity:
//! it measures whether the decoders are short.
//!
//! The governor keeps a budget for the pixel rate of the quiet cameras that stay awake. There is no
//! budget until the decoders are short. It then shrinks while they are, and grows while they have
//! room, until it covers every camera again.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::leases::Usage;

pub const TICK: Duration = Duration::from_millis(500);

/// The decoders are short above the first utilisation, and have room below the second. Catch-ups
/// need what lies between.
const HIGH_UTILISATION: f64 = 0.92;
const LOW_UTILISATION: f64 = 0.72;
/// Busy decoders slow the creation of more to a third of its rate. So above this utilisation, cameras
/// wait for decoders of their own, and do not take turns, until the pool has grown to fit them.
const MAX_GROWING_UTILISATION: f64 = 0.6;
/// The weight of the latest reading in the moving average of the utilisation.
const SMOOTHING: f64 = 0.35;
/// They are also short if more than this share of the frames is late, for this many ticks in a row.
const MAX_LATE_SHARE: f64 = 0.05;
const LATE_TICKS: u32 = 3;
/// Or if more cameras wait than get a new decoder in about two seconds.
pub const MAX_WAITING: usize = 40;

/// How much of the awake cameras' load each tick of shortage takes off, with and without a backlog.
const FAST_CUT: f64 = 0.15;
const SLOW_CUT: f64 = 0.04;
/// The ticks without shortage before the budget grows, with and without a known utilisation.
const CALM_TICKS: u32 = 6;
const BLIND_CALM_TICKS: u32 = 20;
/// A camera wakes at its next keyframe, so a step takes about this many ticks to show.
const TICKS_PER_STEP: u32 = 5;
const MAX_WAKES_PER_STEP: usize = 16;
/// Without a known utilisation, a step adds this share of the awake cameras' load.
const BLIND_STEP: f64 = 0.05;
/// Busy decoders take a camera back from software after this many ticks without a backlog, since
/// their utilisation cannot tell whether one more would fit.
const PROMPT_TICKS: u32 = 20;
/// Each time that a camera which came back does not fit, that wait doubles, up to this many times.
const MAX_FAILED_RETURNS: u32 = 5;
/// A camera that came back fits if none has had to leave for this many ticks.
const FITTING_TICKS: u32 = 120;
/// Saturated decoders take one camera back in this many ticks, the time that an overload needs to show.
const TICKS_PER_RETURN: u32 = 10;
/// What is left of a deficit after a tick.
const DEFICIT_DECAY: f64 = 0.95;
/// While cameras idle, this share of the decoders is kept for their keyframes and their wakes.
const RESERVE_SHARE: f64 = 0.15;

/// What was measured during one tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub usage: Usage,
    /// From 0 to 1.
    pub utilisation: Option<f64>,
    /// The share of the frames that reached their decoder late, apart from catch-ups.
    pub late_share: f64,
    /// A camera had to give up its decoder, because none could be added.
    pub was_exhausted: bool,
    /// More than [`MAX_WAITING`] cameras waited at some moment.
    pub was_crowded: bool,
}

/// A camera, as of its latest keyframe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// Pixels per second while it is awake.
    pub load: f64,
    pub priority: u32,
    pub is_idle: bool,
    pub has_informative_sizes: bool,
    /// `None` unless it is quiet and has `idle = "auto"`.
    pub quiet_since: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Governor {
    /// Pixels per second.
    budget: Option<f64>,
    utilisation: Option<f64>,
    is_busy_growing: bool,
    late_ticks: u32,
    calm_ticks: u32,
    /// The ticks since frames were last late, or cameras last lacked decoders.
    prompt_ticks: u32,
    /// By how many cameras the load exceeds the decoders, less those that were told to leave.
    deficit: f64,
    /// The ticks since a camera came back from software, until it is known whether it fits.
    ticks_since_return: Option<u32>,
    failed_returns: u32,
}

impl Governor {
    /// Whether cameras idle as soon as they are quiet.
    pub fn is_short(&self) -> bool {
        self.budget.is_some()
    }

    /// Whether cameras wait for new decoders, and those that exist have no time for backlogs.
    pub fn is_busy_growing(&self) -> bool {
        self.is_busy_growing
    }

    /// How many cameras may come back from software in the next tick.
    pub fn returns(&self) -> usize {
        if self.has_room() {
            2
        } else {
            let is_saturated = self.utilisation.is_none_or(|u| u > HIGH_UTILISATION);
            let has_recent_return = self
                .ticks_since_return
                .is_some_and(|ticks| ticks < TICKS_PER_RETURN);
            // A camera asks only at its keyframes, so the offer stands in every tick.
            let is_prompt = self.prompt_ticks >= PROMPT_TICKS << self.failed_returns;
            usize::from(is_prompt && !(is_saturated && has_recent_return))
        }
    }

    /// A camera has come back from software.
    pub fn note_return(&mut self) {
        self.ticks_since_return = Some(0);
    }

    /// A camera has left for software, because its frames were late.
    pub fn note_departure(&mut self) {
        self.prompt_ticks = 0;
        if self.ticks_since_return.take().is_some() {
            self.failed_returns = MAX_FAILED_RETURNS.min(self.failed_returns + 1);
        }
    }

    /// A camera reports the share of its frames that the decoders have no time for. Returns whether it
    /// should move to software, so that about as many move as do not fit.
    pub fn add_deficit(&mut self, share: f64) -> bool {
        self.deficit += share;
        let must_leave = self.deficit >= 0.5;
        self.deficit -= f64::from(must_leave);
        must_leave
    }

    fn has_room(&self) -> bool {
        match self.utilisation {
            Some(utilisation) => self.calm_ticks >= CALM_TICKS && utilisation < LOW_UTILISATION,
            None => self.calm_ticks >= BLIND_CALM_TICKS,
        }
    }

    /// Call this every [`TICK`]. Returns whether each of `cameras` may idle.
    pub fn step(&mut self, sample: Sample, cameras: &[Demand]) -> Vec<bool> {
        let awake = cameras.iter().filter(|camera| !camera.is_idle);
        let awake_load: f64 = awake.map(|camera| camera.load).sum();
        // The cameras with the best claim to stay awake come first.
        let mut quiet: Vec<_> = (0..cameras.len())
            .filter(|&index| cameras[index].quiet_since.is_some())
            .collect();
        // Among equals, one that is awake stays so: trading places would only cost a wake.
        quiet.sort_by_key(|&index| {
            let camera = &cameras[index];
            let claim = Reverse((camera.priority, !camera.is_idle, camera.quiet_since));
            (camera.has_informative_sizes, claim)
        });
        let loads: Vec<_> = quiet.iter().map(|&index| cameras[index].load).collect();

        let mut kept = covered(&loads, self.budget.unwrap_or(f64::INFINITY));
        let mut is_short = self.is_short();
        if let Some(cut) = self.shortage(sample) {
            self.calm_ticks = 0;
            kept = if cut < 1.0 {
                covered(&loads, loads[..kept].iter().sum::<f64>() - cut * awake_load)
            } else {
                0
            };
            is_short = true;
        } else {
            self.calm_ticks += 1;
            if self.has_room() && self.calm_ticks.is_multiple_of(TICKS_PER_STEP) {
                is_short = kept < loads.len();
                kept += self.wakes(&loads[kept..], awake_load, sample.usage);
            }
        }
        self.budget = is_short.then(|| loads[..kept].iter().sum());
        self.deficit *= DEFICIT_DECAY;
        self.ticks_since_return = self.ticks_since_return.map(|ticks| ticks + 1);
        if self.ticks_since_return == Some(FITTING_TICKS) {
            (self.ticks_since_return, self.failed_returns) = (None, 0);
        }

        let mut may_idle = vec![is_short; cameras.len()];
        for &index in &quiet[..kept] {
            may_idle[index] = false;
        }
        may_idle
    }

    /// The share of the awake load to take off, if the decoders are short.
    fn shortage(&mut self, sample: Sample) -> Option<f64> {
        self.utilisation = sample.utilisation.map(|latest| {
            let before = self.utilisation.unwrap_or(0.0);
            before + SMOOTHING * (latest - before)
        });
        self.late_ticks = if sample.late_share > MAX_LATE_SHARE {
            self.late_ticks.saturating_add(1)
        } else {
            0
        };
        let Usage { waiting, spare, .. } = sample.usage;
        let is_busy = sample
            .utilisation
            .is_some_and(|u| u > MAX_GROWING_UTILISATION);
        self.is_busy_growing = sample.usage.is_growing() && (is_busy || self.is_busy_growing);
        let is_exhausted = sample.was_exhausted || (waiting > 0 && spare == 0);
        self.prompt_ticks = if is_exhausted || waiting > 0 || self.late_ticks > 0 {
            0
        } else {
            self.prompt_ticks.wrapping_add(1)
        };
        if sample.was_crowded || waiting > MAX_WAITING {
            Some(1.0)
        } else if is_exhausted || self.late_ticks >= LATE_TICKS {
            Some(FAST_CUT)
        } else if self.utilisation.is_some_and(|u| u > HIGH_UTILISATION) {
            Some(SLOW_CUT)
        } else {
            None
        }
    }

    /// How many of the cameras with these loads, from the first, there is room to wake.
    fn wakes(&self, loads: &[f64], awake_load: f64, usage: Usage) -> usize {
        let by_load = match self.utilisation {
            // This overrates a camera's cost, since idle keyframes are in the utilisation too.
            Some(utilisation) if awake_load > 0.0 => {
                let target = f64::midpoint(LOW_UTILISATION, HIGH_UTILISATION);
                covered(loads, awake_load * (target / utilisation - 1.0))
            }
            _ => covered(loads, awake_load * BLIND_STEP).max(1),
        };
        let reserve = ((usage.lent as f64 * RESERVE_SHARE).ceil() as usize).max(1);
        let by_count = if loads.len() <= usage.spare {
            loads.len()
        } else {
            usage.spare.saturating_sub(reserve)
        };
        by_load.min(by_count).min(MAX_WAKES_PER_STEP)
    }
}

/// How many of `loads`, from the first, fit in `budget`.
fn covered(loads: &[f64], budget: f64) -> usize {
    // Loads are measured, so they vary a little from one keyframe to the next.
    let mut left = budget;
    let fits = |load: &&f64| {
        left -= **load;
        left >= -0.1 * **load
    };
    loads.iter().take_while(fits).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quiet(priority: u32, has_informative_sizes: bool, since: Instant) -> Demand {
        Demand {
            load: 100.0,
            priority,
            is_idle: false,
            has_informative_sizes,
            quiet_since: Some(since),
        }
    }

    fn at_utilisation(utilisation: f64) -> Sample {
        Sample {
            utilisation: Some(utilisation),
            usage: Usage {
                spare: 100,
                ..Usage::default()
            },
            ..Sample::default()
        }
    }

    /// Runs ticks, and returns the cameras in the order in which they changed their state.
    fn changes(governor: &mut Governor, cameras: &mut [Demand], sample: Sample) -> Vec<usize> {
        let mut order = Vec::new();
        for _ in 0..100 {
            for (index, may_idle) in governor.step(sample, cameras).into_iter().enumerate() {
                if std::mem::replace(&mut cameras[index].is_idle, may_idle) != may_idle {
                    order.push(index);
                }
            }
        }
        order
    }

    #[test]
    fn the_quietest_idle_first_those_with_uninformative_sizes_last_and_all_return() {
        let now = Instant::now();
        let mut cameras = [
            quiet(1, false, now),
            quiet(1, true, now + TICK),
            quiet(5, true, now),
            quiet(1, true, now),
        ];
        let mut governor = Governor::default();
        assert!(changes(&mut governor, &mut cameras, at_utilisation(0.9)).is_empty());
        let late = Sample {
            late_share: 0.5,
            ..at_utilisation(0.9)
        };
        assert_eq!(changes(&mut governor, &mut cameras, late), [3, 1, 2, 0]);
        assert!(changes(&mut governor, &mut cameras, at_utilisation(0.8)).is_empty());
        let woken = changes(&mut governor, &mut cameras, at_utilisation(0.3));
        assert_eq!((woken[0], woken.len(), governor.is_short()), (0, 4, false));
    }

    #[test]
    fn busy_decoders_take_cameras_back_from_software_unless_frames_are_late() {
        let returns = |late_share| {
            let mut governor = Governor::default();
            let sample = Sample {
                late_share,
                ..at_utilisation(0.97)
            };
            let mut tick = || {
                governor.step(sample, &[]);
                governor.returns()
            };
            (0..PROMPT_TICKS + 3).map(|_| tick()).sum::<usize>()
        };
        assert_eq!([returns(0.0), returns(0.5)], [4, 0]);
    }

    #[test]
    fn as_many_cameras_leave_as_do_not_fit_however_the_lag_is_spread() {
        let leavers = |cameras: usize, share: f64| {
            let mut governor = Governor::default();
            (0..cameras).filter(|_| governor.add_deficit(share)).count()
        };
        assert_eq!([leavers(180, 0.028), leavers(6, 0.8)], [5, 5]);
        assert_eq!(leavers(180, 0.001), 0);
    }

    fn ticks_until_a_return(governor: &mut Governor, utilisation: f64) -> u32 {
        let is_offered = |_: &u32| {
            governor.step(at_utilisation(utilisation), &[]);
            governor.returns() > 0
        };
        (1..1000).find(is_offered).unwrap()
    }

    #[test]
    fn a_return_that_does_not_fit_doubles_the_wait_and_one_that_does_resets_it() {
        let mut governor = Governor::default();
        let waits = [3, 3, FITTING_TICKS, 3].map(|stay| {
            governor.note_departure();
            let wait = ticks_until_a_return(&mut governor, 0.97);
            governor.note_return();
            for _ in 0..stay {
                governor.step(at_utilisation(0.97), &[]);
            }
            wait
        });
        assert_eq!(waits, [1, 2, 4, 1].map(|times| times * PROMPT_TICKS));
    }

    #[test]
    fn only_saturated_decoders_pause_between_returns() {
        let pauses = [0.8, 0.97].map(|utilisation| {
            let mut governor = Governor::default();
            ticks_until_a_return(&mut governor, utilisation);
            governor.note_return();
            ticks_until_a_return(&mut governor, utilisation)
        });
        assert_eq!(pauses, [1, TICKS_PER_RETURN]);
    }

    #[test]
    fn a_busy_pool_grows_without_sharing_until_no_camera_waits() {
        let mut governor = Governor::default();
        let is_busy_growing =
            [(0.3, 9), (0.9, 9), (0.3, 9), (0.9, 0)].map(|(utilisation, waiting)| {
                let mut sample = at_utilisation(utilisation);
                sample.usage.waiting = waiting;
                governor.step(sample, &[]);
                governor.is_busy_growing()
            });
        assert_eq!(is_busy_growing, [false, true, true, false]);
    }

    #[test]
    fn one_late_moment_idles_no_camera() {
        let (mut governor, cameras) = (Governor::default(), [quiet(1, true, Instant::now())]);
        for late_share in [1.0, 1.0, 0.0, 1.0, 1.0] {
            let sample = Sample {
                late_share,
                ..Sample::default()
            };
            assert_eq!(governor.step(sample, &cameras), [false]);
        }
    }

    #[test]
    fn the_last_spare_decoder_is_kept_for_keyframes() {
        let mut cameras = [quiet(1, true, Instant::now()); 3];
        let mut governor = Governor::default();
        let exhausted = Sample {
            was_exhausted: true,
            ..Sample::default()
        };
        assert_eq!(changes(&mut governor, &mut cameras, exhausted).len(), 3);
        let mut sample = at_utilisation(0.1);
        sample.usage.spare = 1;
        assert!(changes(&mut governor, &mut cameras, sample).is_empty());
        assert_eq!(changes(&mut governor, &mut cameras[..1], sample), [0]);
    }
}

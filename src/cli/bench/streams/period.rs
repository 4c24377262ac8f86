//! The measured part of a trial: the metrics at its start, at its thirds and at its end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus::Registry;
use tokio::time::sleep;

use super::reading::MetricsSample;

pub const UP: &str = "sightd_stream_up";

/// How long the streams get to connect and reach a keyframe. Measuring then starts regardless.
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Timing {
    /// The wait before measuring, in which decoders are created and the backlog from starting up drains.
    pub settle: Duration,
    pub length: Duration,
}

pub struct MeasuredPeriod {
    /// `None` if some streams were still down at the timeout.
    pub all_up_after: Option<Duration>,
    pub samples: [MetricsSample; 4],
    pub began: Timestamp,
    pub length: Duration,
    pub cpu_time: Duration,
}

fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl MeasuredPeriod {
    /// `opened` is when the streams were asked for.
    pub async fn measure(
        registry: &Registry,
        streams: usize,
        opened: Instant,
        Timing { settle, length }: Timing,
    ) -> Self {
        let mut all_up_after = None;
        while all_up_after.is_none() && opened.elapsed() < START_TIMEOUT {
            sleep(Duration::from_millis(500)).await;
            if MetricsSample::take(registry).total(UP) >= streams as f64 {
                all_up_after = Some(opened.elapsed());
            }
        }
        sleep(settle).await;

        let (start, began, cpu_at_start) = (Instant::now(), Timestamp::now(), cpu_time());
        let sample_at = async |third: u32| {
            tokio::time::sleep_until((start + length * third / 3).into()).await;
            MetricsSample::take(registry)
        };
        let samples = [
            sample_at(0).await,
            sample_at(1).await,
            sample_at(2).await,
            sample_at(3).await,
        ];
        Self {
            all_up_after,
            began,
            length: samples[3].taken - samples[0].taken,
            cpu_time: cpu_time() - cpu_at_start,
            samples,
        }
    }

    pub fn start(&self) -> &MetricsSample {
        &self.samples[0]
    }

    pub fn end(&self) -> &MetricsSample {
        &self.samples[3]
    }

    pub fn seconds(&self) -> f64 {
        self.length.as_secs_f64()
    }

    /// The growth of a counter, over all its series.
    pub fn growth(&self, name: &str) -> f64 {
        self.end().total(name) - self.start().total(name)
    }

    /// The growth of a counter, by the value of one label.
    pub fn growth_by(&self, name: &str, label: &str) -> BTreeMap<&str, f64> {
        let mut growth = self.end().totals_by(name, label);
        for (value, earlier) in self.start().totals_by(name, label) {
            *growth.entry(value).or_default() -= earlier;
        }
        growth
    }
}

//! Times operators with the device's own clock.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::frame::{Frame, MAX_SIDE};
use crate::geometry::Size;
use crate::ops::stage::Stage;
use crate::ops::{Backend, DeviceFrame, Result};

/// The number of calls that are queued back to back, so that the device never waits for the host.
const BURST: usize = 8;
const MEASURE_TIME: Duration = Duration::from_millis(300);

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub size: String,
    pub batch: usize,
    /// Per frame: the median over all bursts.
    pub microseconds: f64,
    /// The minimum memory traffic per frame: each input read once, and each output written once.
    /// Zero if that depends on the content.
    pub bytes: usize,
}

pub struct Timer<'a, B> {
    pub queue: B,
    /// The number of frames per call of the frame worker's operators.
    pub batch: usize,
    only: &'a str,
    pub rows: Vec<Row>,
}

impl<'a, B: Backend> Timer<'a, B> {
    pub fn new(queue: B, batch: usize, only: &'a str) -> Self {
        Self {
            queue,
            batch,
            only,
            rows: Vec::new(),
        }
    }

    pub fn wants(&self, name: &str) -> bool {
        name.contains(self.only)
    }

    /// Calls `make` once for each frame of a batch.
    pub fn each<T>(&mut self, mut make: impl FnMut(&mut B) -> Result<T>) -> Result<Vec<T>> {
        (0..self.batch).map(|_| make(&mut self.queue)).collect()
    }

    /// Adds a row for `call`, which processes `batch` frames. `call` runs once even if the row is
    /// filtered out, since later operators read its output.
    pub fn time(
        &mut self,
        name: &str,
        size: Size,
        batch: usize,
        bytes: usize,
        mut call: impl FnMut(&mut B) -> Result<()>,
    ) -> Result<()> {
        call(&mut self.queue)?;
        self.queue.wait()?;
        if self.wants(name) {
            let microseconds = median_seconds(&mut self.queue, call)? * 1e6 / batch as f64;
            self.rows.push(Row {
                name: name.into(),
                size: size.to_string(),
                batch,
                microseconds,
                bytes,
            });
        }
        Ok(())
    }
}

fn median_seconds<B: Backend>(
    queue: &mut B,
    mut call: impl FnMut(&mut B) -> Result<()>,
) -> Result<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || start.elapsed() < MEASURE_TIME {
        // Any stage will do: only the times are read.
        queue.begin_stage(Stage::Kernel)?;
        for _ in 0..BURST {
            call(queue)?;
        }
        queue.wait()?;
        times.extend(queue.timings().iter().map(|(_, time)| *time));
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() / BURST as f64)
}

/// The bandwidth of a copy that is too large for any cache, in GB/s read plus written.
pub fn copy_rate(mut queue: impl Backend) -> anyhow::Result<f64> {
    let size = Size::new(MAX_SIDE, MAX_SIDE);
    let frame = Frame::from_rgb(
        size,
        (0..3 * size.area())
            .map(|index| (index % 251) as u8)
            .collect(),
    )?;
    let (mut source, mut target) = (DeviceFrame::default(), DeviceFrame::default());
    queue.load(&frame, &mut source)?;
    queue.copy(&source, &mut target)?;
    queue.wait()?;
    let seconds = median_seconds(&mut queue, |queue| queue.copy(&source, &mut target))?;
    Ok(2.0 * frame.format().span() as f64 / seconds / 1e9)
}

//! Notices that a device has failed or hangs, and says in which stage.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::ops::stage::{Stage, StageProbe};
use crate::ops::{Error, Result};
use crate::sync::lock;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceFault {
    #[error("{} failed in the {} stage: {cause}", device(*gpu), stage.name())]
    Failed {
        gpu: Option<u32>,
        stage: Stage,
        cause: String,
    },
    #[error("a batch is past its deadline of {deadline:?}, in the {} stage on {}", stage.name(), device(*gpu))]
    Overdue {
        gpu: Option<u32>,
        stage: Stage,
        deadline: Duration,
    },
    #[error("a worker stopped on a bug in sightd")]
    Panicked,
}

fn device(gpu: Option<u32>) -> String {
    gpu.map_or("the CPU".into(), |number| format!("GPU {number}"))
}

/// Cheap to clone. Its thread ends with the last clone.
#[derive(Clone)]
pub(super) struct Watchdog {
    shared: Arc<Shared>,
    /// The GPU of the queues that are registered through this clone.
    gpu: Option<u32>,
}

struct Shared {
    deadline: Duration,
    timers: Mutex<Vec<Weak<TimerState>>>,
    fault: watch::Sender<Option<DeviceFault>>,
}

struct TimerState {
    gpu: Option<u32>,
    probe: Arc<dyn StageProbe>,
    busy_since: Mutex<Option<Instant>>,
}

impl Watchdog {
    pub fn start(deadline: Duration) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            deadline,
            timers: Mutex::default(),
            fault: watch::Sender::new(None),
        });
        let weak = Arc::downgrade(&shared);
        std::thread::Builder::new()
            .name("watchdog".into())
            .spawn(move || {
                while let Some(shared) = weak.upgrade() {
                    Self { shared, gpu: None }.check_deadlines();
                    std::thread::sleep(POLL_INTERVAL);
                }
            })?;
        Ok(Self { shared, gpu: None })
    }

    pub fn of_gpu(&self, gpu: Option<u32>) -> Self {
        Self {
            gpu,
            ..self.clone()
        }
    }

    fn check_deadlines(&self) {
        let deadline = self.shared.deadline;
        let timers: Vec<_> = lock(&self.shared.timers)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        for timer in timers {
            match lock(&timer.busy_since).as_mut() {
                Some(since) if timer.probe.is_compiling() => *since = Instant::now(),
                Some(since) if since.elapsed() > deadline => self.report(DeviceFault::Overdue {
                    gpu: timer.gpu,
                    stage: timer.probe.stage(),
                    deadline,
                }),
                _ => {}
            }
        }
    }

    /// Only the first fault is kept: the rest follow from it.
    pub fn report(&self, fault: DeviceFault) {
        self.shared.fault.send_if_modified(|first| {
            let is_first = first.is_none();
            first.get_or_insert(fault);
            is_first
        });
    }

    pub fn register(&self, probe: Arc<dyn StageProbe>) -> BatchTimer {
        let timer = Arc::new(TimerState {
            gpu: self.gpu,
            probe,
            busy_since: Mutex::default(),
        });
        let mut timers = lock(&self.shared.timers);
        timers.retain(|timer| timer.strong_count() > 0);
        timers.push(Arc::downgrade(&timer));
        BatchTimer {
            timer,
            watchdog: self.clone(),
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.shared.fault.borrow().is_none()
    }

    pub async fn failed(&self) -> DeviceFault {
        let mut faults = self.shared.fault.subscribe();
        let fault = faults.wait_for(Option::is_some).await;
        fault
            .ok()
            .and_then(|fault| fault.clone())
            .expect("the sender lives as long as self")
    }
}

/// Tells the watchdog when one queue's batch begins and ends.
pub(super) struct BatchTimer {
    timer: Arc<TimerState>,
    watchdog: Watchdog,
}

impl BatchTimer {
    pub fn begin(&self) {
        *lock(&self.timer.busy_since) = Some(Instant::now());
    }

    /// Returns `result`, after reporting it to the watchdog if it is fatal.
    pub fn report_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(Error::Fatal(cause)) = &result {
            self.watchdog.report(DeviceFault::Failed {
                gpu: self.timer.gpu,
                stage: self.timer.probe.stage(),
                cause: cause.clone(),
            });
        }
        result
    }

    pub fn end<T>(&self, result: Result<T>) -> Result<T> {
        *lock(&self.timer.busy_since) = None;
        self.report_if_fatal(result)
    }
}

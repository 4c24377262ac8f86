//! Detects that a thread is blocked on its disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use prometheus::IntGauge;
use tracing::{Span, error, info};

const TICK: Duration = Duration::from_millis(100);

pub struct DiskWatchdog {
    subject: &'static str,
    timeout: Duration,
    /// Ticks are counted, and not time, so that a pause of the whole process is no stall.
    ticks_since_heartbeat: AtomicU32,
    is_in_long_task: AtomicBool,
    has_failed: AtomicBool,
    up: IntGauge,
}

impl DiskWatchdog {
    pub fn new(subject: &'static str, timeout: Duration, up: IntGauge) -> Arc<Self> {
        up.set(1);
        Arc::new(Self {
            subject,
            timeout,
            ticks_since_heartbeat: AtomicU32::new(0),
            is_in_long_task: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            up,
        })
    }

    /// Starts the watchdog's thread, which runs until the watchdog is dropped. `on_tick` is told
    /// whether the heartbeat is overdue.
    pub fn spawn(self: &Arc<Self>, on_tick: impl Fn(bool) + Send + 'static) -> io::Result<()> {
        let watched = Arc::downgrade(self);
        let span = Span::current();
        let watch = move || {
            let _entered = span.enter();
            let mut was_stalled = false;
            while let Some(watchdog) = watched.upgrade() {
                let ticks = watchdog.ticks_since_heartbeat.fetch_add(1, Relaxed);
                let is_overdue = TICK * ticks >= watchdog.timeout;
                let is_stalled = is_overdue && !watchdog.is_in_long_task.load(Relaxed);
                let is_up = !is_stalled && !watchdog.has_failed();
                watchdog.up.set(is_up.into());
                let (subject, timeout) = (watchdog.subject, watchdog.timeout);
                match (was_stalled, is_stalled) {
                    (false, true) => {
                        error!("the disk of {subject} has not responded for {timeout:?}");
                    }
                    (true, false) => info!("the disk of {subject} responds again"),
                    _ => {}
                }
                was_stalled = is_stalled;
                on_tick(is_overdue);
                std::thread::sleep(TICK);
            }
        };
        let thread = std::thread::Builder::new().name("disk-watchdog".into());
        thread.spawn(watch)?;
        Ok(())
    }

    pub fn heartbeat(&self) {
        self.ticks_since_heartbeat.store(0, Relaxed);
    }

    /// Runs work that may take long on a healthy disk, which is then not taken for a stall.
    pub fn long_task<T>(&self, work: impl FnOnce() -> T) -> T {
        self.is_in_long_task.store(true, Relaxed);
        let result = work();
        self.heartbeat();
        self.is_in_long_task.store(false, Relaxed);
        result
    }

    pub fn set_failed(&self, has_failed: bool) {
        self.has_failed.store(has_failed, Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn is_healthy(&self) -> bool {
        self.up.get() == 1
    }
}

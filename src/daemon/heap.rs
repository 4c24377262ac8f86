//! Gives freed memory back to the system.
//!
//! Each connection has threads of its own, and glibc keeps what they free, spread over its arenas.
//! Without `malloc_trim`, the daemon stays at the peak size that a burst of reconnects gave it.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(15);

/// Setting either stops glibc from raising both as it goes, which lets each arena keep up to 64 MiB
/// at its top, where trimming does not reach.
#[cfg(target_env = "gnu")]
const THRESHOLDS: [(i32, i32); 2] = [
    (libc::M_TRIM_THRESHOLD, 128 << 10),
    (libc::M_MMAP_THRESHOLD, 4 << 20),
];

/// Before 2.76, GLib has an allocator of its own, which keeps what it is given back. It can only be
/// switched off from the environment, which GLib has read before `main`. So this executes the program
/// again in the same process, and returns only if that is not needed or cannot be done.
pub fn reexec_without_gslice() {
    const SWITCH: &str = "G_SLICE";
    if std::env::var_os(SWITCH).is_none()
        && let Ok(program) = std::env::current_exe()
    {
        let mut again = Command::new(program);
        let error = again
            .args(std::env::args_os().skip(1))
            .env(SWITCH, "always-malloc")
            .exec();
        tracing::warn!(%error, "GLib keeps its own allocator");
    }
}

/// Starts a thread that trims the heap for as long as the process lives.
pub fn spawn_trim_thread() -> std::io::Result<()> {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in THRESHOLDS {
        // SAFETY: it takes no pointer, and these two settings only affect later calls.
        unsafe { libc::mallopt(setting, bytes) };
    }
    let trim = || {
        loop {
            std::thread::sleep(TRIM_INTERVAL);
            #[cfg(target_env = "gnu")]
            // SAFETY: it takes no pointer, and locks each arena.
            unsafe {
                libc::malloc_trim(0)
            };
        }
    };
    let thread = std::thread::Builder::new().name("heap".into());
    thread.spawn(trim)?;
    Ok(())
}

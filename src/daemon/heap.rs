//! Gives freed memory back to the system.
//!
//! Each connection brings threads of its own, and glibc keeps what they free, scattered over its
//! arenas. Left alone, a daemon stays as large as its worst storm of reconnects made it.

#![allow(unsafe_code)]

use std::time::Duration;

const EVERY: Duration = Duration::from_secs(15);

// SAFETY: this is the signature in glibc's malloc.h. It takes no pointer, and locks each arena.
#[cfg(target_env = "gnu")]
unsafe extern "C" {
    safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
}

/// For as long as the process lives.
pub fn keep_trimmed() -> std::io::Result<()> {
    let trim = || {
        loop {
            std::thread::sleep(EVERY);
            #[cfg(target_env = "gnu")]
            malloc_trim(0);
        }
    };
    let thread = std::thread::Builder::new().name("heap".into());
    thread.spawn(trim).map(drop)
}

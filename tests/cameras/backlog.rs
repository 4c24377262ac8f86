//! A decoder that cannot keep up with its camera.

use std::time::{Duration, Instant};

use sightd::internals::ingest::ReadMode;

use crate::clips::Clip;
use crate::pinned::{self, open_pinned};
use crate::reading::settings;
use crate::support::TIMEOUT;

#[test]
fn a_decoder_that_is_too_slow_skips_to_the_present_again_and_again() {
    let clip = Clip::plain();
    let server = clip.serve();
    // The test keeps every frame, so each needs a new block: a decoder of a fifth of the camera's rate.
    let slow = pinned::target(|| {
        std::thread::sleep(Duration::from_millis(200));
        Ok(())
    });
    let connection = open_pinned(settings(&server.url(0)), slow, ReadMode::Live);

    let (start, mut frames, mut skipped) = (Instant::now(), Vec::new(), 0);
    let mut read_until = |is_reached: fn(u64) -> bool| loop {
        frames.push(connection.next_blocking().unwrap());
        let losses = connection.take_losses();
        assert_eq!((losses.damaged, losses.packets), (0, 0));
        skipped += losses.overflowed;
        let backlog = server
            .frames_sent()
            .saturating_sub(frames.len() as u64 + skipped);
        if is_reached(backlog) {
            return println!("{backlog} frames behind, {skipped} skipped");
        }
        assert!(start.elapsed() < TIMEOUT, "{backlog} frames behind");
    };
    for _ in 0..2 {
        read_until(|backlog| backlog >= 40);
        read_until(|backlog| backlog <= 25);
    }
    // None is smeared by what was left out before it.
    clip.positions(&frames);
}

//! Software decoding into pinned memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sightd::internals::frame::{GpuTarget, Location};
use sightd::internals::ingest::{DisconnectReason, ReadMode};

use crate::clips::Clip;
use crate::pinned::{self, open_pinned};
use crate::reading::{file_settings, frames, open, plane};

/// A target, and the number of blocks that it has allocated.
fn counting_target() -> (GpuTarget, Arc<AtomicUsize>) {
    let blocks = Arc::new(AtomicUsize::new(0));
    let counter = blocks.clone();
    let target = pinned::target(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    (target, blocks)
}

/// How many blocks it takes to read 100 frames, each of which is checked.
fn pinned_blocks(codec: &str) -> usize {
    let clip = Clip::encode(
        "a.avi",
        &format!("-f lavfi -i testsrc2=size=160x120:duration=4 -c:v {codec}"),
    );
    let (target, blocks) = counting_target();
    let connection = open_pinned(file_settings(&clip), target, ReadMode::Offline);
    for expected in frames(&open(&file_settings(&clip)), 100) {
        let frame = connection.next_blocking().unwrap().frame;
        assert!(matches!(frame.location(), Location::Pinned(_)));
        assert!((0..3).all(|at| plane(&frame, at) == plane(&expected.frame, at)));
    }
    blocks.load(Ordering::Relaxed)
}

#[test]
fn software_decoding_reuses_a_few_pinned_blocks() {
    for codec in ["mjpeg", "rawvideo"] {
        assert!(pinned_blocks(codec) <= 8, "{codec}");
    }
}

#[test]
fn h264_is_decoded_straight_into_pinned_memory() {
    // Only then are the decoder's reference frames among the blocks.
    let blocks = pinned_blocks("libx264 -bf 0 -refs 12");
    assert!((12..60).contains(&blocks), "{blocks}");
}

#[test]
fn a_looping_file_pins_no_more_on_later_passes() {
    let clip = Clip::encode(
        "a.mp4",
        "-f lavfi -i testsrc2=size=160x120:rate=50 -frames:v 2",
    );
    let (target, blocks) = counting_target();
    let connection = open_pinned(file_settings(&clip), target, ReadMode::Live);
    for _ in 0..40 {
        connection.next_blocking().unwrap();
    }
    assert!(blocks.load(Ordering::Relaxed) <= 10);
}

#[test]
fn running_out_of_pinned_memory_ends_the_connection_and_says_so() {
    let clip = Clip::plain();
    let end = open_pinned(
        file_settings(&clip),
        pinned::target(|| anyhow::bail!("out of memory")),
        ReadMode::Offline,
    )
    .next_blocking()
    .err();
    assert_eq!(
        end,
        Some(DisconnectReason::Host(
            "no pinned memory for a frame: out of memory".into()
        ))
    );
}

use super::*;

/// A ring that gets one frame each second.
struct Camera {
    ring: GopRing,
    start: Instant,
    gop: u64,
    frame_bytes: usize,
}

impl Camera {
    fn new(gop: u64, frame_bytes: usize) -> Self {
        Self {
            ring: GopRing::default(),
            start: Instant::now(),
            gop,
            frame_bytes,
        }
    }

    fn send(&self, seconds: std::ops::Range<u64>) {
        for second in seconds {
            let arrived = self.start + Duration::from_secs(second);
            let is_keyframe = second % self.gop == 0;
            assert!(
                self.ring
                    .push(EncodedFrame::blank(self.frame_bytes, is_keyframe, arrived))
            );
            assert!(self.ring.state().bytes <= MAX_BYTES);
        }
    }

    fn held(&self) -> std::ops::Range<u64> {
        let state = self.ring.state();
        state.first..state.end()
    }

    fn read(&self, reader: &mut RingReader) -> u64 {
        match reader.read(Duration::ZERO) {
            Read::Frame(frame) => (frame.info.arrived - self.start).as_secs(),
            _ => panic!("no frame"),
        }
    }
}

#[test]
fn whole_gops_are_kept_for_the_history_and_no_longer() {
    let camera = Camera::new(4, 10);
    camera.send(0..11);
    assert_eq!(camera.held(), 8..11);
    camera.ring.set_history(Duration::from_secs(7));
    camera.send(11..99);
    assert_eq!(camera.held(), 88..99);
}

#[test]
fn the_history_is_counted_from_the_slowest_reader() {
    let camera = Camera::new(1, 10);
    camera.ring.set_history(Duration::from_secs(7));
    let mut reader = camera.ring.reader(Overrun::Skip);
    camera.send(0..20);
    for second in 0..10 {
        assert_eq!(camera.read(&mut reader), second);
    }
    camera.send(20..21);
    assert_eq!(camera.held(), 2..21);
    drop(reader);
    camera.send(21..22);
    assert_eq!(camera.held(), 14..22);
}

#[test]
fn a_stalled_reader_is_told_what_either_bound_cost_it() {
    for (frame_bytes, kept) in [(5 << 20, 6), (10, 121)] {
        let camera = Camera::new(1000, frame_bytes);
        let mut reader = camera.ring.reader(Overrun::Skip);
        camera.send(0..200);
        assert!(matches!(reader.read(Duration::ZERO), Read::Missed(n) if n == 200 - kept));
        assert_eq!(camera.read(&mut reader), 200 - kept);
    }
}

#[test]
fn a_reader_can_go_back_to_the_start_of_its_gop() {
    let camera = Camera::new(4, 10);
    let mut reader = camera.ring.reader(Overrun::Skip);
    camera.send(0..8);
    for second in 0..8 {
        assert_eq!(camera.read(&mut reader), second);
    }
    camera.send(8..10);
    reader.rewind_to_keyframe();
    assert_eq!(camera.read(&mut reader), 4);
}

#[test]
fn a_reader_can_hold_a_keyframe_and_go_back_to_it() {
    let camera = Camera::new(4, 10);
    let mut reader = camera.ring.reader(Overrun::Skip);
    for second in 0..20 {
        camera.send(second..second + 1);
        camera.read(&mut reader);
        reader.hold((second >= 8).then_some(8));
    }
    assert_eq!(camera.held(), 8..20);
    assert!(reader.get(7).is_none() && reader.get(8).is_some());
    reader.seek(8);
    assert_eq!(camera.read(&mut reader), 8);
}

#[test]
fn a_lazy_reader_sleeps_through_small_frames_and_then_reads_them() {
    let (camera, large) = (Camera::new(4, 10), Camera::new(4, 11));
    let large = Camera {
        ring: camera.ring.clone(),
        ..large
    };
    let mut reader = camera.ring.reader(Overrun::Skip);
    let is_asleep = || camera.ring.state().cursors[0].wakes_at_bytes.is_some();
    let wakes: [&dyn Fn(); 3] = [&|| camera.send(4..5), &|| large.send(5..6), &|| {
        camera.ring.interrupt()
    }];
    for wake in wakes {
        reader.skip_to_end();
        std::thread::scope(|scope| {
            let read = scope.spawn(|| reader.read_lazily(Duration::MAX, 10));
            while !is_asleep() {
                std::thread::yield_now();
            }
            camera.send(1..4);
            assert!(is_asleep());
            wake();
            let read = read.join().unwrap();
            assert!(matches!(read, Read::Frame(frame) if !frame.info.is_keyframe));
        });
    }
}

#[test]
fn a_reader_skips_only_forward_to_the_newest_gop() {
    let camera = Camera::new(4, 10);
    let mut reader = camera.ring.reader(Overrun::Skip);
    camera.send(0..10);
    assert!(reader.skip_to_newest_keyframe());
    assert_eq!(camera.read(&mut reader), 8);
    assert!(!reader.skip_to_newest_keyframe());
    assert_eq!(camera.read(&mut reader), 9);
}

#[test]
fn only_a_waiting_reader_blocks_the_source_and_only_until_the_end() {
    let camera = Camera::new(4, 10);
    let _clip = camera.ring.reader(Overrun::Skip);
    let mut decoder = camera.ring.reader(Overrun::Wait);
    let is_blocked = || camera.ring.state().is_writer_blocked();
    camera.send(0..1);
    assert!(is_blocked());
    camera.read(&mut decoder);
    assert!(!is_blocked());
    camera.send(1..2);
    camera.ring.set_ended(true);
    assert!(!is_blocked());
    assert_eq!(camera.read(&mut decoder), 1);
    assert!(matches!(decoder.read(Duration::MAX), Read::Ended));
}

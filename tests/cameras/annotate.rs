//! The annotated video, read back.

use std::path::Path;
use std::time::Duration;

use sightd::internals::annotate::{Annotation, Annotator};
use sightd::internals::frame::{Frame, PictureSettings};
use sightd::internals::geometry::{Rect, Size, Vec2};
use sightd::internals::ingest::DisconnectReason;

use crate::clips::Clip;
use crate::reading::{plane, read_file};

fn write(path: &Path, sizes: &[Size]) -> anyhow::Result<()> {
    let marks = [
        Annotation {
            id: 7,
            label: "person",
            rect: Rect::new(40.0, 40.0, 60.0, 50.0),
            trail: &[Vec2::new(10.0, 110.0), Vec2::new(70.0, 110.0)],
        },
        Annotation {
            id: u64::MAX,
            label: "猫",
            rect: Rect::new(1e9, f32::NAN, -5.0, f32::INFINITY),
            trail: &[],
        },
    ];
    let mut annotator = Annotator::create(path, PictureSettings::default())?;
    for (at, &size) in (0..).zip(sizes) {
        let frame = Frame::from_grey(size, vec![40; size.area()])?;
        annotator.write(&frame, Duration::from_millis(100) * at, &marks)?;
    }
    annotator.finish()
}

#[test]
fn boxes_names_and_trails_are_drawn_on_every_frame() {
    let clip = Clip::with_bytes("out.mp4", b"");
    let odd = Size::new(159, 119);
    write(&clip, &[odd, odd, Size::new(320, 240)]).unwrap();
    let (frames, end) = read_file(&clip);
    assert_eq!((frames.len(), end), (3, DisconnectReason::Finished));
    assert_eq!(frames[2].time, Duration::from_millis(200));
    assert_eq!(frames[2].frame.size(), Size::new(160, 120));
    let luma = plane(&frames[1].frame, 0);
    let is_drawn = |x: usize, y: usize| luma[y * 160 + x] > 100;
    assert!(is_drawn(40, 60) && is_drawn(70, 90) && is_drawn(30, 110));
    assert!((40..90).any(|x| is_drawn(x, 33)));
    assert!(!is_drawn(70, 60) && !is_drawn(130, 100));
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    for path in ["/dev/full", "/dev/null/out.mp4"] {
        let error = write(Path::new(path), &[Size::new(64, 48); 3]).unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with(&format!("cannot write {path}")),
            "{error}"
        );
    }
}

//! Camera health on real footage, altered in each way and left alone.

use std::time::Duration;

use image::GrayImage;
use image::imageops::{crop_imm, fast_blur, replace};
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::Size;
use sightd::internals::health::{Condition, HealthMonitor};
use sightd::internals::ingest::{Connection, ReadMode, Source, SourceSettings};
use sightd::internals::ops::luma_pyramid::{self, LumaPyramid, Pyramid};
use sightd::internals::ops::statistics::{Job, StatisticsReadback, TileStatistics};
use sightd::internals::ops::{CommandQueue, DeviceFrame};

use crate::support::test_data;

type Fault<'a> = &'a mut dyn FnMut(&GrayImage) -> GrayImage;
type Footage = Vec<(Duration, GrayImage)>;

/// Up to 35 s, at half size where that leaves PETS's.
fn footage(name: &str) -> Footage {
    let settings = SourceSettings::new(Source::File(test_data(name)));
    let (connection, queue) = (
        Connection::open(&settings, None, ReadMode::Offline),
        &mut Cpu::default(),
    );
    let frames = std::iter::from_fn(|| connection.next_blocking().ok());
    frames
        .take_while(|decoded| decoded.time < Duration::from_secs(35))
        .map(|decoded| {
            let size = decoded.frame.size().div_ceil(2);
            let (mut picture, mut luma) = (
                DeviceFrame::default(),
                Pyramid::zeroed(queue, size).unwrap(),
            );
            queue.load(&decoded.frame, &mut picture).unwrap();
            queue
                .luma_pyramid([luma_pyramid::Job {
                    frame: &picture,
                    factor: 2,
                    luma: &mut luma,
                    chroma: None,
                }])
                .unwrap();
            let pixels = luma.levels()[0].download(queue).unwrap();
            (
                decoded.time,
                GrayImage::from_raw(size.width, size.height, pixels).unwrap(),
            )
        })
        .collect()
}

/// Each change of health, with its second.
fn changes(
    footage: &Footage,
    mut alter: impl FnMut(f32, &GrayImage) -> GrayImage,
) -> Vec<(Condition, bool, f32)> {
    let (queue, mut monitor) = (&mut Cpu::default(), HealthMonitor::default());
    let (mut tiles, mut previous, mut changes) = (queue.zeroed(1).unwrap(), None, Vec::new());
    for (time, picture) in footage {
        let picture = alter(time.as_secs_f32(), picture);
        let luma = queue
            .pyramid_from_grey(Size::new(picture.width(), picture.height()), &picture)
            .unwrap();
        queue
            .statistics([Job {
                luma: &luma,
                previous: previous.as_ref().unwrap_or(&luma),
                tiles: &mut tiles,
            }])
            .unwrap();
        let readback = StatisticsReadback::read(queue, &tiles, &luma).unwrap();
        queue.wait().unwrap();
        let found = monitor.step(*time, &readback.fetch(queue), &Condition::ALL);
        changes.extend(
            found
                .iter()
                .map(|change| (change.condition, change.active, time.as_secs_f32())),
        );
        previous = Some(luma);
    }
    changes
}

fn relit(picture: &GrayImage, gain: f32, noise: f32, rng: &mut fastrand::Rng) -> GrayImage {
    let mut picture = picture.clone();
    picture
        .iter_mut()
        .for_each(|level| *level = (f32::from(*level) * gain + noise * rng.f32()) as u8);
    picture
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn each_fault_is_found_within_ten_seconds_and_ends() {
    let (pets, mut rng) = (footage("pets/vtest.avi"), fastrand::Rng::with_seed(1));
    let turned = |picture: &GrayImage| {
        let mut turned = picture.clone();
        replace(
            &mut turned,
            &*crop_imm(picture, 30, 10, u32::MAX, u32::MAX),
            0,
            0,
        );
        turned
    };
    let faults: [(Condition, Fault); 6] = [
        (Condition::Covered, &mut |picture| {
            GrayImage::new(picture.width(), picture.height())
        }),
        (Condition::Covered, &mut |picture| {
            relit(picture, 0.0, 24.0, &mut rng)
        }),
        (Condition::OutOfFocus, &mut |picture| {
            fast_blur(picture, 1.5)
        }),
        (Condition::OutOfFocus, &mut |picture| {
            fast_blur(picture, 5.0)
        }),
        (Condition::Moved, &mut |picture| turned(picture)),
        (Condition::Frozen, &mut |_| pets[100].1.clone()),
    ];
    for (condition, fault) in faults {
        let found = changes(&pets, |second, picture| {
            if (10.0..25.0).contains(&second) {
                fault(picture)
            } else {
                picture.clone()
            }
        });
        let [(started, true, start), (ended, false, end)] = found[..] else {
            panic!("{condition:?}: {found:?}")
        };
        assert_eq!([started, ended], [condition; 2]);
        assert!(
            (10.0..20.0).contains(&start) && (25.0..30.0).contains(&end),
            "{found:?}"
        );
    }
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn healthy_footage_noise_and_dusk_raise_nothing() {
    for name in [
        "pets/vtest.avi",
        "clips/car-detection.mp4",
        "clips/book.mkv",
    ] {
        let (footage, rng) = (footage(name), &mut fastrand::Rng::with_seed(2));
        assert_eq!(
            changes(&footage, |_, picture| picture.clone()),
            [],
            "{name}"
        );
        assert_eq!(
            changes(&footage, |_, _| relit(&footage[0].1, 1.0, 4.0, rng)),
            [],
            "{name}, still"
        );
        assert_eq!(
            changes(&footage, |second, picture| relit(
                picture,
                1.0 - second / 40.0,
                4.0,
                rng
            )),
            [],
            "{name}, at dusk"
        );
    }
}

//! Times the making of a masked or turned stream's picture.

use anyhow::Result;

use super::frames::{FULL_HD, SampleFrames};
use super::timer::Timer;
use crate::frame::{Orientation, PictureSettings, PrivacyMask};
use crate::geometry::Vec2;
use crate::ops::warp::{Job, Plan};
use crate::ops::{Backend, DeviceFrame};

pub fn time<B: Backend>(timer: &mut Timer<B>, samples: &SampleFrames) -> Result<()> {
    let mask = PrivacyMask {
        name: String::new(),
        points: vec![
            Vec2::new(0.7, 0.0),
            Vec2::new(1.0, 0.0),
            Vec2::new(1.0, 0.3),
        ],
    };
    for (name, rotation, masks) in [
        ("warp, masked", Orientation::UPRIGHT, vec![mask]),
        ("warp, turned", Orientation::TURN_90, Vec::new()),
    ] {
        if !timer.wants(name) {
            continue;
        }
        let (settings, frame) = (PictureSettings { rotation, masks }, samples.frame(0)?);
        let mut streams = timer.each(|queue| {
            let mut loaded = DeviceFrame::default();
            queue.load(&frame, &mut loaded)?;
            Ok((
                Plan::new(queue, &settings, &frame)?,
                loaded,
                DeviceFrame::default(),
            ))
        })?;
        timer.time(name, FULL_HD, streams.len(), 3 * FULL_HD.area(), |queue| {
            queue.warp(streams.iter_mut().map(|(plan, frame, picture)| Job {
                plan,
                frame,
                picture,
            }))
        })?;
    }
    Ok(())
}

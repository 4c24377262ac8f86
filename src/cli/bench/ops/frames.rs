//! Two consecutive frames of real video, scaled to any size.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use image::GrayImage;
use image::imageops::{FilterType, resize};

use crate::backend::cpu::Cpu;
use crate::frame::{Component, Depth, Format, Frame, Matrix, Range};
use crate::geometry::Size;
use crate::ingest::{Connection, ReadMode, Source, SourceSettings};
use crate::ops::luma_pyramid::{Job, LumaPyramid, Pyramid};
use crate::ops::{CommandQueue, DeviceFrame};

pub const FULL_HD: Size = Size::new(1920, 1080);

pub struct SampleFrames([GrayImage; 2]);

impl SampleFrames {
    pub fn read(video: &Path) -> Result<Self> {
        let connection = Connection::open(
            &SourceSettings::new(Source::File(video.into())),
            None,
            ReadMode::Offline,
        );
        let next = || {
            luma(
                &connection
                    .next_blocking()
                    .context("two frames are needed")?
                    .frame,
            )
        };
        Ok(Self([next()?, next()?]))
    }

    /// The luma of frame 0 or 1, in rows without padding.
    pub fn grey(&self, frame: usize, size: Size) -> Vec<u8> {
        resize(
            &self.0[frame],
            size.width,
            size.height,
            FilterType::CatmullRom,
        )
        .into_raw()
    }

    /// Frame 0 or 1 as 1080p NV12, which is NVDEC's format, with neutral chroma.
    pub fn frame(&self, frame: usize) -> Result<Frame> {
        let mut bytes = self.grey(frame, FULL_HD);
        bytes.resize(FULL_HD.area() * 3 / 2, 128);
        let pitch = FULL_HD.width as usize;
        let chroma = |offset| Component {
            offset: FULL_HD.area() + offset,
            pitch,
            step: 2,
            shift_x: 1,
            shift_y: 1,
        };
        let luma = Component {
            offset: 0,
            pitch,
            step: 1,
            shift_x: 0,
            shift_y: 0,
        };
        let format = Format {
            size: FULL_HD,
            components: [luma, chroma(0), chroma(1)],
            depth: Depth::Byte,
            matrix: Matrix::Bt709,
            range: Range::Full,
        };
        Ok(Frame::new(format, Arc::new(bytes))?)
    }
}

fn luma(frame: &Frame) -> Result<GrayImage> {
    let (queue, size) = (&mut Cpu::default(), frame.size());
    let (mut picture, mut luma) = (DeviceFrame::default(), Pyramid::zeroed(queue, size)?);
    queue.load(frame, &mut picture)?;
    queue.luma_pyramid([Job {
        frame: &picture,
        factor: 1,
        luma: &mut luma,
        chroma: None,
    }])?;
    GrayImage::from_raw(size.width, size.height, luma.levels()[0].download(queue)?)
        .context("a frame is not of its size")
}

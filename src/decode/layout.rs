//! Converts a decoded buffer's caps and video meta to a [`Format`].

use gstreamer as gst;
use gstreamer_video::{
    VideoColorMatrix, VideoColorRange, VideoColorimetry, VideoFormat, VideoInfo, VideoMeta,
};

use super::settings::DecodeSettings;
use crate::frame::{Component, Depth, Format, Matrix, Range};
use crate::geometry::Size;
use crate::source::DisconnectReason;

/// The formats that are analysed as the decoder left them. Any other is converted to one of these.
pub(super) const FORMATS: [VideoFormat; 20] = {
    use VideoFormat::*;
    [
        I420, Yv12, Nv12, Nv21, Y42b, Nv16, Y444, Nv24, Gray8, Gray16Le, I42010le, I42210le,
        Y44410le, I42012le, I42212le, Y44412le, Y44416le, P01010le, P012Le, P016Le,
    ]
};

/// Untagged video with more rows than this is high definition, and BT.709 by convention.
const STANDARD_DEFINITION_ROWS: u32 = 576;

pub(super) fn stated_size(caps: &gst::CapsRef) -> Option<Size> {
    let side = |name| u32::try_from(caps.structure(0)?.get::<i32>(name).ok()?).ok();
    Some(Size::new(side("width")?, side("height")?))
}

/// What one set of caps says about each buffer that follows it.
pub(super) struct Layout {
    info: VideoInfo,
    matrix: Matrix,
    range: Range,
}

impl Layout {
    pub fn new(caps: &gst::CapsRef, settings: &DecodeSettings) -> Result<Self, DisconnectReason> {
        let info = VideoInfo::from_caps(caps)?;
        // `VideoInfo` forgets the range when the matrix is unknown, so read the caps' own text.
        let stated = caps
            .structure(0)
            .and_then(|fields| fields.get::<&str>("colorimetry").ok())
            .and_then(|text| text.parse::<VideoColorimetry>().ok());
        let matrix = match (settings.matrix, stated.map(|stated| stated.matrix())) {
            _ if info.is_gray() => Matrix::Grey,
            (Some(chosen), _) => chosen,
            (_, Some(VideoColorMatrix::Bt601 | VideoColorMatrix::Fcc)) => Matrix::Bt601,
            (_, Some(VideoColorMatrix::Bt709 | VideoColorMatrix::Smpte240m)) => Matrix::Bt709,
            (_, Some(VideoColorMatrix::Bt2020)) => Matrix::Bt2020,
            _ if info.height() > STANDARD_DEFINITION_ROWS => Matrix::Bt709,
            _ => Matrix::Bt601,
        };
        let range = settings
            .range
            .unwrap_or(match stated.map(|stated| stated.range()) {
                Some(VideoColorRange::Range0_255) => Range::Full,
                Some(VideoColorRange::Range16_235) => Range::Limited,
                _ if info.is_gray() => Range::Full,
                _ => Range::Limited,
            });
        Ok(Self {
            info,
            matrix,
            range,
        })
    }

    /// A buffer's own strides and offsets, where it has them, override those implied by the caps.
    /// The size is always the caps', which is the part to be shown: 1080 rows of a coded 1088.
    pub fn format(&self, buffer: &gst::BufferRef) -> Result<Format, DisconnectReason> {
        let meta = buffer.meta::<VideoMeta>();
        let (offsets, strides) = match &meta {
            Some(meta) => (meta.offset(), meta.stride()),
            None => (self.info.offset(), self.info.stride()),
        };
        let pixel = self.info.format_info();
        let component = |index: usize| {
            let index = if pixel.is_gray() { 0 } else { index };
            let plane = pixel.plane()[index] as usize;
            Some(Component {
                offset: offsets.get(plane)? + pixel.poffset()[index] as usize,
                pitch: usize::try_from(*strides.get(plane)?).ok()?,
                step: usize::try_from(pixel.pixel_stride()[index]).ok()?,
                shift_x: pixel.w_sub()[index],
                shift_y: pixel.h_sub()[index],
            })
        };
        let size = Size::new(self.info.width(), self.info.height());
        let [Some(luma), Some(blue), Some(red)] = [0, 1, 2].map(component) else {
            return Err(crate::frame::FrameError::Layout(size).into());
        };
        Ok(Format {
            size,
            components: [luma, blue, red],
            depth: match pixel.depth()[0] + pixel.shift()[0] {
                8 => Depth::Byte,
                bits => Depth::Word { bits },
            },
            matrix: self.matrix,
            range: self.range,
        })
    }
}

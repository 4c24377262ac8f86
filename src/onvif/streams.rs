//! Chooses a main stream and a sub-stream among a device's media profiles.

use std::cmp::Reverse;

use roxmltree::Node;
use serde::Serialize;

use super::xml;

/// A detector's input is about this wide, so a narrower sub-stream loses objects.
const MIN_ANALYSED_WIDTH: u32 = 640;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Stream {
    /// Without credentials.
    pub url: String,
    /// As the device names it: `H264`, `H265` or `JPEG`.
    pub codec: String,
    pub width: u32,
    pub height: u32,
    /// The device's limit, which it need not reach.
    pub fps: Option<f32>,
}

/// The streams of one sensor. A recorder or a camera with several lenses has more than one.
#[derive(Debug, Serialize)]
pub struct Channel<T> {
    pub main: T,
    pub sub: Option<T>,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub token: String,
    source: String,
    /// Its URL is not known yet.
    pub stream: Stream,
}

impl Profile {
    /// Reads a profile of Media or of Media2. `None` if it has no video that sightd can read.
    pub fn read(profile: Node) -> Option<Self> {
        let encoder = xml::first(profile, "VideoEncoderConfiguration")
            .or_else(|| xml::first(profile, "VideoEncoder"))?;
        let stream = Stream {
            url: String::new(),
            codec: xml::text(encoder, "Encoding"),
            width: xml::text(encoder, "Width").parse().unwrap_or(0),
            height: xml::text(encoder, "Height").parse().unwrap_or(0),
            fps: xml::text(encoder, "FrameRateLimit").parse().ok(),
        };
        let is_mpeg4 = matches!(stream.codec.as_str(), "MPEG4" | "MPV4-ES");
        Some(Self {
            token: profile.attribute("token").filter(|_| !is_mpeg4)?.to_owned(),
            source: xml::text(profile, "SourceToken"),
            stream,
        })
    }

    fn area(&self) -> u64 {
        u64::from(self.stream.width) * u64::from(self.stream.height)
    }

    fn is_jpeg(&self) -> bool {
        self.stream.codec == "JPEG"
    }
}

/// The channels, in the device's order.
pub fn channels(mut profiles: Vec<Profile>) -> Vec<Channel<Profile>> {
    let mut channels = Vec::new();
    while let Some(source) = profiles.first().map(|first| first.source.clone()) {
        let own = profiles.extract_if(.., |profile| profile.source == source);
        channels.extend(choose(&Vec::from_iter(own)));
    }
    channels
}

/// The main stream is the largest. The sub-stream is the smallest that is wide enough, or else the
/// next largest. MJPEG, which takes many times the bandwidth, is the last choice for either.
fn choose(profiles: &[Profile]) -> Option<Channel<Profile>> {
    let main = profiles
        .iter()
        .min_by_key(|profile| (profile.is_jpeg(), Reverse(profile.area())))?;
    let smaller = profiles.iter().filter(|other| other.area() < main.area());
    let sub = smaller.min_by_key(|profile| {
        let lacking_width = MIN_ANALYSED_WIDTH.saturating_sub(profile.stream.width);
        (profile.is_jpeg(), lacking_width, profile.area())
    });
    Some(Channel {
        main: main.clone(),
        sub: sub.cloned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widths of each channel's main stream and sub-stream.
    fn chosen(profiles: &[(&str, &str, u32)]) -> Vec<(u32, Option<u32>)> {
        let profiles = profiles.iter().map(|&(source, codec, width)| Profile {
            token: String::new(),
            source: source.into(),
            stream: Stream {
                codec: codec.into(),
                width,
                height: width / 2,
                ..Stream::default()
            },
        });
        let widths =
            |Channel::<Profile> { main, sub }| (main.stream.width, sub.map(|sub| sub.stream.width));
        Vec::from_iter(channels(profiles.collect()).into_iter().map(widths))
    }

    #[test]
    fn the_sub_stream_is_the_smallest_that_a_detector_can_use() {
        let widths = [320, 1280, 3840, 704].map(|width| ("a", "H264", width));
        assert_eq!(chosen(&widths), [(3840, Some(704))]);
        let widths = [176, 352, 1920].map(|width| ("a", "H264", width));
        assert_eq!(chosen(&widths), [(1920, Some(352))]);
    }

    #[test]
    fn each_sensor_is_a_channel_and_mjpeg_is_the_last_choice() {
        let profiles = [
            ("b", "JPEG", 3840),
            ("a", "JPEG", 800),
            ("b", "H265", 1920),
            ("b", "JPEG", 640),
            ("b", "H264", 1280),
        ];
        assert_eq!(chosen(&profiles), [(1920, Some(1280)), (800, None)]);
    }
}

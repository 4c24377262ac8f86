//! Cuts clips around events from a camera's GOP rings.

use std::time::{Duration, Instant};

use uuid::Uuid;

use super::decodable::DecodableFilter;
use super::main_stream::{MAX_DISTANCE, Moment};
use crate::geometry::Size;
use crate::source::{EncodedFrame, GopRing, Read, RingReader};

const MAX_CLIP_BYTES: usize = 96 << 20;
/// An event this soon after a clip's first event shares that clip, and lengthens it.
const CLIP_SHARING_WINDOW: Duration = Duration::from_secs(10);
/// How long the analysis of a decoded frame may take before its clip loses some of its start.
const MAX_EVENT_DELAY: Duration = Duration::from_secs(2);
/// The same for the main stream, which may also be ahead of the analysed one.
const MAX_MAIN_STREAM_EVENT_DELAY: Duration = Duration::from_secs(6);
/// How long a clip waits for a main stream that is behind the analysed one.
const MAIN_STREAM_TIMEOUT: Duration = Duration::from_secs(2);

/// How much of the video around an event a clip holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClipSettings {
    pub before: Duration,
    pub after: Duration,
}

impl Default for ClipSettings {
    fn default() -> Self {
        Self {
            before: Duration::from_secs(5),
            after: Duration::from_secs(5),
        }
    }
}

#[derive(Default)]
pub(super) struct Video {
    /// From a keyframe on. They share their bytes with the ring.
    pub frames: Vec<EncodedFrame>,
    pub bytes: usize,
    /// How far into the video each event is.
    pub offsets: Vec<(Uuid, Duration)>,
}

pub(super) struct Clip {
    pub events: Vec<Uuid>,
    pub analysed: Video,
    /// The size of the analysed stream's picture.
    pub size: Size,
    /// The same events in the main stream, unless that missed a part of them.
    pub main: Option<Video>,
}

/// Collects a clip's video from one ring.
struct Recording {
    video: Video,
    /// `None` once the video is complete.
    reader: Option<RingReader>,
    filter: DecodableFilter,
    /// When the first event's frame arrived in this ring.
    first_event: Instant,
    /// The ring has gone on past the clip's end.
    has_ended: bool,
}

impl Recording {
    fn start(ring: &GopRing, first_event: Instant, before: Duration) -> Self {
        Self {
            video: Video::default(),
            reader: Some(ring.reader_before(first_event, before)),
            filter: DecodableFilter::new(),
            first_event,
            has_ended: false,
        }
    }

    /// Takes the frames that have arrived until `length` after the first event, and returns whether
    /// the video is complete.
    fn catch_up(&mut self, length: Duration) -> bool {
        let video = &mut self.video;
        while let Some(reader) = &mut self.reader {
            let frame = match reader.read(Duration::ZERO) {
                Read::Frame(frame) => frame,
                Read::Missed(_) => {
                    self.filter.note_overrun();
                    continue;
                }
                Read::TimedOut | Read::Ended => return false,
            };
            let is_cut_off = frame.info.is_discontinuity && !video.frames.is_empty();
            let is_past_end = frame.info.arrived > self.first_event + length;
            if is_cut_off || is_past_end || video.bytes > MAX_CLIP_BYTES {
                self.reader = None;
                self.has_ended = is_past_end;
            } else if let Some(frame) = self.filter.admit(frame) {
                video.bytes += frame.bytes();
                video.frames.push(frame);
            }
        }
        true
    }

    /// How far the video goes past the first event. `None` if it does not show that event.
    fn reach(&self) -> Option<Duration> {
        let (first, last) = self.video.frames.first().zip(self.video.frames.last())?;
        let shows_event = first.info.arrived <= self.first_event + MAX_DISTANCE
            && (self.has_ended || last.info.arrived >= self.first_event);
        shows_event.then(|| last.info.arrived - self.first_event)
    }

    /// The playing time up to the frame that arrived `since_first` after the first event's.
    fn offset_of(&self, since_first: Duration) -> Option<Duration> {
        let (frames, moment) = (&self.video.frames, self.first_event + since_first);
        let first = frames.first()?.info;
        let frame = frames.iter().rfind(|frame| frame.info.arrived <= moment)?;
        Some(match frame.info.pts.zip(first.pts) {
            Some((pts, start)) => pts.saturating_sub(start),
            None => frame.info.arrived - first.arrived,
        })
    }

    fn into_video(self, events: &[(Uuid, Duration)]) -> Video {
        let offsets = events
            .iter()
            .filter_map(|&(event, since_first)| Some((event, self.offset_of(since_first)?)));
        Video {
            offsets: offsets.collect(),
            ..self.video
        }
    }
}

/// Both streams are recorded, so that a main stream that fails in mid-clip loses nothing.
struct OpenClip {
    /// Each with its time since the first.
    events: Vec<(Uuid, Duration)>,
    size: Size,
    /// From the first event to the end.
    length: Duration,
    analysed: Recording,
    main: Option<Recording>,
}

impl OpenClip {
    /// Takes the frames that have arrived, and returns whether the clip is complete.
    fn catch_up(&mut self) -> bool {
        let is_main_over = self.main.as_mut().is_none_or(|main| {
            main.catch_up(self.length)
                || main.first_event.elapsed() > self.length + MAIN_STREAM_TIMEOUT
        });
        self.analysed.catch_up(self.length) && is_main_over
    }

    fn into_clip(self) -> Clip {
        let needed = self.analysed.reach().unwrap_or_default();
        let is_whole = |main: &Recording| {
            // A stream of few frames a second may have none near the end.
            let tolerance = if main.has_ended {
                MAIN_STREAM_TIMEOUT
            } else {
                MAX_DISTANCE
            };
            let reaches_end = |reach: Duration| reach + tolerance >= needed;
            main.reach().is_some_and(reaches_end)
        };
        let main = self.main.filter(is_whole);
        Clip {
            events: self.events.iter().map(|&(event, _)| event).collect(),
            analysed: self.analysed.into_video(&self.events),
            size: self.size,
            main: main.map(|main| main.into_video(&self.events)),
        }
    }
}

#[derive(Default)]
pub(super) struct ClipCutter {
    settings: Option<ClipSettings>,
    ring: GopRing,
    main_ring: Option<GopRing>,
    open: Vec<OpenClip>,
}

impl ClipCutter {
    /// With no settings, the rings keep no history for clips.
    pub fn configure(&mut self, settings: Option<ClipSettings>) {
        self.settings = settings;
        let history = settings.map_or(Duration::ZERO, |clip| clip.before + MAX_EVENT_DELAY);
        self.ring.set_history(history);
        self.update_main_history();
    }

    /// No decoder holds the main stream's ring back, so it also keeps as much video as waits in the
    /// analysed one. An idle camera may find an event there when it wakes.
    fn update_main_history(&self) {
        if let Some(ring) = &self.main_ring {
            let before = self.settings.map_or(Duration::ZERO, |clip| clip.before);
            ring.set_history(before + self.ring.backlog() + MAX_MAIN_STREAM_EVENT_DELAY);
        }
    }

    pub fn new_ring(&mut self) -> GopRing {
        self.ring = GopRing::default();
        self.configure(self.settings);
        self.ring.clone()
    }

    pub fn main_ring(&self) -> Option<GopRing> {
        self.main_ring.clone()
    }

    pub fn set_main_ring(&mut self, ring: Option<GopRing>) {
        self.main_ring = ring;
        self.configure(self.settings);
    }

    /// Starts or lengthens a clip, for an event `at` that moment.
    pub fn add_event(&mut self, event: Uuid, at: Moment) {
        let ClipSettings { before, after } = self.settings.unwrap_or_default();
        if let Some(open) = self.open.last_mut()
            && open.analysed.reader.is_some()
            && open.main.as_ref().is_none_or(|main| main.reader.is_some())
            && let since_first = at.arrived - open.analysed.first_event
            && since_first <= CLIP_SHARING_WINDOW
        {
            open.events.push((event, since_first));
            open.length = open.length.max(since_first + after);
            return;
        }
        let main = self
            .main_ring
            .as_ref()
            .and_then(|ring| Some(Recording::start(ring, at.arrival_in(ring)?, before)));
        self.open.push(OpenClip {
            events: vec![(event, Duration::ZERO)],
            size: at.size,
            length: after,
            analysed: Recording::start(&self.ring, at.arrived, before),
            main,
        });
    }

    /// Adds the rings' new frames to the open clips, and returns the clips that are complete.
    pub fn poll(&mut self) -> Vec<Clip> {
        self.update_main_history();
        let complete = self.open.extract_if(.., OpenClip::catch_up);
        complete.map(OpenClip::into_clip).collect()
    }

    /// Ends every clip.
    pub fn finish_clips(&mut self) -> Vec<Clip> {
        let mut clips = self.poll();
        clips.extend(self.open.drain(..).map(OpenClip::into_clip));
        clips
    }

    pub fn clear_history(&self) {
        self.ring.clear_history();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Loss, Overrun};

    fn moment(arrived: Instant) -> Moment {
        Moment {
            arrived,
            captured: None,
            size: Size::default(),
        }
    }

    /// Plays a frame each second, with the default settings. Returns each clip's number of events
    /// and the seconds of its frames.
    fn record(
        frame_at: impl Fn(u64, Instant) -> EncodedFrame,
        events: &[u64],
    ) -> Vec<(usize, Vec<u64>)> {
        let (start, mut cutter, mut clips) = (Instant::now(), ClipCutter::default(), Vec::new());
        cutter.configure(Some(ClipSettings::default()));
        let ring = cutter.new_ring();
        for second in 0..100 {
            let now = start + Duration::from_secs(second);
            ring.push(frame_at(second, now));
            clips.extend(cutter.poll());
            if events.contains(&second) {
                cutter.add_event(Uuid::nil(), moment(now));
            }
        }
        clips.extend(cutter.finish_clips());
        let describe = |clip: Clip| {
            assert!(clip.analysed.frames[0].info.is_keyframe);
            let seconds = clip
                .analysed
                .frames
                .iter()
                .map(|frame| (frame.info.arrived - start).as_secs());
            (clip.events.len(), seconds.collect())
        };
        clips.into_iter().map(describe).collect()
    }

    /// Each clip's number of events, and its first and last second.
    fn clips(gop: u64, bytes: usize, events: &[u64]) -> Vec<(usize, u64, u64)> {
        let clips = record(
            |second, now| EncodedFrame::blank(bytes, second % gop == 0, now),
            events,
        );
        let ends =
            |(events, seconds): (usize, Vec<u64>)| (events, seconds[0], seconds[seconds.len() - 1]);
        clips.into_iter().map(ends).collect()
    }

    #[test]
    fn a_clip_starts_at_the_last_keyframe_that_is_early_enough() {
        let expected = [(1, 0, 7), (1, 24, 35), (1, 92, 99)];
        assert_eq!(clips(4, 10, &[2, 30, 97]), expected);
        assert_eq!(clips(40, 10, &[44]), [(1, 0, 49)]);
    }

    #[test]
    fn events_in_quick_succession_share_clips_of_bounded_length() {
        let expected = [(3, 15, 33), (2, 27, 41)];
        assert_eq!(clips(1, 10, &[20, 24, 28, 32, 36]), expected);
    }

    #[test]
    fn a_clip_has_the_main_stream_only_if_that_shows_all_of_the_event() {
        let main_frames = |up: std::ops::Range<u64>| {
            let (start, mut cutter, mut clips) =
                (Instant::now(), ClipCutter::default(), Vec::new());
            cutter.configure(Some(ClipSettings::default()));
            let (ring, main_ring) = (cutter.new_ring(), GopRing::default());
            cutter.set_main_ring(Some(main_ring.clone()));
            for second in 0..40 {
                let now = start + Duration::from_secs(second);
                ring.push(EncodedFrame::blank(10, true, now));
                if up.contains(&second) {
                    main_ring.push(EncodedFrame::blank(100, true, now));
                }
                if second == 20 {
                    cutter.add_event(Uuid::nil(), moment(now));
                }
                clips.extend(cutter.poll());
            }
            clips.extend(cutter.finish_clips());
            assert_eq!(clips[0].analysed.frames.len(), 11);
            clips[0].main.as_ref().map(|video| video.frames.len())
        };
        let ups = [0..40, 19..40, 0..23, 0..10, 22..40];
        assert_eq!(ups.map(main_frames), [Some(11), Some(7), None, None, None]);
    }

    #[test]
    fn an_event_that_an_idle_camera_finds_late_gets_its_whole_clip_from_the_main_stream() {
        let (start, mut cutter) = (Instant::now(), ClipCutter::default());
        let at = |second| start + Duration::from_secs(second);
        cutter.configure(Some(ClipSettings::default()));
        let (ring, main_ring) = (cutter.new_ring(), GopRing::default());
        cutter.set_main_ring(Some(main_ring.clone()));
        let mut decoder = ring.reader(Overrun::Skip);
        for second in 0..50 {
            ring.push(EncodedFrame::blank(10, true, at(second)));
            main_ring.push(EncodedFrame::blank(100, true, at(second)));
            decoder.skip_to_end();
            decoder.hold((second >= 20).then_some(20));
            assert!(cutter.poll().is_empty());
        }
        cutter.add_event(Uuid::nil(), moment(at(22)));
        let main = cutter.poll().remove(0).main.unwrap();
        let arrivals = main.frames.iter().map(|frame| frame.info.arrived);
        assert!(arrivals.eq((17..=27).map(at)));
    }

    #[test]
    fn a_shared_clip_says_where_each_event_is() {
        let (start, mut cutter) = (Instant::now(), ClipCutter::default());
        cutter.configure(Some(ClipSettings::default()));
        let ring = cutter.new_ring();
        for second in 0..20 {
            let now = start + Duration::from_secs(second);
            let mut frame = EncodedFrame::blank(10, second % 4 == 0, now);
            frame.info.pts = Some(Duration::from_secs(100 + second));
            ring.push(frame);
            if [11, 14].contains(&second) {
                cutter.add_event(Uuid::from_u128(second.into()), moment(now));
            }
        }
        let expected = [(11, 7), (14, 10)]
            .map(|(event, second)| (Uuid::from_u128(event), Duration::from_secs(second)));
        assert_eq!(cutter.finish_clips()[0].analysed.offsets, expected);
    }

    #[test]
    fn a_gop_that_is_too_large_for_the_ring_is_left_out() {
        assert_eq!(clips(10, 5 << 20, &[18]), [(1, 20, 23)]);
    }

    #[test]
    fn a_clip_has_no_damaged_frame_and_never_spans_a_discontinuity() {
        let frame_at = |second, now| {
            let mut frame = EncodedFrame::blank(10, second % 4 == 0, now);
            frame.info.is_discontinuity = matches!(second, 24 | 32);
            if second == 26 {
                frame.info.loss = Loss::Inside;
            }
            frame
        };
        assert_eq!(record(frame_at, &[28]), [(1, vec![24, 25, 28, 29, 30, 31])]);
    }
}

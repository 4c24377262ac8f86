//! Gets one stream its decoders: from NVDEC where it can, and otherwise from the software pool.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::decoder::{DecoderPipeline, Destination};
use super::layout;
use super::pool::{Decoders, Demand, Lease, Member, Pool, Purpose, Request, Ticket};
use super::select;
use super::settings::{Decode, DecodeSettings, Decoder, ReadMode};
use crate::backoff::ExponentialBackoff;
use crate::frame::GpuTarget;
use crate::media;
use crate::source::{DisconnectReason, EncodedFrame, StreamFormat};

/// How long a stream stays in software after NVDEC has failed on it.
const NVDEC_BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_secs(10), Duration::from_secs(600)).with_jitter(0.25);
/// After the driver has had no room for this many of a stream's decoders in a row, the fault may be
/// in its keyframe.
const MAX_REFUSALS: u32 = 2;
/// How often a waiter looks for a command, and for room in software.
const WAIT_STEP: Duration = Duration::from_millis(250);
/// A stream goes to software, if that has room, when it has waited this long for an exhausted pool.
const SPILL_AFTER: Duration = WAIT_STEP;
/// Or when its frames are this late. It also leaves software then.
const SPILL_LAG: Duration = Duration::from_secs(1);

/// What has been worked out for one format of the stream.
struct Plan {
    format: Arc<StreamFormat>,
    has_intra_refresh: bool,
    /// Equal for the streams that can take turns on a decoder.
    id: u64,
    pixels: u64,
    /// The pool that the stream belongs in.
    home: Arc<Pool>,
}

pub(super) struct Borrower {
    settings: DecodeSettings,
    /// `None` for a connection that has decoders of its own.
    shared: Option<Decoders>,
    decoders: Decoders,
    gpu: Option<GpuTarget>,
    plan: Option<Plan>,
    member: Option<Arc<Member>>,
    demand: Demand,
    nvdec_failures: u32,
    nvdec_retry_at: Option<Instant>,
    /// The software pool has agreed to take the stream's next lease.
    is_spilling: bool,
}

impl Borrower {
    pub fn new(settings: DecodeSettings, shared: Option<Decoders>, gpu: Option<GpuTarget>) -> Self {
        Self {
            settings,
            decoders: shared.clone().unwrap_or_else(Decoders::private),
            shared,
            gpu,
            plan: None,
            member: None,
            demand: Demand::default(),
            nvdec_failures: 0,
            nvdec_retry_at: None,
            is_spilling: false,
        }
    }

    /// Starts afresh, with frames for `gpu`.
    pub fn restart(&mut self, gpu: Option<GpuTarget>) {
        *self = Self::new(self.settings, self.shared.take(), gpu);
    }

    pub fn gpu(&self) -> Option<&GpuTarget> {
        self.gpu.as_ref()
    }

    /// Of each frame, once a decoder has been chosen.
    pub fn pixels(&self) -> u64 {
        self.plan.as_ref().map_or(0, |plan| plan.pixels)
    }

    pub fn priority(&self) -> u32 {
        self.demand.priority.max(1)
    }

    /// Whether the governor of the stream's pool lets it idle, and whether that pool is short.
    pub fn governor_says(
        &mut self,
        frame: &EncodedFrame,
    ) -> Result<(bool, bool), DisconnectReason> {
        let home = self.plan(frame)?.home.clone();
        if self.shared.is_none() {
            return Ok((false, false));
        }
        let member = self.member.get_or_insert_with(|| home.join());
        Ok((member.may_idle(), home.is_short()))
    }

    pub fn set_demand(&mut self, demand: Demand) {
        self.demand = demand;
        if let Some(member) = &self.member {
            member.set_demand(demand);
        }
    }

    pub fn format_id(&mut self, frame: &EncodedFrame) -> Result<u64, DisconnectReason> {
        Ok(self.plan(frame)?.id)
    }

    /// Waits for a decoder that takes `frame`, for as long as `keeps_waiting` says so.
    pub fn borrow(
        &mut self,
        frame: &EncodedFrame,
        purpose: Purpose,
        mut keeps_waiting: impl FnMut() -> bool,
    ) -> Result<Option<Lease>, DisconnectReason> {
        let plan = self.plan(frame)?;
        let (home, format) = (plan.home.clone(), plan.id);
        let request = Request {
            format,
            purpose,
            priority: self.priority(),
        };
        let (began, mut refusals) = (Instant::now(), 0);
        'ask: loop {
            let is_guest = std::mem::take(&mut self.is_spilling) || self.avoids_nvdec();
            let pool = if is_guest {
                self.decoders.software()
            } else {
                home.clone()
            };
            let is_nvdec = pool.gpu().is_some();
            let ticket = Ticket::new(pool, request);
            let granted = loop {
                if let Some(granted) = ticket.wait(WAIT_STEP) {
                    break granted;
                }
                if !keeps_waiting() {
                    return Ok(None);
                }
                let is_stuck = is_nvdec && began.elapsed() >= SPILL_AFTER && home.is_exhausted();
                if is_stuck && self.try_to_spill() {
                    continue 'ask;
                }
            };
            let refusal = match granted.into_lease(|| self.create(frame, is_nvdec)) {
                Ok(mut lease) => {
                    lease.decoder.set_settings(self.settings);
                    return Ok(Some(lease));
                }
                Err(refusal) => refusal,
            };
            refusals += 1;
            let waits_for_room = is_nvdec && refusal.is_for_room && refusals < MAX_REFUSALS;
            let falls_back = is_nvdec && !waits_for_room && self.avoid_nvdec(&refusal.failure);
            if !waits_for_room && !falls_back {
                return Err(refusal.failure);
            }
        }
    }

    /// Whether a stream that has reached a keyframe, `lag` late, should ask for another decoder.
    pub fn should_end(&mut self, lease: &Lease, lag: Duration) -> bool {
        if lease.pool().wants_decoder_back(self.priority()) {
            return true;
        }
        let is_late = lag > SPILL_LAG;
        match &self.plan {
            _ if lease.decoder.kind() == Decoder::Nvdec => {
                let leaves = self.is_spilling || (is_late && self.try_to_spill());
                if leaves {
                    lease.pool().note_departure();
                }
                leaves
            }
            Some(Plan { home, .. }) if home.gpu().is_some() && !self.avoids_nvdec() => {
                is_late || home.admits_guest(self.demand.load)
            }
            _ => false,
        }
    }

    /// Whether the stream could move from `lease` to software.
    pub fn can_spill(&self, lease: &Lease) -> bool {
        lease.decoder.kind() == Decoder::Nvdec
            && self.settings.decode == Decode::Auto
            && self.decoders.software().has_room_for_guests()
    }

    /// Reports the share of the stream's frames that `lease` has had no time for. That may move the
    /// stream to software at its next keyframe.
    pub fn report_deficit(&mut self, lease: &Lease, share: f64) {
        if self.can_spill(lease) && lease.pool().add_deficit(share) {
            self.try_to_spill();
        }
    }

    /// Keeps to software for a time, if NVDEC may be the cause of `failure` and the settings allow
    /// it. Says whether it does. NVDEC refuses a size or a profile in many ways.
    pub fn avoid_nvdec(&mut self, failure: &DisconnectReason) -> bool {
        use DisconnectReason::{BadFile, Decoding, NoPicture};
        if self.settings.decode != Decode::Auto
            || !matches!(failure, Decoding(_) | NoPicture { .. } | BadFile { .. })
        {
            return false;
        }
        if self.nvdec_failures == 0 {
            tracing::warn!(target: media::LOG_TARGET, cause = %failure, "NVDEC gave no picture; trying software decoding");
        }
        self.nvdec_retry_at = Some(Instant::now() + NVDEC_BACKOFF.delay(self.nvdec_failures));
        self.nvdec_failures = self.nvdec_failures.saturating_add(1);
        true
    }

    /// Offline, the choice is final, so that every run gives the same output.
    fn avoids_nvdec(&self) -> bool {
        let is_final = self.settings.mode == ReadMode::Offline;
        self.nvdec_retry_at
            .is_some_and(|retry_at| is_final || Instant::now() < retry_at)
    }

    fn try_to_spill(&mut self) -> bool {
        self.is_spilling = self.settings.decode == Decode::Auto
            && self.decoders.software().admits_guest(self.demand.load);
        self.is_spilling
    }

    fn plan(&mut self, frame: &EncodedFrame) -> Result<&Plan, DisconnectReason> {
        let known = self.plan.take();
        let has_intra_refresh = frame.info.recovery_frames > 0
            || known.as_ref().is_some_and(|plan| plan.has_intra_refresh);
        let plan = match known {
            Some(plan)
                if Arc::ptr_eq(&plan.format, &frame.format)
                    && plan.has_intra_refresh == has_intra_refresh =>
            {
                plan
            }
            outdated => {
                let plan = self.new_plan(frame, has_intra_refresh)?;
                if outdated.is_some_and(|outdated| !Arc::ptr_eq(&outdated.home, &plan.home)) {
                    self.member = None;
                }
                plan
            }
        };
        Ok(self.plan.insert(plan))
    }

    fn new_plan(
        &self,
        frame: &EncodedFrame,
        has_intra_refresh: bool,
    ) -> Result<Plan, DisconnectReason> {
        let format = &frame.format;
        let mut settings = self.settings;
        if has_intra_refresh && settings.decode == Decode::Auto {
            settings.decode = Decode::Software;
        }
        let kind = select::decoder(format, &settings, self.gpu())?.kind;
        let mut hasher = DefaultHasher::new();
        format.caps.to_string().hash(&mut hasher);
        // Before 1.24, GStreamer creates NVDEC's decoder again when the parameter sets change.
        if kind == Decoder::Nvdec && gstreamer::version() < (1, 24, 0, 0) {
            frame.parameter_set_bytes().hash(&mut hasher);
        }
        let is_live = settings.mode == ReadMode::Live;
        let ordinal = self.gpu().map(|gpu| gpu.ordinal);
        (settings.is_camera, is_live, has_intra_refresh, ordinal).hash(&mut hasher);
        Ok(Plan {
            format: format.clone(),
            has_intra_refresh,
            id: hasher.finish(),
            pixels: layout::stated_size(&format.caps).map_or(1, |size| size.area() as u64),
            home: match (kind, self.gpu()) {
                (Decoder::Nvdec, Some(gpu)) => self.decoders.nvdec(gpu),
                _ => self.decoders.software(),
            },
        })
    }

    fn create(
        &self,
        frame: &EncodedFrame,
        is_nvdec: bool,
    ) -> Result<DecoderPipeline, DisconnectReason> {
        let mut settings = self.settings;
        settings.decode = if is_nvdec {
            Decode::Nvdec
        } else {
            Decode::Software
        };
        let selection = select::decoder(&frame.format, &settings, self.gpu())?;
        let destination = self.gpu.clone().map(Destination::new);
        let mut decoder = DecoderPipeline::start(selection, settings, destination)?;
        if is_nvdec && frame.info.starts_gop() {
            decoder.warm_up(frame)?;
        } else if self
            .plan
            .as_ref()
            .is_some_and(|plan| plan.has_intra_refresh)
        {
            decoder.allow_incomplete_frames();
        }
        Ok(decoder)
    }
}

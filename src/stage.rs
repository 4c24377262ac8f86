//! The stages of a batch: the units that are timed, and that a device's fault is reported with.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Upload,
    Prepare,
    CameraMotion,
    Flow,
    Motion,
    Postprocess,
    Kernel,
    Cascade,
    Network,
    Views,
}

impl Stage {
    /// In the order of their discriminants.
    pub const ALL: [Self; 10] = [
        Self::Upload,
        Self::Prepare,
        Self::CameraMotion,
        Self::Flow,
        Self::Motion,
        Self::Postprocess,
        Self::Kernel,
        Self::Cascade,
        Self::Network,
        Self::Views,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Upload => "upload",
            Self::Prepare => "prepare",
            Self::CameraMotion => "camera",
            Self::Flow => "flow",
            Self::Motion => "motion",
            Self::Postprocess => "postprocess",
            Self::Kernel => "kernel",
            Self::Cascade => "cascade",
            Self::Network => "network",
            Self::Views => "views",
        }
    }
}

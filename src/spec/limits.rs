//! How much a config may hold. docs/reference/configuration.md states each of these.

/// All of its files together.
pub const BYTES: u64 = 16 << 20;
/// Every node of a fleet lists them all.
pub const STREAMS: usize = 16_384;
pub const DETECTORS: usize = 64;
pub const SINKS: usize = 64;
/// Of one stream: this many lines, this many zones and this many ignored regions.
pub const RULES: usize = 256;
/// Of one line, zone or ignored region.
pub const POINTS: usize = 1024;
/// In characters.
pub const NAME: usize = 128;
pub const PASSWORD_BYTES: u64 = 4 << 10;
pub const PEM_BYTES: u64 = 1 << 20;
pub const KERNEL_BYTES: u64 = 1 << 20;

//! How much a config may hold. docs/reference/configuration.md states each of these.

/// The size of all its files together.
pub const BYTES: u64 = 16 << 20;
/// For a whole fleet, since every node lists all the streams.
pub const STREAMS: usize = 16_384;
pub const DETECTORS: usize = 64;
pub const CLASSIFIERS: usize = 64;
/// Of one classifier.
pub const PROMPTS: usize = 256;
pub const SINKS: usize = 64;
pub const ALERTS: usize = 256;
pub const TEMPLATE_BYTES: usize = 64 << 10;
/// One stream may have this many lines, this many zones and this many ignored regions.
pub const RULES: usize = 256;
/// The privacy masks of one stream.
pub const MASKS: usize = 32;
/// The points of one line, zone, ignored region or mask.
pub const POINTS: usize = 1024;
/// The length of a name, in characters.
pub const NAME: usize = 128;
pub const PASSWORD_BYTES: u64 = 4 << 10;
pub const PEM_BYTES: u64 = 1 << 20;
pub const KERNEL_BYTES: u64 = 1 << 20;

pub(super) fn check_count(count: usize, limit: usize) -> Result<(), String> {
    if count > limit {
        return Err(format!("there are {count}, and the limit is {limit}"));
    }
    Ok(())
}

//! Whether this installation can decode with NVDEC at all.

use std::path::PathBuf;
use std::sync::Once;

use gstreamer as gst;

use super::cuda_memory;
use crate::{libraries, media};

/// Loads all that NVDEC takes, and returns those files, or else what is missing.
pub fn check_nvdec() -> Result<Vec<PathBuf>, String> {
    media::init().map_err(|error| error.to_string())?;
    let (major, minor, ..) = gst::version();
    if (major, minor) < (1, 22) {
        return Err(format!(
            "it takes GStreamer 1.22 or later, and this is {major}.{minor}"
        ));
    }
    if gst::Plugin::load_by_name("nvcodec").is_err() {
        return Err("GStreamer has no nvcodec plugin; install gstreamer1.0-plugins-bad".into());
    }
    // GStreamer's registry can list a decoder that no longer loads, so one is created.
    if media::element("nvh264dec").is_err() {
        return Err(
            "GStreamer found no GPU that decodes; it takes an NVIDIA driver with \
                    libnvcuvid, and in a container the driver's `video` capability"
                .into(),
        );
    }
    cuda_memory::check()?;
    let names = ["libnvcuvid.so", "libgstnvcodec.so", "libgstcuda-1.0.so"];
    Ok(names.into_iter().filter_map(libraries::loaded).collect())
}

/// nvcodec takes seconds to probe the GPUs as it loads. That is better spent before a camera is
/// connected than while its packets pile up.
pub(super) fn load() {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        if let Err(why) = check_nvdec() {
            tracing::warn!(target: media::LOG_TARGET, "NVDEC cannot be used, so only the CPU can decode: {why}");
        }
    });
}

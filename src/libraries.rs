//! The search path for NVRTC, ONNX Runtime and the CUDA libraries that it depends on, in addition
//! to the dynamic loader's.

use std::path::PathBuf;

/// The folders, in search order. `sightd-install-libraries` fills one of the first two.
pub fn folders() -> impl Iterator<Item = PathBuf> {
    let for_user = dirs::data_dir().map(|data| data.join("sightd/lib"));
    let for_all = ["/opt/sightd/lib", "/usr/local/cuda/lib64"].map(PathBuf::from);
    for_user.into_iter().chain(for_all)
}

/// The first file whose name starts with `prefix`, such as `libnvrtc.so.`.
pub fn find(prefix: &str) -> Option<PathBuf> {
    folders().find_map(|folder| {
        let entries = folder.read_dir().ok()?.flatten();
        let matches =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        matches.map(|entry| entry.path()).min()
    })
}

//! The search path for NVRTC, ONNX Runtime and the CUDA libraries that it depends on, in addition
//! to the dynamic loader's.

use std::path::{Path, PathBuf};

/// The folders that `sightd-install-libraries` may have filled, in search order.
pub fn own_folders() -> impl Iterator<Item = PathBuf> {
    let for_user = dirs::data_dir().map(|data| data.join("sightd/lib"));
    for_user.into_iter().chain(["/opt/sightd/lib".into()])
}

/// The first file whose name starts with `prefix`, such as `libnvrtc.so.`, in sightd's own folders
/// or else in the CUDA toolkit's.
pub fn find(prefix: &str) -> Option<PathBuf> {
    let mut folders = own_folders().chain(["/usr/local/cuda/lib64".into()]);
    folders.find_map(|folder| find_in(&folder, prefix))
}

pub fn find_in(folder: &Path, prefix: &str) -> Option<PathBuf> {
    let paths = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    paths.filter(|path| is_named(path, prefix)).min()
}

/// The library in this process whose name starts with `prefix`, with its links resolved.
pub fn loaded(prefix: &str) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])))
        .find(|path| is_named(path, prefix))
}

fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}

//! Which driver and NVRTC `sightd check` loads, and what it says of unsuitable ones.

use std::process::Command;

use tempfile::TempDir;

use crate::support::tools::compile_library;
use crate::support::{fails, sightd, succeeds};

/// `sightd check`, with `home` as the user's data folder.
fn check(home: &TempDir) -> Command {
    let mut command = sightd();
    command.arg("check").env("XDG_DATA_HOME", home.path());
    command
}

/// Installs an NVRTC that knows only compute capability 5.0, and compiles nothing.
fn install_nvrtc(home: &TempDir, major: u32) -> String {
    let mut source = format!(
        "int nvrtcVersion(int *major, int *minor) {{ *major = {major}; *minor = 4; return 0; }}
         int nvrtcGetNumSupportedArchs(int *count) {{ *count = 1; return 0; }}
         int nvrtcGetSupportedArchs(int *list) {{ list[0] = 50; return 0; }}"
    );
    for name in [
        "CreateProgram",
        "CompileProgram",
        "DestroyProgram",
        "GetProgramLogSize",
        "GetProgramLog",
        "GetCUBINSize",
        "GetCUBIN",
    ] {
        source += &format!("\nint nvrtc{name}(void) {{ return 1; }}");
    }
    let folder = home.path().join("sightd/lib");
    std::fs::create_dir_all(&folder).unwrap();
    let path = folder.join(format!("libnvrtc.so.{major}"));
    compile_library(&path, &source, &[]);
    path.display().to_string()
}

#[test]
fn a_driver_before_535_is_refused() {
    let home = TempDir::new().unwrap();
    let source = "int cuDriverGetVersion(int *version) { *version = 12010; return 0; }";
    compile_library(&home.path().join("libcuda.so"), source, &[]);
    let faults = fails(check(&home).env("LD_LIBRARY_PATH", home.path()));
    let expected = "which has CUDA 12.1, is too old; install 535 or later";
    assert!(faults.contains(expected), "{faults}");
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_files_of_the_cuda_driver_and_nvrtc_are_named() {
    let report = succeeds(sightd().arg("check"));
    for (start, file) in [
        ("ok      driver: ", "/libcuda.so"),
        ("ok      NVRTC: ", "/libnvrtc.so"),
    ] {
        let is_named = |line: &str| line.starts_with(start) && line.contains(file);
        assert!(report.lines().any(is_named), "{report}");
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_installed_nvrtc_wins_and_must_suit_the_cuda_device_and_driver() {
    for (major, problem) in [
        (12, "is too old for this GPU"),
        (99, "is too new for this driver"),
    ] {
        let home = TempDir::new().unwrap();
        let path = install_nvrtc(&home, major);
        let faults = fails(&mut check(&home));
        let expected = format!("NVRTC {major}.4 ({path}) {problem}");
        assert!(faults.contains(&expected), "{faults}");
    }
}

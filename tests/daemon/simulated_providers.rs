//! How the CUDA and TensorRT providers are set up. Both are stand-ins, built from
//! tests/support/gpu_providers.c and tests/support/nvinfer.c.

use std::fs;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use ort::sys::OrtApi;

use crate::rig::{Workspace, stream};
use crate::support::onnx::{Family, Model};
use crate::support::tools::compile_library;
use crate::support::{fails, sightd, succeeds};

/// 10.14.1, as `getInferLibVersion` gives it.
const NEW_ENOUGH: u32 = 101_401;

/// Compiler options that give the index of each function in ONNX Runtime's table.
macro_rules! slots {
    ($($name:ident)*) => {
        [$(format!("-DSLOT_{}={}", stringify!($name), offset_of!(OrtApi, $name) / size_of::<usize>())),*]
    };
}

fn workspace_with_tensorrt(version: u32) -> Workspace {
    let workspace = Workspace::new("cuda");
    let runtime = std::env::var_os("ORT_DYLIB_PATH")
        .map(PathBuf::from)
        .or_else(|| sightd::internals::libraries::find("libonnxruntime.so"))
        .expect("ONNX Runtime is installed");
    let mut options = Vec::from(slots!(
        CreateStatus CreateEnvWithCustomLogger GetAvailableProviders ReleaseAvailableProviders
        CreateCUDAProviderOptions UpdateCUDAProviderOptions ReleaseCUDAProviderOptions
        CreateTensorRTProviderOptions UpdateTensorRTProviderOptions ReleaseTensorRTProviderOptions
        SessionOptionsAppendExecutionProvider_CUDA_V2
        SessionOptionsAppendExecutionProvider_TensorRT_V2
        CreateSession SessionEndProfiling CreateMemoryInfo BindOutputToDevice RunWithBinding
    ));
    options.extend([
        format!("-DAPI_SLOTS={}", size_of::<OrtApi>() / size_of::<usize>()),
        format!("-DRUNTIME={runtime:?}"),
        format!("-DRECORD={:?}", workspace.path("record")),
    ]);
    let providers = include_str!("../support/gpu_providers.c");
    compile_library(&workspace.path("providers.so"), providers, &options);

    fs::create_dir_all(workspace.path("sightd/lib")).unwrap();
    let nvinfer = include_str!("../support/nvinfer.c");
    for name in ["libnvinfer.so.10", "libnvonnxparser.so.10"] {
        let library = workspace.path(&format!("sightd/lib/{name}"));
        compile_library(&library, nvinfer, &[format!("-DVERSION={version}")]);
    }
    Model::detector(Family::Yolox, Some(1), false).save(Family::Yolox, &workspace.path(""));
    let picture = image::RgbImage::new(32, 32);
    picture.save(workspace.path("picture.png")).unwrap();
    workspace
}

fn with_stand_ins(workspace: &Workspace) -> Command {
    let mut command = sightd();
    command
        .env("ORT_DYLIB_PATH", workspace.path("providers.so"))
        .env("XDG_DATA_HOME", workspace.path(""));
    command
}

fn detect(workspace: &Workspace, options: &[&str]) -> Command {
    let mut command = with_stand_ins(workspace);
    command
        .args("op detect picture.png --backend cuda --model model.onnx".split(' '))
        .args(options)
        .env("CACHE_DIRECTORY", workspace.path("cache"))
        .current_dir(workspace.path(""));
    command
}

/// What the providers have been asked for since the last call.
fn take_record(workspace: &Workspace) -> String {
    let record = fs::read_to_string(workspace.path("record")).unwrap();
    workspace.write("record", "");
    record
}

#[test]
#[ignore = "needs a simulated CUDA device and ONNX Runtime"]
fn tensorrt_runs_only_when_asked_and_in_the_precision_of_the_file() {
    let workspace = workspace_with_tensorrt(NEW_ENOUGH);
    succeeds(&mut detect(&workspace, &[]));
    let record = take_record(&workspace);
    assert!(record.starts_with("cuda"), "{record}");

    succeeds(&mut detect(&workspace, &["--provider", "tensorrt"]));
    let record = take_record(&workspace);
    assert!(record.starts_with("tensorrt"), "{record}");
    assert!(!record.contains("fp16_enable"), "{record}");
}

#[test]
#[ignore = "needs a simulated CUDA device and ONNX Runtime"]
fn an_old_or_broken_tensorrt_is_refused_with_the_cause() {
    let workspace = workspace_with_tensorrt(100_900);
    let refusal = || fails(&mut detect(&workspace, &["--provider", "tensorrt"]));
    let error = refusal();
    assert!(
        error.contains("needs TensorRT 10.14") && error.contains("version 10.9.0"),
        "{error}"
    );
    workspace.write("sightd/lib/libnvinfer.so.10", "cut");
    let error = refusal();
    assert!(error.contains("file too short"), "{error}");
}

#[test]
#[ignore = "needs a simulated CUDA device and ONNX Runtime"]
fn a_bad_cached_engine_is_rebuilt_once() {
    let workspace = workspace_with_tensorrt(NEW_ENOUGH);
    let command = || detect(&workspace, &["--provider", "tensorrt"]);
    let builds = || take_record(&workspace).matches("built\n").count();
    succeeds(&mut command());
    let record = take_record(&workspace);
    let mut words = record.split_whitespace();
    let folder = words.find_map(|word| word.strip_prefix("trt_engine_cache_path="));
    let engine = Path::new(folder.unwrap()).join("engine");
    succeeds(&mut command());
    assert_eq!(builds(), 0);

    fs::write(&engine, "").unwrap();
    succeeds(&mut command());
    assert_eq!(builds(), 1);

    fs::write(&engine, "").unwrap();
    let log = fails(command().env("STAND_IN_BUILDS_BAD_ENGINES", "1"));
    assert_eq!(builds(), 1);
    assert!(log.contains("TensorRT: the plan is cut short"), "{log}");
}

/// ONNX Runtime's own capture would make the running stream's CUDA calls fail.
#[test]
#[ignore = "needs a simulated CUDA device and ONNX Runtime"]
fn a_reload_loads_a_network_beside_a_running_stream() {
    let workspace = workspace_with_tensorrt(NEW_ENOUGH).with_ball();
    let mut command = with_stand_ins(&workspace);
    let gate = stream("gate", "ball.mkv");
    let mut daemon = workspace.start_with(&gate, &mut command);
    daemon.wait_for_frames("gate", 1);

    let detector = "[detectors.first]\nkind = 'onnx'\nmodel = 'model.onnx'\nprovider = 'cuda'\n";
    assert!(daemon.reload(&format!("{detector}{gate}")));
    let record = take_record(&daemon.workspace);
    assert!(
        record.starts_with("cuda") && !record.contains("enable_cuda_graph"),
        "{record}"
    );
    daemon.stop();
}

//! Custom CUDA stages: their inputs, their values and their compile errors.

use sightd::internals::analysis::settings::KernelSource;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::ops::custom::CustomStage;

use crate::analysis::{Clip, run_analysis};
use crate::harness::cuda;
use crate::scene::{SceneState, walker};

const EXAMPLE: &str = include_str!("../../config/activity.cu");

const PROBE: &str = "#include \"sightd.cuh\"
constexpr int SIGHTD_VALUES = 2;
__device__ void sightd_stage(const sightd::Frame& frame, int x, int y) {
    if (frame.contains(x, y)) atomicAdd(&frame.values[0], 1.f);
    if (x == 0 && y == 0) frame.values[1] = frame.luma(-5, 9999);
}";

#[test]
#[ignore = "needs a CUDA device"]
fn each_stream_runs_its_own_cuda_stage_on_the_present_frame() {
    let clips = [Some(EXAMPLE), Some(PROBE), None].map(|text| {
        let mut clip = Clip::new(8, |frame| SceneState {
            light: [0.0, 1.0].map(|right| if text == Some(PROBE) { right } else { 1.0 }),
            ..SceneState::of(&[walker(5.0 * frame)])
        });
        clip.settings.kernel = text.map(|text| KernelSource {
            path: "stage.cu".into(),
            text: text.into(),
        });
        clip
    });
    let results = run_analysis(&mut cuda(), &clips);

    assert_eq!(results[0][0].values, [0.0; 3]);
    let [share, speed, corners] = results[0][7].values[..] else {
        panic!("{:?}", results[0][7])
    };
    let truth = walker(0.0).area() / (192.0 * 128.0);
    assert!((truth..1.5 * truth).contains(&share), "{share} for {truth}");
    assert!((45.0..90.0).contains(&speed), "{speed}");
    assert!(corners > 0.0);
    assert_eq!(results[1][7].values, [192.0 * 128.0, 0.0]);
    assert_eq!(results[2][7].values, [0.0; 0]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_compile_error_in_a_cuda_stage_gives_its_line() {
    let refusal = |text: &str| cuda().compile("mine.cu", text).err().unwrap().to_string();
    let misspelt = refusal(&PROBE.replace("frame.luma", "frame.lumen"));
    assert!(
        misspelt.contains("mine.cu(5)") && misspelt.contains("lumen"),
        "{misspelt}"
    );
    assert!(refusal(&PROBE.replace("= 2", "= 17")).contains("from 0 to 16"));
    assert!(refusal("").contains("sightd_stage"));
}

#[test]
fn the_cpu_refuses_a_stage_rather_than_leave_it_out() {
    assert!(
        Cpu::default()
            .compile("mine.cu", EXAMPLE)
            .unwrap_err()
            .to_string()
            .contains("mine.cu")
    );
}

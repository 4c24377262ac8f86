//! `sightd op` on awkward and on bad input. tests/peers/operators.py compares its results with OpenCV's.

use std::process::Command;

use image::{GrayImage, ImageBuffer, Luma};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{fails, sightd, succeeds};

/// Finds a bright square in the middle of its window.
const CASCADE: &str = r#"<?xml version="1.0"?>
<opencv_storage><cascade type_id="opencv-cascade-classifier">
<stageType>BOOST</stageType><featureType>HAAR</featureType><height>20</height><width>20</width>
<stages><_><stageThreshold>0.</stageThreshold><weakClassifiers>
  <_><internalNodes>0 -1 0 1.5</internalNodes><leafValues>-1. 1.</leafValues></_></weakClassifiers></_></stages>
<features><_><rects><_>0 0 20 20 -1.</_><_>5 5 10 10 4.</_></rects></_></features>
</cascade></opencv_storage>"#;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let within = |x: u32, y: u32, start: u32, side: u32| {
            [x, y].iter().all(|at| (start..start + side).contains(at))
        };
        folder.draw("squares.png", 151, 131, |x, y| {
            200 * u8::from(within(x, y, 15, 14) || within(x, y, 70, 36))
        });
        folder.draw("tiny.png", 3, 1, |x, _| [9, 1, 5][x as usize]);
        folder.draw("box.png", 5, 5, |_, _| 255);
        folder.write("squares.xml", CASCADE);
        folder
    }

    fn draw(&self, name: &str, width: u32, height: u32, pixel: impl Fn(u32, u32) -> u8) {
        let image = GrayImage::from_fn(width, height, |x, y| Luma([pixel(x, y)]));
        image.save(self.0.path().join(name)).unwrap();
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn image(&self, name: &str) -> image::DynamicImage {
        image::load_from_memory(&self.read(name)).unwrap()
    }

    fn op_on(&self, backend: &str, line: &str) -> Command {
        let mut command = sightd();
        command
            .current_dir(&self.0)
            .arg("op")
            .args(line.split(' '))
            .args(["--backend", backend]);
        command
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&succeeds(&mut self.op_on("cpu", line))).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let log = fails(&mut self.op_on("cpu", line));
        assert!(log.contains(cause), "`{line}` said: {log}");
    }

    /// The size and the vectors of a Middlebury file.
    fn flo(&self, name: &str) -> ([u32; 2], Vec<[f32; 2]>) {
        let bytes = self.read(name);
        assert_eq!(&bytes[..4], b"PIEH");
        (
            bytemuck::pod_read_unaligned(&bytes[4..12]),
            bytemuck::pod_collect_to_vec(&bytes[12..]),
        )
    }
}

#[test]
fn bad_windows_elements_and_pictures_are_refused_by_cause() {
    let folder = Folder::new();
    folder.draw("black.png", 3, 3, |_, _| 0);
    folder.draw("wide.png", 8193, 1, |_, _| 1);
    folder.write("empty.png", "");
    folder.write("cut.png", &folder.read("squares.png")[..90]);
    for (line, cause) in [
        ("median squares.png --size 4", "must be odd"),
        ("median squares.png --size 17", "from 3 to 15"),
        (
            "median squares.png --size 3 --mask tiny.png",
            "151x131 and 3x1",
        ),
        ("median missing.png --size 3", "missing.png"),
        (
            "median empty.png --size 3",
            "cannot read the image empty.png",
        ),
        ("median cut.png --size 3", "cannot read the image cut.png"),
        ("median wide.png --size 3", "from 1 to 8192"),
        ("dilate tiny.png --element black.png", "element is empty"),
        ("dilate tiny.png --element squares.png", "at most 63x63"),
        (
            "erode tiny.png --element box.png --anchor 5,0",
            "outside the 5x5 element",
        ),
        (
            "erode tiny.png --element box.png --anchor -1,0",
            "a column and a row",
        ),
        ("fast tiny.png --threshold 256", "0..=255"),
        ("flow squares.png tiny.png", "differ in size"),
        (
            "flow squares.png squares.png --engine hardware",
            "CPU back end",
        ),
        (
            "flow squares.png squares.png --grid 2",
            "need --engine hardware",
        ),
        (
            "cascade tiny.png --model squares.xml --scale-factor 1",
            "from 1.01",
        ),
        (
            "cascade tiny.png --model squares.xml --scale-factor nan",
            "from 1.01",
        ),
        (
            "cascade tiny.png --model squares.xml --min-size 9 --max-size 8",
            "above the greatest",
        ),
    ] {
        folder.refuses(&format!("{line} --out result"), cause);
        assert!(
            !folder.0.path().join("result").exists(),
            "`{line}` left a file"
        );
    }
}

#[test]
fn damaged_and_absurd_cascades_are_refused_by_cause() {
    let folder = Folder::new();
    let changed = |from: &str, to: &str| CASCADE.replace(from, to);
    let stump = "<_><internalNodes>0 -1 0 1.5</internalNodes><leafValues>-1. 1.</leafValues></_>";
    for (text, cause) in [
        (String::new(), "not readable XML"),
        (CASCADE[..300].into(), "not readable XML"),
        ("<a>".repeat(200_000), "not readable XML"),
        ("<html/>".into(), "not an OpenCV cascade"),
        (changed("HAAR", "LBP"), "featureType is LBP"),
        (
            changed("cascade-classifier", "haar-classifier"),
            "old Haar format",
        ),
        (
            changed("<width>20", "<width>2000000"),
            "window is 2000000x20",
        ),
        (
            changed("5 5 10 10", "15 5 10 10"),
            "line 6: a rectangle leaves",
        ),
        (
            changed("0 -1 0 1.5", "0 -1 1 1.5"),
            "line 5: a node names a missing feature",
        ),
        (
            changed("0 -1 0 1.5", "0 -1 0 nan"),
            "`nan` is not a finite number",
        ),
        (
            changed("1.5", "1.5 1 -2 0 1").replace("-1. 1.", "1 2 3"),
            "to a later node",
        ),
        (changed(stump, &stump.repeat(70_000)), "the limit is 65536"),
        (
            changed(stump, &" ".repeat(17 << 20)),
            "larger than the limit",
        ),
    ] {
        folder.write("bad.xml", text);
        folder.refuses("cascade squares.png --model bad.xml", cause);
    }
}

#[test]
fn a_cascade_keeps_to_its_size_limits_however_its_file_was_saved() {
    let folder = Folder::new();
    let all = folder.json("cascade squares.png --model squares.xml");
    let mut objects = all.as_array().unwrap().clone();
    objects.sort_by_key(|object| object["box"][2].as_f64().unwrap() as u32);
    let [small, large] = objects.try_into().unwrap();
    assert_eq!(small["label"], "object");
    for (option, expected) in [
        ("--largest", json!([large])),
        ("--min-size 45", json!([large])),
        ("--max-size 45", json!([small])),
        ("--max-size 5", json!([])),
        ("--min-size 4000000000", json!([])),
    ] {
        assert_eq!(
            folder.json(&format!("cascade squares.png --model squares.xml {option}")),
            expected
        );
    }
    folder.write(
        "saved.xml",
        format!("\u{feff}{}", CASCADE.replace('\n', "\r\n")),
    );
    assert_eq!(folder.json("cascade squares.png --model saved.xml"), all);
}

#[test]
fn a_picture_smaller_than_the_window_gets_a_right_result() {
    let folder = Folder::new();
    assert_eq!(
        folder.json("cascade tiny.png --model squares.xml"),
        json!([])
    );
    assert_eq!(folder.json("fast tiny.png --threshold 0"), json!([]));
    for (line, expected) in [
        ("median tiny.png --size 15", [9, 5, 5]),
        ("dilate tiny.png --element box.png --anchor 0,0", [9, 5, 5]),
        ("erode tiny.png --element box.png", [1, 1, 1]),
    ] {
        succeeds(&mut folder.op_on("cpu", &format!("{line} --out out.png")));
        assert_eq!(folder.image("out.png").as_bytes(), expected, "{line}");
    }
    succeeds(&mut folder.op_on("cpu", "flow tiny.png tiny.png --out out.flo"));
    assert_eq!(folder.flo("out.flo"), ([3, 1], vec![[0.0; 2]; 3]));
}

#[test]
fn a_16_bit_picture_keeps_its_depth_and_only_its_holes_are_filled() {
    let folder = Folder::new();
    let deep = ImageBuffer::<Luma<u16>, _>::from_raw(3, 1, vec![300, 7, 60_001]).unwrap();
    deep.save(folder.0.path().join("deep.png")).unwrap();
    folder.draw("valid.png", 3, 1, |x, _| u8::from(x != 1));
    succeeds(&mut folder.op_on(
        "cpu",
        "median deep.png --size 3 --mask valid.png --holes-only --out out.png",
    ));
    assert_eq!(
        folder.image("out.png").as_luma16().unwrap().as_raw(),
        &[300, 60_001, 60_001]
    );
}

/// The second picture is the first, moved 3 pixels to the right.
fn check_flow(backend: &str, options: &str) {
    let folder = Folder::new();
    for (name, shift) in [("a.png", 0.0), ("b.png", 3.0)] {
        folder.draw(name, 163, 131, |x, y| {
            let (x, y) = (x as f32 - shift, y as f32);
            let waves = (0.31 * x + 0.11 * y).sin()
                + (0.07 * x - 0.37 * y).sin()
                + (0.09 * x).sin() * (0.08 * y).cos();
            (128.0 + 40.0 * waves) as u8
        });
    }
    succeeds(&mut folder.op_on(
        backend,
        &format!("flow a.png b.png --out f.flo --picture f.png {options}"),
    ));
    let (size, vectors) = folder.flo("f.flo");
    assert_eq!((size, vectors.len()), ([163, 131], 163 * 131));
    let [x, y] = vectors[65 * 163 + 80];
    assert!((x - 3.0).hypot(y) < 0.5, "the middle moved by {x}, {y}");
    let [red, green, blue] = folder.image("f.png").into_rgb8()[(80, 65)].0;
    assert!(
        red == 255 && green.max(blue) < 230,
        "motion to the right is {red}, {green}, {blue}"
    );
}

#[test]
fn flow_is_written_at_the_size_of_the_images() {
    check_flow("cpu", "--quality fast");
    check_flow("cpu", "--quality best");
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_hardware_flow_is_written_at_the_size_of_the_images() {
    check_flow("cuda", "--engine hardware --grid 4 --preset medium");
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_prints_what_the_cpu_prints() {
    let folder = Folder::new();
    for line in [
        "cascade squares.png --model squares.xml",
        "fast squares.png --threshold 20 --no-suppression",
    ] {
        let [cpu, cuda] = ["cpu", "cuda"].map(|backend| succeeds(&mut folder.op_on(backend, line)));
        assert!(cpu.contains("score"));
        assert_eq!(cpu, cuda);
    }
}

//! Recognising the layout of a model's outputs, and refusing what fits none or several.

use std::process::Command;

use serde_json::{Value, json};

use super::{Fixture, assert_refused, found};
use crate::support::onnx::{Family, Model, PROBE, SIDE};
use crate::support::succeeds;

type Rows = Vec<Vec<f32>>;

/// The one object, a person, as `[x, y, width, height]` and in three encodings.
const BOX: [f32; 4] = [32.0, 40.0, 16.0, 40.0];
const CENTRE: [f32; 4] = [40.0, 60.0, 16.0, 40.0];
const CORNERS: [f32; 4] = [32.0, 40.0, 48.0, 80.0];
const FRACTIONS: [f32; 4] = [0.3125, 0.46875, 0.125, 0.3125];
const LOW: f32 = 0.001;

const COLOUR: [u8; 3] = [204, 100, 50];
/// What the input's first plane holds for that colour.
const RGB_0_1: f32 = 0.8;
const BGR_0_255: f32 = 50.0;

/// The centre and the size of a box around each cell of a YOLO's grids.
fn cells(strides: &[usize], anchors: usize) -> Vec<[f32; 4]> {
    let mut cells = Vec::new();
    for &stride in strides {
        let across = SIDE / stride;
        for cell in (0..anchors).flat_map(|_| 0..across * across) {
            let [x, y] = [cell % across, cell / across].map(|index| index as f32 + 0.5);
            cells.push([x, y, 3.0, 4.0].map(|len| len * stride as f32));
        }
    }
    cells
}

fn centres() -> Vec<[f32; 4]> {
    cells(&[8, 16, 32], 1)
}

fn corners() -> Vec<[f32; 4]> {
    let corners = |[x, y, w, h]: [f32; 4]| [x - w / 2.0, y - h / 2.0, x + w / 2.0, y + h / 2.0];
    centres().into_iter().map(corners).collect()
}

/// A row of `rest` for each box, but for one row, which holds `object` and its own `rest`.
fn rows(boxes: &[[f32; 4]], rest: &[f32], object: [f32; 4], object_rest: &[f32]) -> Rows {
    let mut rows: Rows = boxes.iter().map(|one| [one, rest].concat()).collect();
    rows[9] = [&object, object_rest].concat();
    rows
}

fn transposed(rows: &Rows) -> Rows {
    let column = |index| rows.iter().map(|row: &Vec<f32>| row[index]).collect();
    (0..rows[0].len()).map(column).collect()
}

fn fixed(rows: Rows) -> Model {
    Model::fixed(&[rows])
}

fn with_objectness(boxes: &[[f32; 4]], objectness: f32) -> Model {
    fixed(rows(
        boxes,
        &[objectness, LOW, LOW],
        CENTRE,
        &[1.0, LOW, PROBE],
    ))
}

fn listing(boxes: &[[f32; 4]], object: [f32; 4]) -> Model {
    fixed(rows(boxes, &[LOW, 0.0], object, &[PROBE, 1.0]))
}

/// The boxes, and then the scores.
fn yolo_nas_tables() -> [Rows; 2] {
    let mut scores = vec![vec![LOW; 2]; corners().len()];
    scores[9][1] = PROBE;
    [rows(&corners(), &[], CORNERS, &[]), scores]
}

/// `op detect` on a plain picture, with a model whose classes are a car and a person.
fn detect(fixture: &Fixture, model: Model) -> Command {
    let picture = image::RgbImage::from_pixel(SIDE as u32, SIDE as u32, COLOUR.into());
    picture.save(fixture.path("picture.png")).unwrap();
    fixture.write("labels.txt", "car\nperson\n");
    fixture.detect(fixture.write("model.onnx", model.bytes()))
}

#[track_caller]
fn assert_finds_the_person(what: &str, command: &mut Command, first_plane: f32) {
    let found: Vec<Value> = serde_json::from_str(&succeeds(command)).unwrap();
    assert_eq!(found.len(), 1, "{what}: {found:?}");
    assert_eq!(
        (&found[0]["label"], &found[0]["box"]),
        (&json!("person"), &json!(BOX)),
        "{what}"
    );
    let got = (found[0]["score"].as_f64().unwrap() as f32 - PROBE) * 1000.0;
    assert!(
        (got - first_plane).abs() < 0.02 * first_plane,
        "{what}: the first plane holds {got}"
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn each_layout_is_recognised_and_gets_its_own_pixels() {
    let best = |boxes: &[[f32; 4]], object| rows(boxes, &[LOW, LOW], object, &[LOW, PROBE]);
    let queries = [[0.5, 0.5, 0.1, 0.2]; 300];
    let ultralytics = |model: Model| model.with_weight("model.0.conv.weight", &[1]);
    let rgb_models = [
        ("YOLOv5", with_objectness(&cells(&[8, 16, 32], 3), LOW)),
        (
            "YOLOv5 with four grids",
            with_objectness(&cells(&[8, 16, 32, 64], 3), LOW),
        ),
        ("YOLOv6", with_objectness(&centres(), 1.0)),
        ("YOLOv8", fixed(transposed(&best(&centres(), CENTRE)))),
        ("YOLOv8 by rows", fixed(best(&centres(), CENTRE))),
        ("YOLOv10", listing(&corners()[..300], CORNERS)),
        (
            "YOLO26 with a row for each cell",
            listing(&corners(), CORNERS).with_note("end2end", "True"),
        ),
        ("a YOLO with NMS", listing(&[[0.0; 4]; 300], CORNERS)),
        (
            "DeepStream",
            ultralytics(listing(&corners(), CORNERS).with_operator("ArgMax")),
        ),
        (
            "older DeepStream",
            ultralytics(listing(&centres(), CENTRE).with_operator("ArgMax")),
        ),
        ("YOLO-NAS", Model::fixed(&yolo_nas_tables())),
        ("RT-DETR", fixed(best(&queries, FRACTIONS))),
        (
            "RT-DETR that lists",
            listing(&queries, FRACTIONS).with_note("description", "Ultralytics rtdetr-l"),
        ),
    ];
    let fixture = Fixture::new();
    for (what, model) in rgb_models {
        assert_finds_the_person(what, &mut detect(&fixture, model), RGB_0_1);
    }
    for (what, model) in [
        ("decoded YOLOX", with_objectness(&centres(), LOW)),
        (
            "YOLOX for DeepStream",
            listing(&corners(), CORNERS).with_operator("ArgMax"),
        ),
    ] {
        assert_finds_the_person(
            what,
            &mut detect(&fixture, model.with_operator("Exp")),
            BGR_0_255,
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn what_fits_several_families_is_refused_until_it_is_stated() {
    let models = || {
        let [boxes, scores] = yolo_nas_tables();
        [
            ("yolov5", with_objectness(&centres(), LOW)),
            (
                "deepstream",
                listing(&corners(), CORNERS).with_operator("ArgMax"),
            ),
            ("yolo-nas", Model::fixed(&[scores, boxes])),
        ]
    };
    let fixture = Fixture::new();
    for (layout, model) in models() {
        assert_refused(
            &mut detect(&fixture, model),
            &format!("state its `layout` (\"{layout}\""),
        );
        let stated = || {
            let mut command = fixture.detect(fixture.path("model.onnx"));
            command.args(["--layout", layout]);
            command
        };
        assert_finds_the_person(layout, &mut stated(), RGB_0_1);
        let other_pixels = ["--colour-order", "bgr", "--normalization", "0-255"];
        assert_finds_the_person(layout, stated().args(other_pixels), BGR_0_255);
    }
    let mut misfit = detect(&fixture, with_objectness(&centres(), LOW));
    assert_refused(
        misfit.args(["--layout", "end-to-end"]),
        "does not fit the stated",
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn what_is_no_detector_is_not_told_to_get_labels() {
    let pose = centres()
        .into_iter()
        .map(|one| [&one[..], &[LOW], &[one[0], one[1], 0.5].repeat(17)].concat());
    let nanodet = [vec![0.01; 80], [2.5, -1.5].repeat(16)].concat();
    let fixture = Fixture::new();
    for (rows, cause) in [
        (transposed(&pose.collect()), "pose"),
        (vec![nanodet; cells(&[8, 16, 32, 64], 1).len()], "NanoDet"),
        (
            vec![vec![f32::NAN; 85]; centres().len()],
            "its output is NaN",
        ),
    ] {
        assert_refused(
            &mut fixture.detect(fixture.write("model.onnx", fixed(rows).bytes())),
            cause,
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn rotated_boxes_are_refused() {
    let table = rows(&centres(), &[LOW, LOW, 0.3], CENTRE, &[LOW, PROBE, 0.3]);
    let model = fixed(transposed(&table)).with_note("author", "Ultralytics");
    let model = model.with_operator("Sin").with_operator("Cos");
    assert_refused(&mut detect(&Fixture::new(), model), "rotated");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_output_that_is_nan_for_one_image_is_an_error() {
    let fixture = Fixture::new();
    let model = Model::nan_on_green().save(Family::Yolo8, fixture.0.path());
    assert_eq!(
        found(&mut fixture.detect(&model), "label"),
        json!(["red", "blue"])
    );
    let green = image::RgbImage::from_pixel(16, 16, [0, 255, 0].into());
    green.save(fixture.path("picture.png")).unwrap();
    assert_refused(&mut fixture.detect(&model), "output is NaN");
}

/// The score of the red cell, which is 0.9 for a model that gets the pixels that it expects.
fn red_score(fixture: &Fixture, model: std::path::PathBuf) -> f64 {
    found(fixture.detect(model).args(["--label", "red"]), "score")[0]
        .as_f64()
        .unwrap_or(0.0)
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn deimv2_with_a_transformer_backbone_gets_normalised_pixels() {
    let fixture = Fixture::new();
    for (name, shape) in [
        ("model.backbone.dinov3.norm.weight", &[8][..]),
        ("onnx::Conv_1", &[2, 3, 16, 16]),
    ] {
        let model = Model::hybrid(Family::Listed, Family::Detr).with_weight(name, shape);
        let score = red_score(&fixture, model.save(Family::Listed, fixture.0.path()));
        assert!((score - 0.9).abs() < 0.01, "{name}: {score}");
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn rf_detr_gets_normalised_pixels_although_its_config_says_otherwise() {
    let fixture = Fixture::new();
    let model = Model::hybrid(Family::RtDetr, Family::Detr).save(Family::RtDetr, fixture.0.path());
    let config = json!({"model_type": "rf_detr", "id2label": {"0": "red", "1": "blue"}});
    fixture.write("config.json", config.to_string());
    fixture.write("preprocessor_config.json", r#"{"do_normalize": false}"#);
    let score = red_score(&fixture, model);
    assert!((score - 0.9).abs() < 0.01, "{score}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn every_family_gives_the_same_boxes_in_fp16() {
    for (family, is_half) in Family::ALL
        .into_iter()
        .flat_map(|family| [(family, false), (family, true)])
    {
        let fixture = Fixture::new();
        let model = Model::detector(family, None, is_half).save(family, fixture.0.path());
        let boxes = |precision| {
            found(
                fixture.detect(&model).args(["--precision", precision]),
                "box",
            )
        };
        let original = boxes("original");
        assert_eq!(original[0], json!([8.0, 16.0, 8.0, 8.0]), "{family:?}");
        assert_eq!(boxes("fp16"), original, "{family:?}");
    }
}

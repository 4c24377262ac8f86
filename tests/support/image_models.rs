//! Tiny classifiers and embedding models, which see only an image's mean colour.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::onnx::{FLOAT, INT64, Model, int, ints};

pub const COLOURS: [&str; 3] = ["red", "green", "blue"];
/// The side of the input.
pub const SIDE: i64 = 32;
pub const DIMENSIONS: usize = 8;
/// The number of tokens that the text tower takes, the end of the text included.
pub const CONTEXT: usize = 16;

fn write_json(folder: &Path, name: &str, value: Value) {
    std::fs::write(folder.join(name), value.to_string()).unwrap();
}

fn new_folder(parent: &Path, name: &str) -> PathBuf {
    let folder = parent.join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

fn floats(model: &mut Model, shape: &[i64], values: &[f32]) -> String {
    model.constant(FLOAT, shape, bytemuck::cast_slice(values))
}

/// A network, and its value that holds the mean of each plane times that plane's row of `weights`.
fn linear_in_mean_colour(batch: Option<usize>, weights: &[f32]) -> (Model, String) {
    let mut model = Model::without_inputs(batch, false);
    model.port(11, "pixel_values", FLOAT, &[3, SIDE, SIDE]);
    let over_pixels = [ints("axes", &[2, 3]), int("keepdims", 0)];
    let means = model.node("ReduceMean", &["pixel_values"], &over_pixels);
    let weights = floats(&mut model, &[3, weights.len() as i64 / 3], weights);
    let product = model.node("MatMul", &[&means, &weights], &[]);
    (model, product)
}

/// A network whose logits are `gain` times the mean of each plane of its input.
pub fn plane_classifier(batch: Option<usize>, gain: f32, has_softmax: bool) -> Model {
    let weights = [gain, 0.0, 0.0, 0.0, gain, 0.0, 0.0, 0.0, gain];
    let (mut model, mut scores) = linear_in_mean_colour(batch, &weights);
    if has_softmax {
        scores = model.node("Softmax", &[&scores], &[]);
    }
    model.output("logits", &scores, FLOAT, &[3]);
    model
}

/// Stretches an image, and maps its colours to between -1 and 1.
fn write_preprocessor(folder: &Path) {
    let size = json!({"width": SIDE, "height": SIDE});
    let config = json!({"size": size, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]});
    write_json(folder, "preprocessor_config.json", config);
}

/// A Hugging Face folder with the classes [`COLOURS`]. It is sure of a pure colour, and gives each
/// class a third for any grey.
pub fn colour_classifier(parent: &Path) -> PathBuf {
    let folder = new_folder(parent, "colour-classifier");
    let model = plane_classifier(None, 5.0, false);
    std::fs::write(folder.join("model.onnx"), model.bytes()).unwrap();
    let labels = json!({"0": COLOURS[0], "1": COLOURS[1], "2": COLOURS[2]});
    write_json(&folder, "config.json", json!({"id2label": labels}));
    write_preprocessor(&folder);
    folder
}

/// An embedding model. An image's embedding is its mean colour less grey, and each word of
/// [`COLOURS`] in a text points to its colour.
pub fn colour_embedder(parent: &Path) -> PathBuf {
    colour_embedder_with(parent, 0)
}

/// Each `seed` gives a model with another identity.
pub fn colour_embedder_with(parent: &Path, seed: u32) -> PathBuf {
    let folder = new_folder(parent, &format!("colour-embedder-{seed}"));
    let direction = |colour: usize| {
        (0..DIMENSIONS).map(move |axis| match axis {
            _ if axis == colour => 2.0 / 3.0,
            0..3 => -1.0 / 3.0,
            _ => 0.0,
        })
    };
    let colours: Vec<f32> = (0..3).flat_map(direction).collect();
    // Grey images, and texts without a colour, need a direction too.
    let mut offset = [0.0; DIMENSIONS];
    offset[3] = 0.05 + seed as f32 * 1e-4;
    let save = |mut model: Model, sum: &str, output: &str, file: &str| {
        let offset = floats(&mut model, &[DIMENSIONS as i64], &offset);
        let embedding = model.node("Add", &[sum, &offset], &[]);
        model.output(output, &embedding, FLOAT, &[DIMENSIONS as i64]);
        std::fs::write(folder.join(file), model.bytes()).unwrap();
    };

    let (image_tower, product) = linear_in_mean_colour(None, &colours);
    save(image_tower, &product, "image_embeds", "vision_model.onnx");

    let mut text_tower = Model::without_inputs(None, false);
    text_tower.port(11, "input_ids", INT64, &[CONTEXT as i64]);
    let rows = [&[0.0; 3 * DIMENSIONS][..], &colours].concat();
    let table = floats(&mut text_tower, &[6, DIMENSIONS as i64], &rows);
    let words = text_tower.node("Gather", &[&table, "input_ids"], &[]);
    let axis = text_tower.constant(INT64, &[1], &1i64.to_le_bytes());
    let sum = text_tower.node("ReduceSum", &[&words, &axis], &[int("keepdims", 0)]);
    save(text_tower, &sum, "text_embeds", "text_model.onnx");

    write_preprocessor(&folder);
    write_json(&folder, "config.json", json!({"model_type": "siglip"}));
    write_json(
        &folder,
        "tokenizer_config.json",
        json!({"pad_token": "<pad>"}),
    );
    write_json(&folder, "tokenizer.json", tokenizer());
    folder
}

/// One token for each word, and one for the end.
fn tokenizer() -> Value {
    json!({
        "version": "1.0",
        "truncation": null,
        "padding": null,
        "added_tokens": [],
        "normalizer": null,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [
                {"Sequence": {"id": "A", "type_id": 0}},
                {"SpecialToken": {"id": "<eos>", "type_id": 0}},
            ],
            "pair": [
                {"Sequence": {"id": "A", "type_id": 0}},
                {"Sequence": {"id": "B", "type_id": 1}},
            ],
            "special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}},
        },
        "decoder": null,
        "model": {
            "type": "BPE",
            "dropout": null,
            "unk_token": "<unk>",
            "continuing_subword_prefix": null,
            "end_of_word_suffix": null,
            "fuse_unk": true,
            "byte_fallback": false,
            "ignore_merges": true,
            "vocab": {"<pad>": 0, "<eos>": 1, "<unk>": 2, "red": 3, "green": 4, "blue": 5},
            "merges": [],
        },
    })
}

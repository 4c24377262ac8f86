//! A scene for classifiers: coloured squares that cross a grey picture, once every 6 s.

use std::path::Path;

use serde_json::Value;

use super::clip;
use super::image_models::{colour_classifier, colour_embedder};

/// From the top lane to the bottom one. No tiny model is sure of white.
pub const COLOURS: [&str; 3] = ["red", "blue", "white"];
const LANE_HEIGHT: u64 = 56;

/// A line that the squares cross in the middle of the picture.
pub const MIDDLE: &str = "points = [[0.5, 0], [0.5, 1]]";
/// A line that they have crossed before their tracks start, and so before any answer.
pub const ENTRANCE: &str = "points = [[0.12, 0], [0.12, 1]]";

/// Writes 240 by 168 pixels at `fps`. The first squares enter after a second.
pub fn write(path: &Path, fps: u32, seconds: u32) {
    let source = |colour, size| format!("color={colour}:s={size}:r={fps}:d={seconds}");
    let mut graph = source("0x505050", "240x168");
    for (lane, colour) in (0..).zip(COLOURS) {
        let (square, y) = (source(colour, "32x32"), lane * LANE_HEIGHT + 12);
        graph += &format!("[scene];{square}[square];[scene][square]overlay=mod(t\\,6)*70-102:{y}");
    }
    clip::write_drawn(path, &graph);
}

/// The true colour of the square that an object is.
pub fn colour_of(object: &Value) -> &'static str {
    let [top, height] = [1, 3].map(|index| object["box"][index].as_u64().unwrap());
    COLOURS[((top + height / 2) / LANE_HEIGHT) as usize]
}

/// Writes tiny models into `folder`, and returns the tables of `colour`, a network, and of `team`,
/// which has prompts.
pub fn classifiers(folder: &Path) -> String {
    let (network, embedder) = (colour_classifier(folder), colour_embedder(folder));
    format!(
        "[classifiers.colour]\nmodel = {network:?}\n\
         [classifiers.team]\nembedding_model = {embedder:?}\n\
         prompts = {{ home = 'a red shirt', away = 'a blue shirt' }}\n"
    )
}

/// What [`classifiers`] should say of a square.
pub fn attributes_of(colour: &str) -> Value {
    match colour {
        "red" => serde_json::json!({"colour": "red", "team": "home"}),
        "blue" => serde_json::json!({"colour": "blue", "team": "away"}),
        _ => Value::Null,
    }
}

/// For the CUDA back end, where ONNX Runtime may lack its CUDA provider.
pub fn on_cpu_provider(classifiers: &str) -> String {
    classifiers.replace("]\n", "]\nprovider = 'cpu'\n")
}

//! The files in a model's folder, which may be a local one or a repository on the Hub.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

pub const CONFIG_FILES: [&str; 2] = ["config.json", "preprocessor_config.json"];
/// Where exporters put the model in a folder that may hold other precisions too.
pub const DEFAULT_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];
const MAX_JSON_BYTES: u64 = 16 << 20;

/// A model's config files are beside it or one folder up.
pub fn config_folder(model: &Path) -> Option<&Path> {
    let mut folders = model.ancestors().skip(1).take(2);
    folders.find(|folder| folder.join(CONFIG_FILES[0]).exists())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = crate::text::read(path, MAX_JSON_BYTES)?;
    serde_json::from_str(&text).with_context(|| format!("cannot understand {}", path.display()))
}

/// The names in a folder and in its `onnx` subfolder.
pub fn file_names(folder: &Path) -> Vec<String> {
    let names = ["", "onnx/"].into_iter().flat_map(|part| {
        let entries = folder.join(part).read_dir().into_iter().flatten().flatten();
        entries.map(move |entry| format!("{part}{}", entry.file_name().display()))
    });
    names.collect()
}

/// The model among the files of a folder.
pub fn choose(names: &[String]) -> Result<&str> {
    let mut models: Vec<&str> = names.iter().map(String::as_str).collect();
    models.retain(|name| name.ends_with(".onnx"));
    models.sort_unstable();
    match (
        DEFAULT_FILES.iter().find(|file| models.contains(file)),
        &models[..],
    ) {
        (Some(model), _) | (None, [model]) => Ok(model),
        (None, []) => bail!(
            "it holds no ONNX file; deploy/export-detector.py and deploy/export-classifier.py make one from a Hugging Face model"
        ),
        (None, _) => bail!(
            "it holds several ONNX files, so name one: {}",
            models.join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_gives_its_default_or_its_only_model() {
        let chosen = |names: &[&str]| {
            let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
            choose(&names).map_or_else(|error| error.to_string(), String::from)
        };
        assert_eq!(
            chosen(&["onnx/model_q4.onnx", "onnx/model.onnx"]),
            "onnx/model.onnx"
        );
        assert_eq!(chosen(&["README.md", "best.onnx"]), "best.onnx");
        assert!(chosen(&["b.onnx", "a.onnx"]).ends_with("name one: a.onnx, b.onnx"));
    }
}

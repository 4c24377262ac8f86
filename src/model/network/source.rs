//! Finds a model's ONNX file: at a path, in a folder, or on the Hugging Face Hub.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Labels;
use super::hugging_face::{CONFIG_FILES, config_folder};

pub const SCHEME: &str = "hf://";
/// Where exporters put the model in a folder that may hold other precisions too.
pub const DEFAULT_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelSource {
    Path(PathBuf),
    /// What follows `hf://`: `owner/name[@revision][/file.onnx]`.
    Hub(String),
}

impl ModelSource {
    /// A relative path starts at `base`.
    pub fn parse(text: &Path, base: &Path) -> Self {
        match text.to_str().and_then(|text| text.strip_prefix(SCHEME)) {
            Some(name) => Self::Hub(name.trim_end_matches('/').to_owned()),
            None => Self::Path(base.join(text)),
        }
    }

    /// The files that make up a local model, with the places where a label file may yet appear.
    pub fn local_files(&self) -> Vec<PathBuf> {
        let is_local = matches!(self, Self::Path(_));
        let Some(Ok(model)) = is_local.then(|| self.locate()) else {
            return Vec::new();
        };
        let mut files = Vec::from(Labels::files_beside(&model));
        if let Some(folder) = config_folder(&model) {
            files.extend(CONFIG_FILES.map(|name| folder.join(name)));
        }
        files.push(model);
        files
    }

    /// The ONNX file, downloaded first if it is on the Hub and not in the cache.
    pub(super) fn locate(&self) -> Result<PathBuf> {
        match self {
            Self::Path(folder) if folder.is_dir() => Ok(folder.join(choose(&file_names(folder))?)),
            Self::Path(file) => Ok(file.clone()),
            Self::Hub(name) => super::hub::fetch(name),
        }
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Hub(name) => write!(f, "{SCHEME}{name}"),
        }
    }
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
            "it holds no ONNX file; deploy/export-detector.py makes one from a Hugging Face model"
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

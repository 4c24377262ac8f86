//! Finds a model's file: at a path, in a folder, or on the Hugging Face Hub.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::built_in::BuiltIn;
use super::folder::{CONFIG_FILES, choose, config_folder, file_names};
use super::hub::{self, SCHEME};
use super::labels::Labels;

#[derive(Clone, Debug, PartialEq)]
pub enum ModelSource {
    Path(PathBuf),
    /// What follows `hf://`: `owner/name[@revision][/file.onnx]`.
    Hub(String),
    BuiltIn(&'static BuiltIn),
}

impl Default for ModelSource {
    fn default() -> Self {
        Self::BuiltIn(BuiltIn::default_detector())
    }
}

impl ModelSource {
    pub fn default_embedding() -> Self {
        Self::BuiltIn(BuiltIn::default_embedding())
    }

    /// A relative path starts at `base`. A path that exists goes before a built-in model's name.
    pub fn parse(text: &Path, base: &Path) -> Self {
        let (name, path) = (text.to_str().unwrap_or_default(), base.join(text));
        if let Some(name) = name.strip_prefix(SCHEME) {
            return Self::Hub(name.trim_end_matches('/').to_owned());
        }
        match BuiltIn::named(name) {
            Some(model) if !path.exists() => Self::BuiltIn(model),
            _ => Self::Path(path),
        }
    }

    pub fn built_in(&self) -> Option<&'static BuiltIn> {
        match self {
            Self::BuiltIn(model) => Some(model),
            Self::Path(_) | Self::Hub(_) => None,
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

    /// Whether it is on the Hub and not in the cache.
    pub fn needs_download(&self) -> Result<bool> {
        Ok(match self {
            Self::Path(_) => false,
            Self::Hub(name) => !hub::is_cached(name)?,
            Self::BuiltIn(model) => !model.is_cached()?,
        })
    }

    /// The model's file. It blocks while it downloads one that is not in the cache.
    pub fn locate(&self) -> Result<PathBuf> {
        match self {
            Self::Path(folder) if folder.is_dir() => Ok(folder.join(choose(&file_names(folder))?)),
            Self::Path(file) if !file.try_exists()? => {
                let names: Vec<_> = BuiltIn::names().collect();
                bail!(
                    "there is no such file or folder, and the built-in models are {}",
                    names.join(", ")
                )
            }
            Self::Path(file) => Ok(file.clone()),
            Self::Hub(name) => hub::fetch(name),
            Self::BuiltIn(model) => model.fetch(),
        }
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Hub(name) => write!(f, "{SCHEME}{name}"),
            Self::BuiltIn(model) => f.write_str(model.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_existing_path_goes_before_a_built_in_name() {
        let folder = tempfile::tempdir().unwrap();
        let parse = || ModelSource::parse(Path::new("detr"), folder.path());
        assert_eq!(parse().built_in().unwrap().name, "detr");
        std::fs::create_dir(folder.path().join("detr")).unwrap();
        assert_eq!(parse(), ModelSource::Path(folder.path().join("detr")));
    }
}

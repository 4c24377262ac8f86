//! An embedding model's files, its identity and its image tower.
//!
//! A model that is not built in has the layout of Transformers.js: an ONNX file for each tower, in
//! the folder of its config files or in `onnx` below that.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::built_in::BuiltIn;
use super::folder::CONFIG_FILES;
use super::hub;
use super::image_graph::ImageGraph;
use super::image_processor::ImageProcessor;
use super::onnx::{Graph, GraphInfo, TensorInfo};
use super::options::Precision;
use super::source::ModelSource;

const KIND: &str = "an embedding model";
const TOWERS: [&str; 2] = ["vision_model.onnx", "text_model.onnx"];
pub const TOKENIZER_FILES: [&str; 2] = ["tokenizer.json", "tokenizer_config.json"];

/// Identifies the space that embeddings lie in: two can be compared only if their ids are equal. It
/// does not depend on where the model's files are, nor on the provider or the precision.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EmbeddingId(Arc<str>);

impl EmbeddingId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn of_built_in(model: &BuiltIn) -> Self {
        format!("{}@{}", model.name, &model.file.commit[..12]).into()
    }

    fn of_files(files: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let (mut digest, mut block) = (Sha256::new(), vec![0; 1 << 16]);
        for path in files {
            let cannot_read = || format!("cannot read {}", path.display());
            ensure!(path.is_file(), cannot_read());
            let mut file = File::open(&path).with_context(cannot_read)?;
            while let len @ 1.. = file.read(&mut block).with_context(cannot_read)? {
                digest.update(&block[..len]);
            }
        }
        Ok(format!("sha256:{}", hub::hex(&digest.finalize()[..8])).into())
    }
}

impl From<String> for EmbeddingId {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for EmbeddingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The files of a model that is not built in.
pub struct EmbeddingFolder {
    /// Where the config files and the tokenizer are.
    pub root: PathBuf,
    pub image_tower: PathBuf,
    pub text_tower: PathBuf,
}

impl EmbeddingFolder {
    /// Blocks while it downloads a model from the Hub.
    pub fn locate(source: &ModelSource) -> Result<Self> {
        let root = match source {
            ModelSource::Path(root) if root.is_dir() => root.clone(),
            ModelSource::Hub(name) => Self::fetch(name)?,
            ModelSource::Path(_) => bail!(
                "it is not {KIND}, which is a folder, or the built-in {}",
                ModelSource::default_embedding()
            ),
            ModelSource::BuiltIn(_) => bail!("it is not {KIND} but a detector"),
        };
        let folder = Self::at(root);
        if let Some(missing) = folder.required_files().find(|file| !file.is_file()) {
            bail!(
                "it is not {KIND}, as there is no {}; deploy/export-classifier.py makes such a folder",
                missing.display()
            );
        }
        Ok(folder)
    }

    fn at(root: PathBuf) -> Self {
        let is_flat = root.join(TOWERS[0]).exists() || !root.join("onnx").exists();
        let towers = root.join(if is_flat { "" } else { "onnx" });
        let [image_tower, text_tower] = TOWERS.map(|name| towers.join(name));
        Self {
            root,
            image_tower,
            text_tower,
        }
    }

    /// Downloads `owner/name[@revision]`, and returns its folder.
    fn fetch(name: &str) -> Result<PathBuf> {
        ensure!(
            name.split('/').count() == 2,
            "{KIND} is a whole repository, so name no file in it"
        );
        let fetch = |file: &str| hub::fetch(&format!("{name}/{file}"));
        for tower in TOWERS {
            fetch(&format!("onnx/{tower}"))?;
        }
        fetch(TOKENIZER_FILES[0])?;
        Ok(fetch(TOKENIZER_FILES[1])?.with_file_name(""))
    }

    fn required_files(&self) -> impl Iterator<Item = PathBuf> {
        let others = CONFIG_FILES.iter().chain(&TOKENIZER_FILES);
        [self.image_tower.clone(), self.text_tower.clone()]
            .into_iter()
            .chain(others.map(|name| self.root.join(name)))
    }
}

/// The files that make up a local embedding model.
pub fn embedding_files(source: &ModelSource) -> Vec<PathBuf> {
    match source {
        ModelSource::Path(root) => EmbeddingFolder::at(root.clone()).required_files().collect(),
        ModelSource::Hub(_) | ModelSource::BuiltIn(_) => Vec::new(),
    }
}

/// The output of a tower that holds its embedding.
pub fn embedding_output<'a>(tower: &str, info: &'a GraphInfo) -> Result<&'a TensorInfo> {
    info.vector_output(&["image_embeds", "text_embeds", "pooler_output"])
        .with_context(|| {
            format!(
                "it is not {KIND}, as its {tower} tower gives {}, and not one vector",
                info.describe_outputs()
            )
        })
}

pub struct ImageTower {
    pub graph: ImageGraph,
    pub processor: ImageProcessor,
    pub id: EmbeddingId,
}

impl ImageTower {
    pub fn open(source: &ModelSource, precision: Option<Precision>) -> Result<Self> {
        let (graph, info, processor, id);
        if let Some(model) = source.built_in()
            && let Some(siglip) = model.siglip()
        {
            graph = Graph::new(model.fetch()?, model.graph);
            info = graph.info()?;
            processor = ImageProcessor::siglip(siglip.input_size);
            id = EmbeddingId::of_built_in(model);
        } else {
            let folder = EmbeddingFolder::locate(source)?;
            graph = Graph::new(folder.image_tower, None);
            info = graph.info()?;
            processor = ImageProcessor::hugging_face(&folder.root)?;
            let weights = info.external_files.iter();
            let weights = weights.map(|name| graph.file.with_file_name(name));
            let own = [graph.file.clone(), folder.root.join(CONFIG_FILES[1])];
            id = EmbeddingId::of_files(own.into_iter().chain(weights))?;
        }
        let outputs = vec![embedding_output("image", &info)?.name.clone()];
        Ok(Self {
            graph: ImageGraph::new(KIND, source, graph, info, outputs, precision)?,
            processor,
            id,
        })
    }
}

//! ONNX graphs: reading their outline, and preparing them for ONNX Runtime.

mod dynamic_batch;
mod fp16;
mod info;
mod proto;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use prost::Message;
use prost::bytes::Bytes;

pub use self::dynamic_batch::BATCH_AXIS;
pub use self::info::{Dimension, GraphInfo, TensorInfo};
use self::proto::{GraphProto, ModelProto, TensorProto};

/// The limit of a Protocol Buffers message. Larger models keep their weights in another file.
const MAX_BYTES: u64 = 2 << 30;
const DAMAGED: &str = "it is not an ONNX model, or it is cut short";

/// Where a network's graph and weights are.
#[derive(Clone, Debug)]
pub struct Graph {
    /// The ONNX file, or the weights of `embedded`.
    pub file: PathBuf,
    /// A compressed graph without weights, whose external data points into `file`.
    pub embedded: Option<&'static [u8]>,
    /// Whether to convert it to mixed precision when it is loaded.
    pub converts_to_fp16: bool,
    /// Whether to make its batch size of 1 dynamic when it is loaded.
    pub converts_batch: bool,
}

/// What ONNX Runtime makes a session from.
pub enum SessionSource<'a> {
    File(&'a Path),
    Memory {
        model: Vec<u8>,
        /// Where its external data is.
        folder: PathBuf,
    },
}

impl Graph {
    pub fn new(file: PathBuf, embedded: Option<&'static [u8]>) -> Self {
        Self {
            file,
            embedded,
            converts_to_fp16: false,
            converts_batch: false,
        }
    }

    pub fn info(&self) -> Result<GraphInfo> {
        let model = self.read()?;
        GraphInfo::new(model.graph.context(DAMAGED)?, model.metadata_props).context(DAMAGED)
    }

    pub fn session_source(&self) -> Result<SessionSource<'_>> {
        if self.embedded.is_none() && !self.converts_to_fp16 && !self.converts_batch {
            return Ok(SessionSource::File(&self.file));
        }
        let mut model = self.read()?;
        let graph = model.graph.as_mut().context(DAMAGED)?;
        let folder = resolve_external_data(graph, &self.file)?;
        if self.converts_batch {
            dynamic_batch::convert(graph).context(DAMAGED)?;
        }
        if self.converts_to_fp16 {
            fp16::convert(graph).context(DAMAGED)?;
        }
        Ok(SessionSource::Memory {
            model: model.encode_to_vec(),
            folder,
        })
    }

    fn read(&self) -> Result<ModelProto> {
        let mut bytes = Vec::new();
        if let Some(compressed) = self.embedded {
            GzDecoder::new(compressed).read_to_end(&mut bytes)?;
        } else {
            bytes = read_file(&self.file)?;
        }
        ModelProto::decode(Bytes::from(bytes)).ok().context(DAMAGED)
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let file = path.metadata()?;
    ensure!(file.is_file(), "it is not a regular file");
    ensure!(
        file.len() <= MAX_BYTES,
        "it is not an ONNX model, as those end at 2 GiB"
    );
    let bytes = std::fs::read(path)?;
    if bytes.starts_with(b"version https://git-lfs") {
        bail!("it is not an ONNX model but a Git LFS pointer; fetch it with `git lfs pull`");
    }
    if bytes.starts_with(b"PK\x03\x04") {
        bail!(
            "it is not an ONNX model but an archive, such as a PyTorch checkpoint; export it to ONNX"
        );
    }
    Ok(bytes)
}

/// Names the external data by its real files, and returns their folder. ONNX Runtime refuses a link
/// that leaves the folder that it is given, and the Hub's cache consists of such links.
fn resolve_external_data(graph: &mut GraphProto, file: &Path) -> Result<PathBuf> {
    let real_file = file.canonicalize()?;
    let real_folder = real_file.parent().unwrap_or(Path::new("/")).to_owned();
    for bytes in &mut graph.initializer {
        let mut tensor = TensorProto::decode(bytes.clone()).context(DAMAGED)?;
        let mut entries = tensor.external_data.iter_mut();
        let Some(location) = entries.find(|entry| entry.key == "location") else {
            continue;
        };
        let name = &location.value;
        let weights = file
            .with_file_name(name)
            .canonicalize()
            .with_context(|| format!("cannot find its weights in {name}"))?;
        let relative = weights
            .strip_prefix(&real_folder)
            .ok()
            .with_context(|| format!("its weights in {name} are outside its folder"))?;
        location.value = relative.to_string_lossy().into();
        *bytes = tensor.encode_to_vec().into();
    }
    Ok(real_folder)
}

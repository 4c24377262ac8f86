//! Compiles kernels with NVRTC, and caches the cubins on disk.

use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::nvrtc::Nvrtc;
use crate::ops::Result;

/// Every header in kernels/, by the name that `#include` gives.
macro_rules! headers {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))),)*]
    };
}

const HEADERS: &[(&str, &str)] = headers![
    "common.cuh",
    "tensor.cuh",
    "block.cuh",
    "cascade.cuh",
    "corners.cuh",
    "background.cuh",
    "components.cuh",
    "flow_field.cuh",
    "box_flow.cuh",
    "sightd.cuh",
    "custom.cuh",
];

/// Preprocessor definitions that specialise a kernel.
pub type Defines<'a> = &'a [(&'static str, i64)];

/// Compiles to cubin and not to PTX, because a driver rejects the PTX of an NVRTC that is newer
/// than itself.
pub struct Compiler {
    architecture: u32,
    nvrtc: &'static Nvrtc,
    cache: Option<PathBuf>,
}

impl Compiler {
    /// `architecture` is the compute capability without its dot, as in 90.
    pub fn new(architecture: u32, cache: Option<&Path>) -> Result<Self> {
        let nvrtc = Nvrtc::get()?;
        nvrtc.check_architecture(architecture)?;
        Ok(Self {
            architecture,
            nvrtc,
            cache: cache.map(|folder| folder.join("kernels")),
        })
    }

    /// A compile error is refused with NVRTC's own messages, which carry `name` and the line.
    pub fn compile(&self, name: &str, source: &str, defines: Defines) -> Result<Vec<u8>> {
        // Without fused multiply-add, floating-point results match the CPU back end's.
        let mut options = Vec::from(["--std=c++17", "--fmad=false", "-lineinfo"].map(String::from));
        options.push(format!("--gpu-architecture=sm_{}", self.architecture));
        options.extend(
            defines
                .iter()
                .map(|(name, value)| format!("-D{name}={value}")),
        );

        let key = Sha256::digest(format!(
            "{:?}",
            (self.nvrtc.version, &options, HEADERS, name, source)
        ));
        let key = u128::from_le_bytes(std::array::from_fn(|index| key[index]));
        let entry = self
            .cache
            .as_ref()
            .map(|folder| folder.join(format!("{key:032x}.cubin")));
        if let Some(code) = entry.as_deref().and_then(read_entry) {
            return Ok(code);
        }
        tracing::debug!(name, ?defines, "compiling a kernel");
        let code = self.nvrtc.compile(name, source, HEADERS, &options)?;
        if let Some(entry) = entry
            && let Err(error) = write_entry(&entry, &code)
        {
            tracing::warn!(%error, path = %entry.display(), "a compiled kernel could not be cached");
        }
        Ok(code)
    }
}

/// Reads a cached cubin. The file starts with the cubin's SHA-256, because the driver does not
/// check what it loads.
fn read_entry(path: &Path) -> Option<Vec<u8>> {
    let entry = std::fs::read(path).ok()?;
    let (digest, code) = entry.split_at_checked(Sha256::output_size())?;
    (Sha256::digest(code)[..] == *digest).then(|| code.to_vec())
}

fn write_entry(path: &Path, code: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&Sha256::digest(code))?;
    file.write_all(code)?;
    file.persist(path)?;
    Ok(())
}

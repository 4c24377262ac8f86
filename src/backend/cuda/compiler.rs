//! Compiles kernels with NVRTC, and caches the cubins on disk.

use std::ffi::{CStr, CString, c_char};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudarc::nvrtc::{result, sys};
use sha2::{Digest, Sha256};

use crate::libraries;
use crate::ops::{Error, Result};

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
    version: (i32, i32),
    cache: Option<PathBuf>,
}

impl Compiler {
    /// `architecture` is the compute capability without its dot, as in 90.
    pub fn new(architecture: u32, cache: Option<&Path>) -> Result<Self> {
        if !load_nvrtc() {
            return Err(Error::Refused(
                "NVRTC, which compiles the kernels, was not found (libnvrtc.so, version 12 or 13); \
                 run `sightd-install-libraries`, or add its folder to LD_LIBRARY_PATH"
                    .into(),
            ));
        }
        let mut version = (0, 0);
        // SAFETY: the library is present, and the pointers are to live integers.
        unsafe { sys::nvrtcVersion(&mut version.0, &mut version.1) }.result()?;
        Ok(Self {
            architecture,
            version,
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
            (self.version, &options, HEADERS, name, source)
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
        let code = Program::new(name, source)?.compile(&options)?;
        if let Some(entry) = entry
            && let Err(error) = write_entry(&entry, &code)
        {
            tracing::warn!(%error, path = %entry.display(), "a compiled kernel could not be cached");
        }
        Ok(code)
    }
}

/// Returns whether NVRTC is available. cudarc opens it by name, so a copy outside the loader's path
/// must be loaded first.
fn load_nvrtc() -> bool {
    static LOADED: OnceLock<bool> = OnceLock::new();
    // SAFETY: NVIDIA's libraries are sound to load, and these are never unloaded.
    *LOADED.get_or_init(|| unsafe {
        sys::is_culib_present() || {
            let found = ["libnvrtc-builtins.so.", "libnvrtc.so."].map(libraries::find);
            for path in found.iter().flatten() {
                std::mem::forget(libloading::Library::new(path));
            }
            sys::is_culib_present()
        }
    })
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

impl From<result::NvrtcError> for Error {
    fn from(error: result::NvrtcError) -> Self {
        Self::Refused(format!("NVRTC failed with {:?}", error.0))
    }
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn new(name: &str, source: &str) -> Result<Self> {
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| Error::Refused(format!("{name} holds a zero byte")))
        };
        let headers = HEADERS
            .iter()
            .map(|(name, text)| Ok([c_string(name)?, c_string(text)?]));
        let headers = headers.collect::<Result<Vec<_>>>()?;
        let [names, texts]: [Vec<*const c_char>; 2] =
            [0, 1].map(|part| headers.iter().map(|header| header[part].as_ptr()).collect());
        let (name, source) = (c_string(name)?, c_string(source)?);
        let mut program = std::ptr::null_mut();
        // SAFETY: all the strings are terminated and outlive the call, which copies them.
        unsafe {
            let count = headers.len() as i32;
            sys::nvrtcCreateProgram(
                &mut program,
                source.as_ptr(),
                name.as_ptr(),
                count,
                texts.as_ptr(),
                names.as_ptr(),
            )
        }
        .result()?;
        Ok(Self(program))
    }

    fn compile(&self, options: &[String]) -> Result<Vec<u8>> {
        // SAFETY: the program is live, and `code` has the size that NVRTC asks for.
        unsafe {
            if result::compile_program(self.0, options).is_err() {
                let log = result::get_program_log(self.0)?;
                let log =
                    CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
                return Err(Error::Refused(log.to_string_lossy().trim().to_owned()));
            }
            let mut len = 0;
            sys::nvrtcGetCUBINSize(self.0, &mut len).result()?;
            let mut code = vec![0u8; len];
            sys::nvrtcGetCUBIN(self.0, code.as_mut_ptr().cast()).result()?;
            Ok(code)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live and not used again. That leaves the call no way to fail.
        let _ = unsafe { result::destroy_program(self.0) };
    }
}

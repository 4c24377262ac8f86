//! Loads NVRTC by path. cudarc's bindings open it by name, which gives any copy on the system
//! precedence over the one that `sightd-install-libraries` chose for this driver.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libloading::Library;

use crate::libraries;
use crate::ops::{Error, Result, require};

/// An `nvrtcResult`, of which 0 is success.
type Status = c_int;
type Handle = *mut c_void;
type Strings = *const *const c_char;
type CreateFn = unsafe extern "C" fn(
    *mut Handle,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> Status;

const FIX: &str = "run `sightd-install-libraries`";

pub struct Nvrtc {
    path: PathBuf,
    pub(super) version: (c_int, c_int),
    /// Compute capabilities without their dot, as in 90.
    architectures: Vec<c_int>,
    create: CreateFn,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    log: Output,
    cubin: Output,
    /// Stays loaded for the functions above, and for cuDNN, which compiles kernels with it.
    _library: Library,
}

/// The two functions that copy one result out of a program.
struct Output {
    size: unsafe extern "C" fn(Handle, *mut usize) -> Status,
    copy: unsafe extern "C" fn(Handle, *mut c_char) -> Status,
}

impl Nvrtc {
    /// The process's one NVRTC.
    pub fn get() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Nvrtc, String>> = LazyLock::new(load);
        LOADED.as_ref().map_err(|why| Error::Refused(why.clone()))
    }

    /// Refuses a card that this version cannot compile for.
    pub(super) fn check_architecture(&self, architecture: u32) -> Result<()> {
        require(
            self.architectures.contains(&(architecture as c_int)),
            || {
                let (major, minor) = (architecture / 10, architecture % 10);
                format!(
                    "NVRTC {self} is too old for this GPU, which has compute capability \
                 {major}.{minor}; {FIX}"
                )
            },
        )
    }

    /// A driver loads the cubins of its own major version of CUDA, and those of earlier ones.
    pub(super) fn check_driver(&self, cuda_major: c_int) -> Result<()> {
        require(self.version.0 <= cuda_major, || {
            format!("NVRTC {self} is too new for this driver, which has CUDA {cuda_major}; {FIX}")
        })
    }

    /// Compiles `source` to a cubin. `headers` are pairs of a name and a text.
    pub(super) fn compile(
        &self,
        name: &str,
        source: &str,
        headers: &[(&str, &str)],
        options: &[String],
    ) -> Result<Vec<u8>> {
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| Error::Refused(format!("{name} holds a zero byte")))
        };
        let c_strings = |texts: Vec<&str>| -> Result<Vec<CString>> {
            texts.into_iter().map(c_string).collect()
        };
        let (header_names, header_texts) = headers.iter().copied().unzip();
        let (header_names, header_texts) = (c_strings(header_names)?, c_strings(header_texts)?);
        let options = c_strings(options.iter().map(String::as_str).collect())?;
        let (name, source) = (c_string(name)?, c_string(source)?);

        let mut handle = std::ptr::null_mut();
        // SAFETY: all the strings are terminated and outlive the call, which copies them.
        check(unsafe {
            (self.create)(
                &mut handle,
                source.as_ptr(),
                name.as_ptr(),
                headers.len() as c_int,
                pointers(&header_texts).as_ptr(),
                pointers(&header_names).as_ptr(),
            )
        })?;
        let program = Program {
            nvrtc: self,
            handle,
        };
        // SAFETY: the program is live, and the options are terminated and outlive the call.
        let status =
            unsafe { (self.compile)(handle, options.len() as c_int, pointers(&options).as_ptr()) };
        if status != 0 {
            let log = program.read(&self.log)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
            return Err(Error::Refused(log.to_string_lossy().trim().to_owned()));
        }
        program.read(&self.cubin)
    }

    fn bind(library: Library) -> anyhow::Result<Self> {
        type IntsFn = unsafe extern "C" fn(*mut c_int) -> Status;
        type VersionFn = unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status;
        // SAFETY: each type is that of the function in nvrtc.h, each pointer is to as many integers
        // as its function writes, and `Self` keeps the library loaded.
        unsafe {
            let get_version: VersionFn = *library.get("nvrtcVersion")?;
            let mut version = (0, 0);
            check(get_version(&mut version.0, &mut version.1))?;
            anyhow::ensure!(
                version.0 >= 12,
                "it is version {}.{}, and sightd needs 12 or later",
                version.0,
                version.1
            );
            let count_architectures: IntsFn = *library.get("nvrtcGetNumSupportedArchs")?;
            let list_architectures: IntsFn = *library.get("nvrtcGetSupportedArchs")?;
            let mut count = 0;
            check(count_architectures(&mut count))?;
            let mut architectures = vec![0; usize::try_from(count)?];
            check(list_architectures(architectures.as_mut_ptr()))?;
            Ok(Self {
                path: file_of(get_version as *const c_void),
                version,
                architectures,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: Output {
                    size: *library.get("nvrtcGetProgramLogSize")?,
                    copy: *library.get("nvrtcGetProgramLog")?,
                },
                cubin: Output {
                    size: *library.get("nvrtcGetCUBINSize")?,
                    copy: *library.get("nvrtcGetCUBIN")?,
                },
                _library: library,
            })
        }
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.version;
        write!(f, "{major}.{minor} ({})", self.path.display())
    }
}

/// Takes the installed copy, or else the dynamic loader's, or else the CUDA toolkit's.
fn load() -> Result<Nvrtc, String> {
    const FILE: &str = "libnvrtc.so.";
    let installed = libraries::own_folders().find_map(|folder| libraries::find_in(&folder, FILE));
    let (path, library) = match installed {
        Some(path) => {
            let library = open(&path)
                .map_err(|error| format!("NVRTC cannot be loaded ({error:#}); {FIX}"))?;
            (path, library)
        }
        None => ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"]
            .into_iter()
            .map(PathBuf::from)
            .chain(libraries::find(FILE))
            .find_map(|path| open(&path).ok().map(|library| (path, library)))
            .ok_or_else(|| {
                format!(
                    "NVRTC, which compiles the kernels, was not found (libnvrtc.so, version 12 or \
                     13); {FIX}, or add its folder to LD_LIBRARY_PATH"
                )
            })?,
    };
    Nvrtc::bind(library)
        .map_err(|error| format!("NVRTC ({}) is unusable: {error:#}; {FIX}", path.display()))
}

fn open(path: &Path) -> anyhow::Result<Library> {
    // NVRTC opens its built-ins by name, so those beside it must be loaded already.
    let builtins = path
        .parent()
        .and_then(|folder| libraries::find_in(folder, "libnvrtc-builtins.so."));
    // SAFETY: the initialisers of NVIDIA's libraries have no preconditions.
    unsafe {
        if let Some(builtins) = builtins {
            std::mem::forget(Library::new(&builtins)?);
        }
        Ok(Library::new(path)?)
    }
}

/// The file that `function` was loaded from. GStreamer may load a second NVRTC, so a search by name
/// would not tell.
fn file_of(function: *const c_void) -> PathBuf {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success `dladdr` fills `info`, with a terminated name that the loader keeps.
    unsafe {
        if libc::dladdr(function, info.as_mut_ptr()) == 0 {
            return PathBuf::new();
        }
        let name = CStr::from_ptr(info.assume_init().dli_fname);
        PathBuf::from(name.to_string_lossy().into_owned())
    }
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}

fn check(status: Status) -> Result<()> {
    require(status == 0, || format!("NVRTC failed with error {status}"))
}

struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl Program<'_> {
    fn read(&self, output: &Output) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is live, and `bytes` has the size that NVRTC asks for.
        unsafe {
            check((output.size)(self.handle, &mut len))?;
            let mut bytes = vec![0u8; len];
            check((output.copy)(self.handle, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live and not used again. That leaves the call no way to fail.
        unsafe { (self.nvrtc.destroy)(&mut self.handle) };
    }
}

//! The other programs that tests run. Each of them must succeed.

use std::path::Path;
use std::process::Command;

use super::succeeds;

/// The start of the arguments of [`openssl`] that make a key, and a certificate or a request.
pub const NEW_KEY: &str = "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Compiles C `source` into the shared library `library`, beside which the source is saved.
#[track_caller]
pub fn compile_library(library: &Path, source: &str, options: &[String]) {
    let source_file = library.with_extension("c");
    std::fs::write(&source_file, source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-shared", "-fPIC", "-o"]);
    succeeds(cc.arg(library).arg(source_file).args(options));
}

/// Writes `output` with FFmpeg. Paths in `arguments` are relative to the folder of `output`.
#[track_caller]
pub fn ffmpeg<'a>(output: &Path, arguments: impl IntoIterator<Item = &'a str>) {
    let mut command = Command::new("ffmpeg");
    command.current_dir(output.parent().unwrap());
    succeeds(command.args(["-nostdin", "-y"]).args(arguments).arg(output));
}

/// The `entries` of a media file, as CSV.
#[track_caller]
pub fn ffprobe(path: &Path, entries: &str) -> String {
    let mut command = Command::new("ffprobe");
    command.args(["-v", "error", "-of", "csv=p=0", "-show_entries", entries]);
    succeeds(command.arg(path))
}

#[track_caller]
pub fn mkfifo(path: &Path) {
    succeeds(Command::new("mkfifo").arg(path));
}

/// Runs OpenSSL in `folder`, and returns its standard output.
#[track_caller]
pub fn openssl(folder: &Path, arguments: &str) -> String {
    let mut command = Command::new("openssl");
    succeeds(command.args(arguments.split(' ')).current_dir(folder))
}

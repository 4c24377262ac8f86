//! The JSON Lines sink. Disk writes block, so it runs on a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tracing::{error, info, warn};

use super::{MessageReceiver, rotation};
use crate::files;
use crate::metrics::SinkCounters;
use crate::store::DiskWatchdog;

/// The pause between writes, which turns thousands of messages per second into a few large writes.
const WRITE_INTERVAL: Duration = Duration::from_millis(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A write that blocks for this long marks the sink as down.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_MAX_BYTES: u64 = 4_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct FileSettings {
    pub path: PathBuf,
    /// The limit for the file and its rotated generations together.
    pub max_bytes: u64,
}

impl From<PathBuf> for FileSettings {
    fn from(path: PathBuf) -> Self {
        Self {
            path,
            max_bytes: DEFAULT_MAX_BYTES,
        }
    }
}

pub struct JsonLines {
    path: PathBuf,
    file: File,
    /// The lines that are not yet written.
    pending: Vec<u8>,
}

impl JsonLines {
    /// Opens `path` for appending, and creates its folder if it is missing.
    pub fn open(path: &Path) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            files::create_restricted_folder(folder)?;
        }
        let mut file =
            files::open_restricted(path, File::options().read(true).append(true).create(true))?;
        for older in rotation::older_generations(path) {
            files::restrict(&older);
        }
        // A crash may have left a partial line, which must not run into the next one.
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            let mut last = [0];
            file.read_exact_at(&mut last, end)?;
            if last != *b"\n" {
                // A full disk must not prevent the start.
                let _ = file.write_all(b"\n");
            }
        }
        Ok(Self {
            path: path.to_owned(),
            file,
            pending: Vec::new(),
        })
    }

    /// Writes one message, with no retries.
    pub fn append(mut self, json: &str) -> io::Result<()> {
        writeln!(self.pending, "{json}")?;
        self.write()
    }

    /// Writes until the subscription ends. While writes fail, messages wait in the receiver's
    /// queue.
    pub fn run(
        mut self,
        mut receiver: MessageReceiver,
        max_bytes: &watch::Receiver<u64>,
        counters: &SinkCounters,
    ) {
        let watchdog = DiskWatchdog::new("the sink's file", STALL_TIMEOUT, counters.up.clone());
        if let Err(error) = watchdog.spawn(|_| {}) {
            warn!("cannot watch the file, so `sightd_sink_up` stays 1: {error}");
        }
        loop {
            let batch = watchdog.long_task(|| receiver.blocking_next_batch());
            if batch.is_empty() {
                return;
            }
            for message in &batch {
                if let Some(receipt) = &message.receipt {
                    watchdog.long_task(|| receipt.wait());
                }
                self.pending.extend(message.json.as_bytes());
                self.pending.push(b'\n');
            }
            let max_bytes = *max_bytes.borrow();
            if !self.write_with_retries(&receiver, max_bytes, counters, &watchdog) {
                error!("gave up: the messages that were waiting are lost");
                return;
            }
            counters.delivered.inc_by(batch.len() as u64);
            if !receiver.is_closed() {
                std::thread::sleep(WRITE_INTERVAL);
            }
        }
    }

    /// Retries until the write succeeds. Returns false if the sink was closed first.
    fn write_with_retries(
        &mut self,
        receiver: &MessageReceiver,
        max_bytes: u64,
        counters: &SinkCounters,
        watchdog: &DiskWatchdog,
    ) -> bool {
        let mut failing = false;
        while let Err(error) = self.rotate(max_bytes).and_then(|()| self.write()) {
            counters.errors.inc();
            watchdog.heartbeat();
            watchdog.set_failed(true);
            if !failing {
                error!("cannot write: {error}; messages wait until the queue is full");
            }
            failing = true;
            if receiver.is_closed() {
                return false;
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        watchdog.set_failed(false);
        if failing {
            info!("writing again");
        }
        true
    }

    /// Switches to a new file once the old one is full, or logrotate has moved it.
    fn rotate(&mut self, max_bytes: u64) -> io::Result<()> {
        rotation::rotate_if_full(&self.path, self.pending.len() as u64, max_bytes)?;
        if !rotation::is_at(&self.file, &self.path) {
            self.file = Self::open(&self.path)?.file;
        }
        Ok(())
    }

    /// Writes the pending lines. After an error, those that were not written stay pending.
    fn write(&mut self) -> io::Result<()> {
        let mut written = 0;
        while written < self.pending.len() {
            match self.file.write(&self.pending[written..]) {
                Ok(0) => {
                    return self.roll_back_partial_line(written, io::ErrorKind::WriteZero.into());
                }
                Ok(len) => written += len,
                Err(error) => return self.roll_back_partial_line(written, error),
            }
        }
        self.pending.clear();
        Ok(())
    }

    /// Handles a write that failed after `written` bytes: truncates the file to its last whole
    /// line, so that the retry leaves no partial one. Always returns `error`.
    fn roll_back_partial_line(&mut self, written: usize, error: io::Error) -> io::Result<()> {
        let last_newline = self.pending[..written]
            .iter()
            .rposition(|&byte| byte == b'\n');
        let whole_lines = last_newline.map_or(0, |index| index + 1);
        let partial_line = (written - whole_lines) as u64;
        if partial_line == 0 || self.truncate_by(partial_line).is_ok() {
            self.pending.drain(..whole_lines);
        } else {
            // The partial line stays in the file, and the retry completes it.
            self.pending.drain(..written);
        }
        Err(error)
    }

    fn truncate_by(&self, bytes: u64) -> io::Result<()> {
        let len = self.file.metadata()?.len();
        self.file.set_len(len.saturating_sub(bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::read_to_string;

    use super::*;
    use crate::message::tests::frame;
    use crate::metrics::Metrics;
    use crate::publish::{Bus, Filter};

    /// Runs `writer` over a message from each of `streams`, and returns their lines.
    fn write(writer: JsonLines, streams: &[&str], max_bytes: u64) -> String {
        let counters = Metrics::new().unwrap().sink("log").counters();
        let bus = Bus::default();
        let (subscription, receiver) = bus.subscribe(Filter::default(), 1 << 20, counters.clone());
        for name in streams {
            bus.publish(&[frame(name)]);
        }
        drop(subscription);
        writer.run(receiver, &watch::channel(max_bytes).1, &counters);
        assert_eq!(counters.delivered.get(), streams.len() as u64);
        streams
            .iter()
            .map(|name| frame(name).to_json() + "\n")
            .collect()
    }

    #[test]
    fn appends_after_a_line_that_a_crash_cut_short() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        std::fs::write(&path, "{\"v\":").unwrap();
        let line = write(JsonLines::open(&path).unwrap(), &["a"], u64::MAX);
        assert_eq!(read_to_string(path).unwrap(), format!("{{\"v\":\n{line}"));
    }

    #[test]
    fn follows_logrotate_whether_it_moves_creates_or_truncates() {
        for (moves, empties) in [(true, false), (true, true), (false, true)] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("out.jsonl");
            std::fs::write(&path, "old\n").unwrap();
            let writer = JsonLines::open(&path).unwrap();
            if moves {
                std::fs::rename(&path, folder.path().join("moved")).unwrap();
            }
            if empties {
                File::create(&path).unwrap();
            }
            let line = write(writer, &["a"], u64::MAX);
            assert_eq!(read_to_string(path).unwrap(), line);
        }
    }

    #[test]
    fn is_down_while_a_write_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        let mut writer = JsonLines::open(&path).unwrap();
        // More than a pipe holds.
        writer.pending = vec![b'\n'; 2 << 20];
        let counters = Metrics::new().unwrap().sink("log").counters();
        let up = counters.up.clone();
        let bus = Bus::default();
        let (_subscription, receiver) = bus.subscribe(Filter::default(), 1 << 20, counters.clone());
        bus.publish(&[frame("a")]);
        std::thread::spawn(move || writer.run(receiver, &watch::channel(u64::MAX).1, &counters));
        let wait_for = |value| {
            let start = std::time::Instant::now();
            while up.get() != value {
                assert!(start.elapsed() < Duration::from_secs(120));
                std::thread::sleep(WRITE_INTERVAL);
            }
        };
        wait_for(0);
        let mut pipe = File::open(&path).unwrap();
        std::thread::spawn(move || io::copy(&mut pipe, &mut io::sink()));
        wait_for(1);
    }

    #[test]
    fn keeps_four_generations_within_its_bound() {
        let folder = tempfile::tempdir().unwrap();
        let path = |suffix| folder.path().join(format!("out.jsonl{suffix}"));
        let max_bytes = 4 * (frame("a").to_json().len() as u64 + 10);
        let lines = ["a", "b", "c", "d", "e", "f"]
            .map(|name| write(JsonLines::open(&path("")).unwrap(), &[name], max_bytes));
        let kept = [".3", ".2", ".1", ""].map(|suffix| read_to_string(path(suffix)).unwrap());
        assert_eq!(kept, lines[2..]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 4);
    }
}

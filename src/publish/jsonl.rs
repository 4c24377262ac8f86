//! The JSON Lines sink. Disks block, so it has a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tracing::{error, info};

use super::{MessageReceiver, rotation};
use crate::files;
use crate::metrics::SinkCounters;

/// The rest between writes, which turns thousands of messages a second into a few large writes.
const WRITE_INTERVAL: Duration = Duration::from_millis(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub struct FileSettings {
    pub path: PathBuf,
    /// Of the file and its older generations together.
    pub max_bytes: u64,
}

impl From<PathBuf> for FileSettings {
    fn from(path: PathBuf) -> Self {
        let max_bytes = 4_000_000_000;
        Self { path, max_bytes }
    }
}

pub struct JsonLines {
    path: PathBuf,
    file: File,
    /// Whole lines that the file has yet to take.
    pending: Vec<u8>,
}

impl JsonLines {
    /// Opens `path` to append to it, and makes its folder if need be.
    pub fn open(path: &Path) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            files::create_restricted_folder(folder)?;
        }
        let mut file =
            files::open_restricted(path, File::options().read(true).append(true).create(true))?;
        for older in rotation::older_generations(path) {
            files::restrict(&older);
        }
        // A crash may have left half a line, which must not spoil the next.
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            let mut last = [0];
            file.read_exact_at(&mut last, end)?;
            if last != *b"\n" {
                // A disk that is full is no reason not to start.
                let _ = file.write_all(b"\n");
            }
        }
        Ok(Self {
            path: path.to_owned(),
            file,
            pending: Vec::new(),
        })
    }

    /// Writes until the inbox ends. While the file takes nothing, messages wait in the inbox.
    pub fn run(
        mut self,
        mut inbox: MessageReceiver,
        max_bytes: &watch::Receiver<u64>,
        counters: &SinkCounters,
    ) {
        loop {
            let batch = inbox.blocking_next_batch();
            if batch.is_empty() {
                return;
            }
            for message in &batch {
                if let Some(receipt) = &message.receipt {
                    receipt.wait();
                }
                self.pending.extend(message.json.as_bytes());
                self.pending.push(b'\n');
            }
            let max_bytes = *max_bytes.borrow();
            if !self.write_patiently(&inbox, max_bytes, counters) {
                return error!("gave up: the messages that were waiting are lost");
            }
            counters.delivered.inc_by(batch.len() as u64);
            if !inbox.is_closed() {
                std::thread::sleep(WRITE_INTERVAL);
            }
        }
    }

    /// Tries until it works, or until the sink is closed.
    fn write_patiently(
        &mut self,
        inbox: &MessageReceiver,
        max_bytes: u64,
        counters: &SinkCounters,
    ) -> bool {
        let mut failing = false;
        while let Err(error) = self.rotate(max_bytes).and_then(|()| self.write()) {
            counters.errors.inc();
            counters.up.set(0);
            if !failing {
                error!("cannot write: {error}; messages wait until the queue is full");
            }
            failing = true;
            if inbox.is_closed() {
                return false;
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        counters.up.set(1);
        if failing {
            info!("writing again");
        }
        true
    }

    /// Goes on in a new file once the old one is full, or logrotate has moved it.
    fn rotate(&mut self, max_bytes: u64) -> io::Result<()> {
        rotation::make_room(&self.path, self.pending.len() as u64, max_bytes)?;
        if !rotation::is_at(&self.file, &self.path)? {
            self.file = Self::open(&self.path)?.file;
        }
        Ok(())
    }

    /// Writes as many whole lines as fit, and takes back a part of one.
    fn write(&mut self) -> io::Result<()> {
        let mut written = 0;
        while written < self.pending.len() {
            match self.file.write(&self.pending[written..]) {
                Ok(0) => return self.keep_after(written, io::ErrorKind::WriteZero.into()),
                Ok(len) => written += len,
                Err(error) => return self.keep_after(written, error),
            }
        }
        self.pending.clear();
        Ok(())
    }

    fn keep_after(&mut self, written: usize, error: io::Error) -> io::Result<()> {
        let ends_line = |&byte: &u8| byte == b'\n';
        let whole = self.pending[..written].iter().rposition(ends_line);
        let whole = whole.map_or(0, |end| end + 1);
        let part = (written - whole) as u64;
        let take_back = |len: u64| self.file.set_len(len.saturating_sub(part));
        let is_whole = part == 0 || (self.file.metadata().and_then(|m| take_back(m.len()))).is_ok();
        self.pending.drain(..if is_whole { whole } else { written });
        Err(error)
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
        let (subscription, inbox) = bus.subscribe(Filter::default(), 1 << 20, counters.clone());
        streams.iter().for_each(|name| bus.publish(&frame(name)));
        drop(subscription);
        writer.run(inbox, &watch::channel(max_bytes).1, &counters);
        assert_eq!(counters.delivered.get(), streams.len() as u64);
        (streams.iter().map(|name| frame(name).to_json() + "\n")).collect()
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

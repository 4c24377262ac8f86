//! The JSON Lines sink. Disks block, so it has a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use tracing::{error, info};

use super::Inbox;
use crate::metrics::SinkCounters;

/// The rest between writes, which turns thousands of messages a second into a few large writes.
const GATHER: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(500);

pub struct JsonLines {
    file: File,
    /// Whole lines that the file has yet to take.
    pending: Vec<u8>,
}

impl JsonLines {
    /// Opens `path` to append to it, and makes its folder if need be.
    pub fn open(path: &Path) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        let mut options = File::options();
        let mut file = options.read(true).append(true).create(true).open(path)?;
        // A crash may have left half a line, which must not spoil the next.
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            let mut last = [0];
            file.read_exact_at(&mut last, end)?;
            if last != *b"\n" {
                // A disk that is full is no reason not to start.
                let _ = file.write_all(b"\n");
            }
        }
        let pending = Vec::new();
        Ok(Self { file, pending })
    }

    /// Writes until the inbox ends. While the file takes nothing, messages wait in the inbox.
    pub fn run(mut self, mut inbox: Inbox, counters: &SinkCounters) {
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
            if !self.write_patiently(&inbox, counters) {
                return error!("gave up: the messages that were waiting are lost");
            }
            counters.delivered.inc_by(batch.len() as u64);
            if !inbox.is_closed() {
                std::thread::sleep(GATHER);
            }
        }
    }

    /// Tries until it works, or until the sink is closed.
    fn write_patiently(&mut self, inbox: &Inbox, counters: &SinkCounters) -> bool {
        let mut failing = false;
        while let Err(error) = self.write() {
            counters.errors.inc();
            if !failing {
                error!("cannot write: {error}; messages wait until the queue is full");
            }
            failing = true;
            if inbox.is_closed() {
                return false;
            }
            std::thread::sleep(RETRY);
        }
        if failing {
            info!("writing again");
        }
        true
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
    use super::*;
    use crate::metrics::Metrics;
    use crate::publish::message::tests::frame;
    use crate::publish::{Bus, Filter};

    #[test]
    fn appends_after_a_line_that_a_crash_cut_short() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        std::fs::write(&path, "{\"v\":").unwrap();
        let counters = Metrics::new().unwrap().sink("log").counters();
        let bus = Bus::default();
        let (subscription, inbox) = bus.subscribe(Filter::default(), 1 << 20, counters.clone());
        bus.publish(&frame("a"));
        drop(subscription);

        JsonLines::open(&path).unwrap().run(inbox, &counters);
        let expected = format!("{{\"v\":\n{}\n", frame("a").to_json());
        assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
        assert_eq!(counters.delivered.get(), 1);
    }
}

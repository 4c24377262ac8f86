//! Reading a source as a stream's task does.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use sightd::internals::frame::{Format, Frame, Location};
use sightd::internals::ingest::{
    Connection, DecodedFrame, DisconnectReason, ReadMode, Source, SourceSettings,
};

use crate::support::{TIMEOUT, isolated};

/// Settings with timeouts that a loaded machine does not reach.
pub fn settings(url: &str) -> SourceSettings {
    let mut settings = SourceSettings::new(Source::parse(url, Path::new("")).unwrap());
    settings.timeouts.packets = TIMEOUT;
    settings
}

/// For tests that wait for a timeout, or that must outlast one.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn with_short_timeouts(url: &str) -> SourceSettings {
    let mut settings = settings(url);
    settings.timeouts.packets = SHORT_TIMEOUT;
    settings
}

pub fn file_settings(path: &Path) -> SourceSettings {
    SourceSettings::new(Source::File(path.to_owned()))
}

/// Offline, so that a test which is slow to read still sees every frame.
pub fn open(settings: &SourceSettings) -> Connection {
    Connection::open(settings, None, ReadMode::Offline)
}

#[track_caller]
pub fn frames(connection: &Connection, count: usize) -> Vec<DecodedFrame> {
    (0..count)
        .map(|_| connection.next_blocking().unwrap())
        .collect()
}

#[track_caller]
pub fn first(settings: &SourceSettings) -> DecodedFrame {
    open(settings).next_blocking().unwrap()
}

pub fn until_end(connection: &Connection) -> (Vec<DecodedFrame>, DisconnectReason) {
    let (mut frames, start) = (Vec::new(), Instant::now());
    loop {
        assert!(start.elapsed() < TIMEOUT, "the connection does not end");
        match connection.next_blocking() {
            Ok(frame) => frames.push(frame),
            Err(end) => return (frames, end),
        }
    }
}

pub fn end_of(settings: &SourceSettings) -> DisconnectReason {
    until_end(&open(settings)).1
}

pub fn read_file(path: &Path) -> (Vec<DecodedFrame>, DisconnectReason) {
    until_end(&open(&file_settings(path)))
}

/// One component of a frame in host memory, without padding.
pub fn plane(frame: &Frame, component: usize) -> Vec<u8> {
    let (Location::Pageable(bytes) | Location::Pinned(bytes)) = frame.location() else {
        panic!("the frame is on the device");
    };
    plane_in(bytes, frame.format(), component)
}

pub fn plane_in(bytes: &[u8], format: &Format, component: usize) -> Vec<u8> {
    let component = format.components[component];
    let size = component.size(format.size);
    let rows = (0..size.height as usize).map(|y| component.offset + y * component.pitch);
    rows.flat_map(|row| (0..size.width as usize).map(move |x| row + x * component.step))
        .flat_map(|at| &bytes[at..at + format.depth.bytes()])
        .copied()
        .collect()
}

const ALONE: &str = "SIGHTD_TEST_ALONE";

/// For a test that needs a process to itself. In that process this gives the argument of
/// [`rerun_in_own_process`].
pub fn in_own_process() -> Option<String> {
    std::env::var(ALONE).ok()
}

/// A command that runs the calling test again, in a process of its own.
pub fn rerun_in_own_process(argument: &str) -> Command {
    let mut command = isolated(Command::new(std::env::current_exe().unwrap()));
    let test = std::thread::current().name().unwrap().to_owned();
    command
        .args([&test, "--exact", "--nocapture"])
        .env(ALONE, argument);
    command
}

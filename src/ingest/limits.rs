//! The process's limits on descriptors and threads, and how much of each is in use.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rustix::process::{self, Resource};

use super::{Source, SourceSettings, Transport};

/// A number of descriptors and of threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct PipelineCost {
    pub descriptors: u64,
    pub threads: u64,
}

impl PipelineCost {
    /// The most that one pipeline takes, with four threads for decoding a large picture.
    pub fn of(settings: &SourceSettings) -> Self {
        let (descriptors, threads) = match (&settings.source, settings.transport) {
            (Source::File(_), _) => (12, 8),
            (Source::Camera(_), Transport::Tcp) => (10, 10),
            (Source::Camera(_), Transport::Udp) => (20, 14),
        };
        Self {
            descriptors,
            threads,
        }
    }
}

impl std::iter::Sum for PipelineCost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |sum, cost| Self {
            descriptors: sum.descriptors + cost.descriptors,
            threads: sum.threads + cost.threads,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error(
        "the limit on open files (RLIMIT_NOFILE) is {0}; \
         raise it with LimitNOFILE= in the unit, or `ulimit -n`"
    )]
    OpenFiles(u64),
    #[error(
        "the user's limit on threads (RLIMIT_NPROC) is {0}; \
         raise it with LimitNPROC= in the unit, or `ulimit -u`"
    )]
    UserThreads(u64),
    #[error(
        "the cgroup's limit on threads (pids.max) is {0}; \
         raise it with TasksMax= in the unit, or the container's --pids-limit"
    )]
    CgroupThreads(u64),
}

/// What is left under one limit.
#[derive(Clone, Copy, Debug)]
pub struct Headroom {
    pub limit: Limit,
    free: u64,
}

impl Headroom {
    /// One for each limit that applies to this process.
    pub fn measure() -> Vec<Self> {
        let mut all = Vec::from_iter(open_files().into_iter().chain(user_threads()));
        all.extend(cgroup_threads());
        all
    }

    /// Keeps a margin for all that is not a pipeline: HTTP clients, sinks, evidence, thread pools.
    fn new(limit: Limit, used: u64) -> Self {
        let (most, margin) = match limit {
            Limit::OpenFiles(most) => (most, (most / 16).clamp(24, 1024)),
            Limit::UserThreads(most) | Limit::CgroupThreads(most) => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                (most, (most / 16).clamp(16, 512) + cores as u64)
            }
        };
        let free = most.saturating_sub(used).saturating_sub(margin);
        Self { limit, free }
    }

    pub fn fits(&self, cost: PipelineCost) -> bool {
        self.share_of(cost) <= self.free
    }

    pub(super) fn take(&mut self, cost: PipelineCost) {
        self.free = self.free.saturating_sub(self.share_of(cost));
    }

    fn share_of(&self, cost: PipelineCost) -> u64 {
        match self.limit {
            Limit::OpenFiles(_) => cost.descriptors,
            Limit::UserThreads(_) | Limit::CgroupThreads(_) => cost.threads,
        }
    }
}

fn open_files() -> Option<Headroom> {
    let most = process::getrlimit(Resource::Nofile).current?;
    let used = match fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries.count() as u64,
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        // Listing them takes a descriptor too.
        Err(_) => most,
    };
    Some(Headroom::new(Limit::OpenFiles(most), used))
}

/// This limit counts the threads of all the user's processes, and does not bind root.
fn user_threads() -> Option<Headroom> {
    let user = process::getuid();
    let most = process::getrlimit(Resource::Nproc).current?;
    if user.is_root() {
        return None;
    }
    let threads_of = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let field = |name: &str| {
            let values = status.lines().find_map(|line| line.strip_prefix(name))?;
            values.split_whitespace().next()?.parse::<u64>().ok()
        };
        field("Threads:").filter(|_| field("Uid:") == Some(user.as_raw().into()))
    };
    let processes = fs::read_dir("/proc").ok()?.flatten();
    let used = processes.filter_map(threads_of).sum();
    Some(Headroom::new(Limit::UserThreads(most), used))
}

/// The limits of this process's cgroup and of its ancestors, in version 1 or 2.
fn cgroup_threads() -> Vec<Headroom> {
    let number = |path: &Path| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut all = Vec::new();
    for line in memberships.lines() {
        let (root, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (Path::new("/sys/fs/cgroup"), group),
            [_, "pids", group] => (Path::new("/sys/fs/cgroup/pids"), group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join(group);
            if let Some(most) = number(&folder.join("pids.max"))
                && let Some(used) = number(&folder.join("pids.current"))
            {
                all.push(Headroom::new(Limit::CgroupThreads(most), used));
            }
        }
    }
    all
}

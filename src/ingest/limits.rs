//! The process's limits on descriptors and threads, and how much of each is in use.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rustix::process::{self, Resource};

use crate::source::Limit;

/// A number of descriptors and of threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct PipelineCost {
    pub descriptors: u64,
    pub threads: u64,
}

impl std::iter::Sum for PipelineCost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |sum, cost| Self {
            descriptors: sum.descriptors + cost.descriptors,
            threads: sum.threads + cost.threads,
        })
    }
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
        let (max, margin) = match limit {
            Limit::OpenFiles(max) => (max, (max / 16).clamp(24, 1024)),
            Limit::UserThreads(max) | Limit::CgroupThreads(max) => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                (max, (max / 16).clamp(16, 512) + cores as u64)
            }
        };
        let free = max.saturating_sub(used).saturating_sub(margin);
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
    let max = process::getrlimit(Resource::Nofile).current?;
    let used = match fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries.count() as u64,
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        // Listing them takes a descriptor too.
        Err(_) => max,
    };
    Some(Headroom::new(Limit::OpenFiles(max), used))
}

/// This limit counts the threads of all the user's processes, and does not bind root.
fn user_threads() -> Option<Headroom> {
    let user = process::getuid();
    let max = process::getrlimit(Resource::Nproc).current?;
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
    Some(Headroom::new(Limit::UserThreads(max), used))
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
            if let Some(max) = number(&folder.join("pids.max"))
                && let Some(used) = number(&folder.join("pids.current"))
            {
                all.push(Headroom::new(Limit::CgroupThreads(max), used));
            }
        }
    }
    all
}

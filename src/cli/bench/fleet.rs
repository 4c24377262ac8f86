//! `sightd bench fleet`: many nodes without cameras, in one process, against a real NATS.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::fleet::{self, CameraList, Fleet, FleetSettings, HeldLeases};
use crate::spec::limits;

const SETTLE_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A config whose [fleet] says where NATS is. Its own bucket is not touched
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(3..=500))]
    nodes: u16,
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=limits::STREAMS as i64))]
    cameras: u32,
}

#[derive(Serialize)]
pub struct Report {
    nodes: u16,
    cameras: u32,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    event: &'static str,
    /// The time until each camera had one owner, and each node its share.
    seconds: f64,
    /// The number of cameras whose lease changed.
    moved: usize,
}

struct Trial {
    settings: FleetSettings,
    cameras: Arc<CameraList>,
    count: usize,
    nodes: Vec<Fleet>,
    leases: HeldLeases,
    steps: Vec<Step>,
}

impl Args {
    pub async fn run(&self) -> Result<Report> {
        let settings = FleetSettings {
            bucket: format!("sightd-bench-{:08x}", fastrand::u32(..)),
            capacity: None,
            ..crate::cli::fleet::load(&self.config)?.0
        };
        fleet::check(&settings).await?;
        let names = (0..self.cameras).map(|number| (format!("camera-{number}"), 1));
        let mut trial = Trial {
            settings,
            cameras: Arc::new(CameraList::new(names)),
            count: self.cameras as usize,
            nodes: Vec::new(),
            leases: HeldLeases::new(),
            steps: Vec::new(),
        };
        let result = trial.run_scenario(self.nodes).await;
        // A node that kept running would recreate the bucket.
        trial.nodes.clear();
        let removed = fleet::delete_bucket(&trial.settings).await;
        removed.with_context(|| format!("the bucket {} is left", trial.settings.bucket))?;
        result?;
        Ok(Report {
            nodes: self.nodes,
            cameras: self.cameras,
            steps: trial.steps,
        })
    }
}

impl Trial {
    async fn run_scenario(&mut self, nodes: u16) -> Result<()> {
        let start = Instant::now();
        self.nodes = try_join_all((0..nodes).map(|number| self.join(number))).await?;
        self.settle("all nodes start", start).await?;

        let start = Instant::now();
        drop(self.nodes.pop());
        self.settle("one dies", start).await?;

        let start = Instant::now();
        let joined = self.join(nodes).await?;
        self.nodes.push(joined);
        self.settle("one joins", start).await?;

        let start = Instant::now();
        self.nodes.swap_remove(0).leave().await;
        self.settle("one stops", start).await
    }

    async fn join(&self, number: u16) -> Result<Fleet> {
        let settings = FleetSettings {
            node: format!("node-{number}"),
            ..self.settings.clone()
        };
        Ok(Fleet::join(&settings, self.cameras.clone(), None).await?)
    }

    async fn settle(&mut self, event: &'static str, start: Instant) -> Result<()> {
        let leases = loop {
            if let Some(leases) = self.settled_leases() {
                break leases;
            }
            ensure!(
                start.elapsed() < SETTLE_TIMEOUT,
                "the fleet did not come to rest after \"{event}\""
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let seconds = start.elapsed().as_secs_f64();
        let moved = leases
            .iter()
            .filter(|(camera, lease)| self.leases.get(*camera) != Some(lease));
        self.steps.push(Step {
            event,
            seconds,
            moved: moved.count(),
        });
        self.leases = leases;
        Ok(())
    }

    /// All leases, as the nodes themselves see them, if each camera has one owner and the shares
    /// are even.
    fn settled_leases(&self) -> Option<HeldLeases> {
        let held_leases: Vec<_> = self.nodes.iter().map(Fleet::held_leases).collect();
        let counts: Vec<_> = held_leases.iter().map(|held| held.borrow().len()).collect();
        let min_share = self.count / self.nodes.len();
        let is_even = counts
            .iter()
            .all(|count| (min_share..=min_share + 1).contains(count));
        if !is_even || counts.iter().sum::<usize>() != self.count {
            return None;
        }
        let leases: HeldLeases = held_leases
            .iter()
            .flat_map(|held| held.borrow().clone())
            .collect();
        (leases.len() == self.count).then_some(leases)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} nodes, {} cameras\n", self.nodes, self.cameras)?;
        writeln!(
            f,
            "{:<18}{:>16}{:>16}",
            "", "at rest after, s", "cameras moved"
        )?;
        for Step {
            event,
            seconds,
            moved,
        } in &self.steps
        {
            writeln!(f, "{event:<18}{seconds:>16.1}{moved:>16}")?;
        }
        Ok(())
    }
}

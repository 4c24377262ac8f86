//! Gives the fleet's leases to the reconciler, and this node's load to the fleet.
//!
//! Both are tasks of their own, so that a reload that loads a model does not delay a failover.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::reconciler::Reconciler;
use crate::camera::Services;
use crate::fleet::{Fleet, FleetSettings, Load, NodeState};
use crate::metrics::{CameraState, FleetStats};
use crate::spec::Config;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Membership {
    pub fleet: Fleet,
    _tasks: JoinSet<()>,
}

impl Membership {
    pub async fn join(
        settings: &FleetSettings,
        config: &Config,
        state_folder: PathBuf,
        reconciler: &Arc<Mutex<Reconciler>>,
        Services { metrics, .. }: &Services,
    ) -> Result<Self> {
        let joined = Fleet::join(settings, config.cameras(), Some(state_folder)).await;
        let fleet = joined.context("cannot join the fleet")?;
        let scraped = fleet.clone();
        metrics.export_fleet(move || fleet_stats(&scraped))?;
        let mut tasks = JoinSet::new();
        tasks.spawn(follow_leases(fleet.clone(), reconciler.clone()));
        tasks.spawn(report_load(fleet.clone(), reconciler.clone()));
        Ok(Self {
            fleet,
            _tasks: tasks,
        })
    }
}

async fn follow_leases(fleet: Fleet, reconciler: Arc<Mutex<Reconciler>>) {
    let mut held_leases = fleet.held_leases();
    held_leases.mark_changed();
    while held_leases.changed().await.is_ok() {
        let mut reconciler = reconciler.lock().await;
        let held = held_leases.borrow_and_update().clone();
        reconciler.set_leases(held).await;
    }
}

async fn report_load(fleet: Fleet, reconciler: Arc<Mutex<Reconciler>>) {
    let mut last = (Instant::now(), 0);
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        let (mut up, mut fps, mut dropped) = (0, 0.0, 0);
        for status in reconciler.lock().await.statuses() {
            up += usize::from(status.state == CameraState::Up);
            fps += status.fps;
            dropped += status.dropped;
        }
        let (then, before) = std::mem::replace(&mut last, (Instant::now(), dropped));
        let dropped_fps = dropped.saturating_sub(before) as f32 / then.elapsed().as_secs_f32();
        fleet.set_load(Load {
            up,
            fps: fps.round() as u32,
            dropped_fps: dropped_fps.round() as u32,
        });
    }
}

fn fleet_stats(fleet: &Fleet) -> FleetStats {
    let overview = fleet.overview();
    let lost = overview.names(|node| node.state == NodeState::Lost).len();
    FleetStats {
        is_up: overview.trouble.is_none(),
        nodes: overview.nodes.len() - lost,
        lost,
        differing: overview.names(|node| node.differs).len(),
        listed: overview.listed,
        held: fleet.held_leases().borrow().len(),
        unowned: overview.unowned,
        beyond_capacity: overview.beyond_capacity,
    }
}

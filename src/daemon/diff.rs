//! The difference between what a node runs and what it should run. Nothing here has side effects.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::classifiers::ClassifierSet;
use crate::analysis::settings::StreamSettings;
use crate::camera::StopReason;
use crate::fleet::{FleetSettings, HeldLeases};
use crate::infer::ModelSettings;
use crate::message::LeaseEpoch;
use crate::spec::{Config, StreamChange, StreamConfig};

/// What identifies a loaded model.
#[derive(Clone, PartialEq)]
pub struct ModelVersion<S = ModelSettings> {
    pub settings: S,
    /// When its files were modified, so that a reload sees a file that was replaced under its name.
    pub modified: Vec<Option<SystemTime>>,
}

impl<S> ModelVersion<S> {
    pub fn new(settings: S, files: &[PathBuf]) -> Self {
        let modified = files
            .iter()
            .map(|file| file.metadata().ok()?.modified().ok());
        Self {
            settings,
            modified: modified.collect(),
        }
    }
}

/// All that decides which streams a node runs, and how.
#[derive(Clone, Default)]
pub struct Workload {
    pub config: Arc<Config>,
    /// By the name of the detector. A motion detector has none.
    pub models: Arc<BTreeMap<String, ModelVersion>>,
    pub classifiers: ClassifierSet,
    /// In a fleet, only the streams with a lease run.
    pub leases: Option<HeldLeases>,
}

impl Workload {
    pub fn lease(&self, name: &str) -> Option<LeaseEpoch> {
        self.leases.as_ref()?.get(name).copied()
    }

    /// The stream `name`, if it runs on this node.
    fn stream(&self, name: &str) -> Option<&StreamConfig> {
        let may_run = self.leases.is_none() || self.lease(name).is_some();
        self.enabled_stream(name).filter(|_| may_run)
    }

    fn enabled_stream(&self, name: &str) -> Option<&StreamConfig> {
        self.config
            .streams
            .get(name)
            .filter(|stream| stream.enabled)
    }

    /// The streams that run on this node.
    fn streams(&self) -> Vec<(&String, &StreamConfig)> {
        let Some(leases) = &self.leases else {
            return self.config.enabled_streams().collect();
        };
        let held = leases
            .keys()
            .filter_map(|name| Some((name, self.enabled_stream(name)?)));
        held.collect()
    }
}

/// What to do to which streams. A stream that is in none of the lists is left alone.
#[derive(Debug, Default, PartialEq)]
pub struct Difference {
    pub stop: Vec<(String, StopReason)>,
    pub start: Vec<String>,
    pub update: Vec<(String, StreamChange)>,
}

pub fn diff(running: &Workload, wanted: &Workload) -> Difference {
    let mut difference = Difference::default();
    for (name, _) in running.streams() {
        if wanted.enabled_stream(name).is_none() {
            difference.stop.push((name.clone(), StopReason::Stopped));
        } else if wanted.stream(name).is_none() {
            difference.stop.push((name.clone(), StopReason::HandedOver));
        }
    }
    for (name, new) in wanted.streams() {
        let Some(old) = running.stream(name) else {
            difference.start.push(name.clone());
            continue;
        };
        let mut change = own_change(old, new).max(detectors_change(running, old, wanted, new));
        if running.lease(name) != wanted.lease(name)
            || running.classifiers.of(old) != wanted.classifiers.of(new)
        {
            change = change.max(StreamChange::Rules);
        }
        if change != StreamChange::None {
            difference.update.push((name.clone(), change));
        }
    }
    difference
}

/// What the difference in a stream's own settings needs.
fn own_change(old: &StreamConfig, new: &StreamConfig) -> StreamChange {
    // No `..`, so that a new setting does not compile until it is classified here.
    let StreamConfig {
        enabled: _,
        source,
        evidence_source,
        analysis,
        detectors: _,
        classifiers: _,
        rules,
        clip,
        idle,
        health,
    } = new;
    let StreamSettings {
        flow,
        max_size,
        priority,
        gpu,
        kernel,
        picture,
    } = analysis;
    let before = &old.analysis;
    if *source != old.source {
        StreamChange::Connection
    } else if *flow != before.flow
        || *max_size != before.max_size
        || *gpu != before.gpu
        || *kernel != before.kernel
        || *picture != before.picture
    {
        StreamChange::Analyser
    } else if *priority != before.priority || *idle != old.idle {
        StreamChange::Tuning
    } else if *evidence_source != old.evidence_source
        || *rules != old.rules
        || *clip != old.clip
        || *health != old.health
    {
        StreamChange::Rules
    } else {
        StreamChange::None
    }
}

/// What the difference in a stream's detectors needs. An analyser knows them by their positions.
fn detectors_change(
    running: &Workload,
    old: &StreamConfig,
    wanted: &Workload,
    new: &StreamConfig,
) -> StreamChange {
    if old.detectors.len() != new.detectors.len() {
        return StreamChange::Analyser;
    }
    let change = |(old, new): (&String, &String)| {
        if running.models.get(old) != wanted.models.get(new) {
            StreamChange::Analyser
        } else if old != new
            || running.config.detectors.get(old) != wanted.config.detectors.get(new)
        {
            StreamChange::Tuning
        } else {
            StreamChange::None
        }
    };
    let changes = old.detectors.iter().zip(&new.detectors).map(change);
    changes.max().unwrap_or(StreamChange::None)
}

/// Fails if `wanted` changes a setting that only a restart can change.
pub fn check_reloadable(running: &Config, wanted: &Config) -> Result<()> {
    ensure!(
        wanted.server == running.server && wanted.compute == running.compute,
        "[server] and [compute] change only with a restart"
    );
    ensure!(
        wanted.storage == running.storage,
        "[storage] changes only with a restart"
    );
    let without_capacity = |config: &Config| {
        config.fleet.clone().map(|fleet| FleetSettings {
            capacity: None,
            ..fleet
        })
    };
    ensure!(
        without_capacity(wanted) == without_capacity(running),
        "[fleet], with its password and certificates, changes only with a restart, but for its `capacity`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::spec::SecretFiles;

    /// The stream `gate` uses the detectors `net` and `motion`, and `yard` uses none.
    const BASE: &str = "\
        [detectors.net]\nkind = 'onnx'\nmodel = 'hf://owner/net'\n#net\n\
        [detectors.twin]\nkind = 'onnx'\nmodel = 'hf://owner/net'\n\
        [detectors.motion]\nkind = 'motion'\n#motion\n\
        [streams.gate]\nurl = 'rtsp://gate.example'\ndetectors = ['net', 'motion']\n#gate\n\
        [streams.yard]\nurl = 'rtsp://yard.example'\ndetectors = []\n";

    fn workload(text: &str) -> Workload {
        let folder = tempfile::TempDir::new().unwrap();
        let path = folder.path().join("sightd.toml");
        std::fs::write(&path, text).unwrap();
        let config = Config::load(&path, SecretFiles::Read).unwrap();
        let models = config.detectors.iter().filter_map(|(name, detector)| {
            let (settings, modified) = (detector.model()?, Vec::new());
            Some((name.clone(), ModelVersion { settings, modified }))
        });
        Workload {
            models: Arc::new(models.collect()),
            config: Arc::new(config),
            ..Workload::default()
        }
    }

    fn with_leases(text: &str, leases: &[(&str, u64)]) -> Workload {
        let leased = Timestamp::UNIX_EPOCH;
        let lease = |&(name, lease): &(&str, u64)| (name.to_owned(), LeaseEpoch { lease, leased });
        Workload {
            leases: Some(leases.iter().map(lease).collect()),
            ..workload(text)
        }
    }

    fn update_of_gate(change: StreamChange) -> Difference {
        Difference {
            update: vec![("gate".into(), change)],
            ..Difference::default()
        }
    }

    #[test]
    fn the_same_settings_need_nothing_however_they_are_written() {
        for wanted in [BASE, &BASE.replace("#gate", "priority = 1")] {
            let difference = diff(&workload(BASE), &workload(wanted));
            assert_eq!(difference, Difference::default());
        }
    }

    #[test]
    fn each_change_costs_only_its_own_stream_and_no_more_than_it_needs() {
        use StreamChange::{Analyser, Connection, Rules, Tuning};
        for (old, new, change) in [
            ("#gate", "lines.a.points = [[0, 0], [1, 1]]", Rules),
            ("#gate", "health = []", Rules),
            ("#gate", "clip_after_seconds = 1", Rules),
            ("#gate", "priority = 2", Tuning),
            ("#gate", "priority = 2\nhealth = []", Tuning),
            ("#net", "threshold = 0.7", Tuning),
            ("#net", "fps = 1", Tuning),
            ("#net", "labels = ['car']", Tuning),
            ("#net", "skip_still = true", Tuning),
            ("#motion", "threshold = 40", Tuning),
            ("['net', 'motion']", "['twin', 'motion']", Tuning),
            ("['net', 'motion']", "['motion', 'net']", Analyser),
            ("['net', 'motion']", "['net']", Analyser),
            ("#net", "provider = 'cpu'", Analyser),
            ("owner/net", "owner/other", Analyser),
            ("#gate", "max_size = [64, 64]\npriority = 2", Analyser),
            ("#gate", "flow.engine = 'sparse'", Analyser),
            ("#gate", "device = 1", Analyser),
            ("#gate", "password = 'new'", Connection),
            ("gate.example", "door.example", Connection),
        ] {
            let difference = diff(&workload(BASE), &workload(&BASE.replace(old, new)));
            assert_eq!(difference, update_of_gate(change), "{new}");
        }
    }

    #[test]
    fn a_model_file_that_was_replaced_needs_a_new_analyser() {
        let running = workload(BASE);
        let mut wanted = running.clone();
        let model = Arc::make_mut(&mut wanted.models).get_mut("net").unwrap();
        model.modified.push(Some(SystemTime::UNIX_EPOCH));
        let difference = diff(&running, &wanted);
        assert_eq!(difference, update_of_gate(StreamChange::Analyser));
    }

    #[test]
    fn streams_start_and_stop_with_the_config() {
        let started = diff(&Workload::default(), &workload(BASE));
        assert_eq!(started.start, ["gate", "yard"]);
        let renamed = workload(&BASE.replace("streams.yard", "streams.shed"));
        let expected = Difference {
            stop: vec![("yard".into(), StopReason::Stopped)],
            start: vec!["shed".into()],
            update: Vec::new(),
        };
        assert_eq!(diff(&workload(BASE), &renamed), expected);
    }

    #[test]
    fn in_a_fleet_a_stream_runs_only_while_it_is_listed_and_leased() {
        let running = with_leases(BASE, &[("gate", 1), ("unlisted", 1)]);
        assert_eq!(diff(&with_leases(BASE, &[]), &running).start, ["gate"]);

        let swapped = Difference {
            stop: vec![("gate".into(), StopReason::HandedOver)],
            start: vec!["yard".into()],
            update: Vec::new(),
        };
        assert_eq!(diff(&running, &with_leases(BASE, &[("yard", 2)])), swapped);

        let leased_again = diff(&running, &with_leases(BASE, &[("gate", 2)]));
        assert_eq!(leased_again, update_of_gate(StreamChange::Rules));

        let removed = diff(&running, &with_leases("", &[("gate", 1)]));
        assert_eq!(removed.stop, [("gate".into(), StopReason::Stopped)]);
    }

    #[test]
    fn only_the_capacity_of_the_fixed_sections_is_reloadable() {
        let fleet = "[fleet]\nurl = 'nats://broker.example'\nnode = 'a'\n";
        let running = workload(fleet).config;
        for (more, is_reloadable) in [
            ("capacity = 3", true),
            ("password = 'new'", false),
            ("[server]\nlisten = '127.0.0.1:1'", false),
            ("[storage]\nevents_days = 1", false),
            ("[compute]\nbackend = 'cpu'", false),
        ] {
            let wanted = workload(&format!("{fleet}{more}")).config;
            let checked = check_reloadable(&running, &wanted);
            assert_eq!(checked.is_ok(), is_reloadable, "{more}");
        }
    }
}

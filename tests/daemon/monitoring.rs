//! deploy/monitoring against a real Prometheus. NVML is a stand-in, built from tests/support/nvml.c.

use std::fs::File;
use std::process::{Child, Command};

use serde_json::Value;

use crate::brokers::{Broker, PASSWORD, USER};
use crate::end_to_end::{assert_documented, assert_prometheus_accepts};
use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, port_after, stream};
use crate::support::tools::compile_library;
use crate::support::{sightd, succeeds, wait_for, wait_until};

const SCRAPE: &str = include_str!("../../deploy/monitoring/prometheus.yml");
const ALERTS: &str = include_str!("../../deploy/monitoring/alerts.yml");
const CASES: &str = include_str!("../../deploy/monitoring/alerts.test.yml");
const GRAFANA: &str = include_str!("../../deploy/monitoring/grafana.json");

struct Prometheus {
    child: Child,
    port: u16,
}

impl Prometheus {
    fn scraping(
        Daemon {
            workspace, port, ..
        }: &Daemon,
    ) -> Self {
        let scrape = SCRAPE.replace(":9750", &format!(":{port}"));
        workspace.write("prometheus.yml", &scrape.replace("15s", "500ms"));
        workspace.write("alerts.yml", ALERTS);
        let child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"])
            .arg("--web.listen-address=127.0.0.1:0")
            .current_dir(workspace.path(""))
            .stderr(File::create(workspace.path("prometheus.log")).unwrap())
            .spawn()
            .unwrap();
        let mut prometheus = Self { child, port: 0 };
        prometheus.port = wait_for("Prometheus to be ready", || {
            let log = std::fs::read_to_string(workspace.path("prometheus.log")).unwrap();
            port_after(&log, "Listening on").filter(|_| log.contains("Server is ready"))
        });
        prometheus
    }

    fn values(&self, query: &str) -> Vec<f64> {
        let answer = succeeds(
            Command::new("curl")
                .args([
                    "--noproxy",
                    "*",
                    "--data-urlencode",
                    &format!("query={query}"),
                ])
                .arg(format!("http://127.0.0.1:{}/api/v1/query", self.port)),
        );
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
        answer["data"]["result"]
            .as_array()
            .unwrap()
            .iter()
            .map(value)
            .collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The queries of the panels, and the series that the variables take their values from.
fn grafana_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(GRAFANA).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter();
    let sources = variables.filter_map(|variable| {
        let arguments = variable["query"].as_str()?.strip_prefix("label_values(")?;
        Some(arguments.rsplit_once(',')?.0)
    });
    let filled_in = |query: &str| {
        let query = query.replace("$instance", ".+").replace("$stream", ".+");
        query
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h")
    };
    let of_panels = targets.map(|target| target["expr"].as_str().unwrap());
    of_panels.chain(sources).map(filled_in).collect()
}

fn start_with_nvml(nats: &Broker) -> Daemon {
    let workspace = Workspace::new("cpu").with_ball();
    let source = include_str!("../support/nvml.c");
    compile_library(&workspace.path("libnvidia-ml.so.1"), source, &[]);
    let mut command = sightd();
    command.env("LD_LIBRARY_PATH", workspace.path(""));
    let rules = format!("lines.door.points = [[0.5, 0], [0.5, 1]]\nzones.all.{WHOLE_FRAME}\n");
    let streams = [
        stream("gate", "ball.mkv"),
        rules,
        stream("gone", "gone.mkv"),
    ]
    .concat();
    let fleet = format!(
        "[fleet]\nurl = 'nats://{USER}:{PASSWORD}@{}'\n",
        nats.address
    );
    workspace.start_with(&format!("{SINK}{fleet}{streams}"), &mut command)
}

#[test]
fn every_query_of_the_grafana_dashboard_returns_data() {
    let nats = Broker::nats(false);
    let daemon = start_with_nvml(&nats);
    let prometheus = Prometheus::scraping(&daemon);
    let queries = grafana_queries();
    assert_eq!(queries.len(), GRAFANA.matches("\"expr\"").count() + 2);
    for query in &queries {
        wait_until(query, || {
            prometheus
                .values(query)
                .iter()
                .any(|value| value.is_finite())
        });
    }

    let gpus = |name| daemon.series(&format!("sightd_gpu_{name}"), "gpu=");
    assert_eq!(gpus("memory_used_bytes"), [1000.0, 1001.0]);
    assert_eq!(gpus("memory_size_bytes"), [8000.0, 8000.0]);
    assert_eq!(gpus("utilization_ratio"), [0.25]);
    assert_eq!(gpus("decoder_utilization_ratio"), [0.75]);
    let scrape = daemon.get("/metrics");
    assert_prometheus_accepts(&scrape);
    assert_documented(&scrape);

    // The rules' own cases make up their series, so a misspelt name would pass them.
    let words = ALERTS.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("sightd_")) {
        assert!(!prometheus.values(name).is_empty(), "{name}");
    }
    wait_until("an alert for the missing camera", || {
        prometheus.values(r#"ALERTS{alertname="SightdCameraDown",stream="gone"}"#) == [1.0]
    });
}

#[test]
fn every_alert_passes_its_cases() {
    let workspace = Workspace::new("cpu");
    workspace.write("alerts.yml", ALERTS);
    workspace.write("cases.yml", CASES);
    succeeds(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(workspace.path("cases.yml")),
    );
    let manual = include_str!("../../docs/guide/monitoring.md");
    for name in ALERTS
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(CASES.contains(&format!("\"{name}\"")), "{name} has no case");
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

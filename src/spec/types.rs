//! The config as the user wrote it: serde types with one field for each key.
//!
//! A key that was left out is `None`, a path is as it was typed, and no value has been checked
//! beyond its type. The types deserialise from TOML and from JSON, and serialise to TOML.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Sensitive;
use super::alert_types::AlertSpec;
use super::classifier_types::{AttributesSpec, ClassifierSpec};
use crate::analysis::settings::FlowEngine;
use crate::backend::BackendChoice;
use crate::backend::onnx::Provider;
use crate::frame::{Matrix, Range};
use crate::health::Condition;
use crate::infer::Regions;
use crate::ingest::{Auth, Decode, Idle, Transport};
use crate::message::Kind;
use crate::model::network::{ColourOrder, Layout, Normalization, Precision, Resize};
use crate::ops::flow::Quality;
use crate::ops::hardware_flow::Preset;
use crate::publish::{Attach, DeliveryOrder};
use crate::rules::Anchor;

/// One config file. Its relative paths start from that file's folder.
///
/// The tables are boxed because a config may have thousands of files with one stream each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub server: Option<Box<ServerSpec>>,
    pub storage: Option<Box<StorageSpec>>,
    pub compute: Option<Box<ComputeSpec>>,
    pub fleet: Option<Box<FleetSpec>>,
    pub search: Option<Box<SearchSpec>>,
    pub defaults: Option<Box<StreamSpec>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub detectors: BTreeMap<String, DetectorSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub classifiers: BTreeMap<String, ClassifierSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub streams: BTreeMap<String, Box<StreamSpec>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sinks: BTreeMap<String, SinkSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub alerts: BTreeMap<String, AlertSpec>,
}

impl Spec {
    pub(super) const SECTIONS: [&str; 11] = [
        "server",
        "storage",
        "compute",
        "fleet",
        "search",
        "defaults",
        "detectors",
        "classifiers",
        "streams",
        "sinks",
        "alerts",
    ];

    /// TOML that deserialises to this spec. Every other way to serialise it redacts the passwords
    /// and the URLs.
    pub fn to_toml_with_secrets(&self) -> Result<Sensitive, toml::ser::Error> {
        let mut revealed = self.clone();
        for value in revealed.sensitive_values() {
            value.reveal();
        }
        toml::to_string(&revealed).map(Sensitive::from)
    }

    fn sensitive_values(&mut self) -> Vec<&mut Sensitive> {
        let mut values = Vec::new();
        for stream in self.streams.values_mut().chain(&mut self.defaults) {
            values.extend(stream.sensitive_values());
        }
        if let Some(fleet) = &mut self.fleet {
            values.extend(fleet.url.as_mut_slice());
            values.extend(&mut fleet.password);
        }
        for sink in self.sinks.values_mut() {
            match sink {
                SinkSpec::Jsonl(_) => {}
                SinkSpec::Mqtt(sink) => {
                    values.push(&mut sink.url);
                    values.extend(&mut sink.password);
                }
                SinkSpec::Nats(sink) => {
                    values.extend(sink.url.as_mut_slice());
                    values.extend(&mut sink.password);
                }
                SinkSpec::Webhook(sink) => {
                    values.push(&mut sink.url);
                    values.extend(&mut sink.password);
                    values.extend(&mut sink.secret);
                    values.extend(&mut sink.template);
                    values.extend(sink.headers.iter_mut().flat_map(BTreeMap::values_mut));
                }
            }
        }
        values
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerSpec {
    pub listen: Option<String>,
    pub metrics_listen: Option<String>,
    pub state_dir: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub token_env: Option<String>,
    pub admin_token_file: Option<PathBuf>,
    pub admin_token_env: Option<String>,
    pub events_token_file: Option<PathBuf>,
    pub events_token_env: Option<String>,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchSpec {
    pub enabled: Option<bool>,
    pub model: Option<PathBuf>,
    pub provider: Option<Provider>,
    pub labels: Option<Vec<String>>,
    pub days: Option<f64>,
    pub megabytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StorageSpec {
    pub events_days: Option<f64>,
    pub events_megabytes: Option<u64>,
    pub evidence_days: Option<f64>,
    pub evidence_megabytes: Option<u64>,
    pub counts_days: Option<f64>,
    pub counts_megabytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ComputeSpec {
    pub backend: Option<BackendChoice>,
    pub devices: Option<Devices>,
    pub deadline_seconds: Option<f64>,
    pub cache_dir: Option<PathBuf>,
    pub max_decoders: Option<u32>,
    pub software_decode_threads: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expected \"all\", or a list of GPU numbers such as [0, 1]"
)]
pub enum Devices {
    Word(String),
    Numbers(Vec<u32>),
}

/// `[streams.NAME]`, and `[defaults]`, which has no `url`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StreamSpec {
    pub url: Option<Sensitive>,
    pub evidence_url: Option<Sensitive>,
    pub enabled: Option<bool>,
    pub detectors: Option<Vec<String>>,
    pub classifiers: Option<Vec<String>>,
    pub detect: Option<Vec<String>>,
    pub model: Option<PathBuf>,
    pub threshold: Option<f32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub thresholds: BTreeMap<String, f32>,
    pub username: Option<String>,
    pub password: Option<Sensitive>,
    pub password_file: Option<PathBuf>,
    pub password_env: Option<String>,
    pub auth: Option<Auth>,
    pub transport: Option<Transport>,
    pub tls_fingerprint: Option<String>,
    pub decode: Option<Decode>,
    pub idle: Option<Idle>,
    pub range: Option<Range>,
    pub matrix: Option<Matrix>,
    pub rotate: Option<i64>,
    pub packet_timeout_seconds: Option<f64>,
    pub picture_timeout_seconds: Option<f64>,
    pub priority: Option<u32>,
    pub device: Option<u32>,
    pub max_size: Option<Vec<u32>>,
    pub flow: Option<FlowSpec>,
    pub kernel: Option<PathBuf>,
    pub health: Option<Vec<Condition>>,
    pub clip_before_seconds: Option<f64>,
    pub clip_after_seconds: Option<f64>,
    pub mark_snapshots: Option<bool>,
    pub ground: Option<GroundSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lines: BTreeMap<String, LineSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub zones: BTreeMap<String, ZoneSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ignore: BTreeMap<String, IgnoreSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub masks: BTreeMap<String, MaskSpec>,
}

impl StreamSpec {
    pub(super) fn sensitive_values(&mut self) -> impl Iterator<Item = &mut Sensitive> {
        [&mut self.url, &mut self.evidence_url, &mut self.password]
            .into_iter()
            .flatten()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowSpec {
    pub engine: Option<FlowEngine>,
    pub grid: Option<u32>,
    pub preset: Option<Preset>,
    pub quality: Option<Quality>,
}

/// `[[x, y], ...]`. A rule may leave its points to the rule of the same name in `[defaults]`.
pub type Points = Vec<Vec<f32>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineSpec {
    pub points: Option<Points>,
    pub labels: Option<Vec<String>>,
    pub attributes: Option<AttributesSpec>,
    pub anchor: Option<Anchor>,
    pub snapshot: Option<bool>,
    pub clip: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZoneSpec {
    pub points: Option<Points>,
    pub labels: Option<Vec<String>>,
    pub attributes: Option<AttributesSpec>,
    pub anchor: Option<Anchor>,
    pub snapshot: Option<bool>,
    pub clip: Option<bool>,
    pub dwell_seconds: Option<f64>,
    pub speed_limit_kmh: Option<f32>,
    pub direction: Option<Points>,
    pub stopped_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroundSpec {
    pub points: Option<Points>,
    pub metres: Option<Vec<Vec<f64>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IgnoreSpec {
    pub points: Option<Points>,
    pub labels: Option<Vec<String>>,
    pub anchor: Option<Anchor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MaskSpec {
    pub points: Option<Points>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum DetectorSpec {
    Onnx(OnnxSpec),
    Cascade(CascadeSpec),
    Motion(MotionSpec),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnnxSpec {
    pub model: PathBuf,
    pub labels: Option<Vec<String>>,
    pub threshold: Option<f32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub thresholds: BTreeMap<String, f32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rename: BTreeMap<String, String>,
    pub layout: Option<Layout>,
    pub colour_order: Option<ColourOrder>,
    pub normalization: Option<Normalization>,
    pub resize: Option<Resize>,
    pub input_size: Option<Vec<u32>>,
    pub precision: Option<Precision>,
    pub provider: Option<Provider>,
    pub regions: Option<Regions>,
    pub fps: Option<f32>,
    pub skip_still: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CascadeSpec {
    pub model: PathBuf,
    pub label: Option<String>,
    pub scale_factor: Option<f64>,
    pub min_neighbors: Option<u32>,
    pub min_size: Option<u32>,
    pub max_size: Option<u32>,
    pub largest: Option<bool>,
    pub fps: Option<f32>,
    pub skip_still: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MotionSpec {
    pub threshold: Option<f32>,
    pub min_area: Option<f32>,
    pub hold_seconds: Option<f64>,
    pub fps: Option<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum SinkSpec {
    Jsonl(JsonlSpec),
    Mqtt(BrokerSpec<Sensitive>),
    Webhook(WebhookSpec),
    Nats(BrokerSpec<NatsUrls>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonlSpec {
    pub path: PathBuf,
    pub max_megabytes: Option<u64>,
    pub types: Option<Vec<Kind>>,
    pub max_fps: Option<f64>,
}

/// The keys for logging in to a server and for trusting it.
pub(super) struct Login<'a> {
    pub username: Option<&'a str>,
    pub password: Option<&'a Sensitive>,
    pub password_file: Option<&'a Path>,
    pub password_env: Option<&'a str>,
    pub ca_file: Option<&'a Path>,
    pub tls_certificate: Option<&'a Path>,
    pub tls_key: Option<&'a Path>,
}

/// Defines a table with a `url`, the keys of [`Login`], and keys of its own. `#[serde(flatten)]`
/// cannot do this: it does not work with `deny_unknown_fields`, and it loses the line of an error.
macro_rules! table_with_login {
    (pub struct $name:ident $(<$param:ident>)? { pub url: $url:ty, $($fields:tt)* }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name $(<$param>)? {
            pub url: $url,
            pub username: Option<String>,
            pub password: Option<Sensitive>,
            pub password_file: Option<PathBuf>,
            pub password_env: Option<String>,
            pub ca_file: Option<PathBuf>,
            pub tls_certificate: Option<PathBuf>,
            pub tls_key: Option<PathBuf>,
            $($fields)*
        }

        impl $(<$param>)? $name $(<$param>)? {
            pub(super) fn login(&self) -> Login<'_> {
                Login {
                    username: self.username.as_deref(),
                    password: self.password.as_ref(),
                    password_file: self.password_file.as_deref(),
                    password_env: self.password_env.as_deref(),
                    ca_file: self.ca_file.as_deref(),
                    tls_certificate: self.tls_certificate.as_deref(),
                    tls_key: self.tls_key.as_deref(),
                }
            }
        }
    };
}

table_with_login! {
    pub struct BrokerSpec<Url> {
        pub url: Url,
        pub order: Option<DeliveryOrder>,
        pub prefix: Option<String>,
        pub values: Option<bool>,
        pub timezone: Option<String>,
        pub home_assistant: Option<bool>,
        pub discovery_prefix: Option<String>,
        pub types: Option<Vec<Kind>>,
        pub max_fps: Option<f64>,
    }
}

table_with_login! {
    pub struct WebhookSpec {
        pub url: Sensitive,
        pub order: Option<DeliveryOrder>,
        pub secret: Option<Sensitive>,
        pub secret_file: Option<PathBuf>,
        pub secret_env: Option<String>,
        pub template: Option<Sensitive>,
        pub headers: Option<BTreeMap<String, Sensitive>>,
        pub attach: Option<Attach>,
        pub public_url: Option<String>,
        pub link_seconds: Option<f64>,
        pub types: Option<Vec<Kind>>,
        pub max_fps: Option<f64>,
    }
}

table_with_login! {
    pub struct FleetSpec {
        pub url: NatsUrls,
        pub node: Option<String>,
        pub capacity: Option<u32>,
        pub bucket: Option<String>,
        pub secret_file: Option<PathBuf>,
        pub secret_env: Option<String>,
    }
}

/// The servers of a NATS cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a URL in quotes, or a list of them")]
pub enum NatsUrls {
    /// One URL, or several with commas between them, as the NATS command-line tools take them.
    Text(Sensitive),
    List(Vec<Sensitive>),
}

impl NatsUrls {
    fn as_mut_slice(&mut self) -> &mut [Sensitive] {
        match self {
            Self::Text(text) => std::slice::from_mut(text),
            Self::List(urls) => urls,
        }
    }
}

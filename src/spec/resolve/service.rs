//! `[server]`, `[storage]` and `[compute]`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use super::values::{self, days, megabytes, seconds, within};
use super::{Resolver, secrets};
use crate::engine::{EngineSettings, Gpus};
use crate::ingest::DecoderLimits;
use crate::secret::Secret;
use crate::spec::config::{COUNTS_OUTLAST_DAYS, DAY};
use crate::spec::types::{ComputeSpec, Devices, ServerSpec, StorageSpec};
use crate::spec::{Access, Right, ServerSettings, StorageSettings};
use crate::tls;

pub fn server(resolver: &mut Resolver, spec: &ServerSpec) -> Option<(ServerSettings, Access)> {
    let folder = resolver.folder();
    let is_set = |right| !matches!(token_keys(spec, right), (_, None, None));
    let listen = resolver.optional("listen", spec.listen.as_deref(), |text| {
        listen_address(text, Right::ALL.into_iter().any(is_set))
    });
    let metrics_listen = spec.metrics_listen.as_deref();
    let settings = ServerSettings {
        listen: listen.unwrap_or(ServerSettings::default().listen),
        metrics_listen: resolver.optional("metrics_listen", metrics_listen, address),
        has_tls: spec.tls_certificate.is_some(),
        state_dir: resolver.optional("state_dir", spec.state_dir.as_deref(), |path| {
            values::path(folder, path)
        }),
    };
    let (certificate, key) = (spec.tls_certificate.as_deref(), spec.tls_key.as_deref());
    let identity = secrets::identity(resolver, certificate, key);
    let access = Access {
        tokens: tokens(resolver, spec),
        needs_token: is_set(Right::Events)
            || is_set(Right::Pictures)
            || !settings.listen.ip().is_loopback(),
        tls: identity.map(|identity| tls::server(&identity).into()),
    };
    Some((settings, access))
}

/// The name of the token that gives `right`, and its file and its environment variable.
fn token_keys(spec: &ServerSpec, right: Right) -> (&'static str, Option<&Path>, Option<&str>) {
    let (key, file, variable) = match right {
        Right::Events => (
            "events_token",
            &spec.events_token_file,
            &spec.events_token_env,
        ),
        Right::Pictures => ("token", &spec.token_file, &spec.token_env),
        Right::Write => ("admin_token", &spec.admin_token_file, &spec.admin_token_env),
    };
    (key, file.as_deref(), variable.as_deref())
}

fn tokens(resolver: &mut Resolver, spec: &ServerSpec) -> Vec<(Right, Secret)> {
    let mut tokens: Vec<(Right, Secret)> = Vec::new();
    for right in Right::ALL {
        let (key, file, variable) = token_keys(spec, right);
        let Some(token) = secrets::token(resolver, key, file, variable) else {
            continue;
        };
        if tokens.iter().any(|(_, other)| *other == token) {
            let problem = "a token with fewer rights is the same; give each its own";
            resolver.report(&secrets::source_key(key, file), problem);
        }
        tokens.push((right, token));
    }
    tokens
}

fn listen_address(text: &str, has_token: bool) -> Result<SocketAddr, String> {
    match address(text)? {
        address if has_token || address.ip().is_loopback() => Ok(address),
        address => Err(format!(
            "{address} is not a loopback address, so it needs a `token_file` or `token_env`; \
             for Prometheus alone, use `metrics_listen`"
        )),
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.replace("localhost:", "127.0.0.1:").parse();
    address.map_err(|_| "expected an address and a port, such as \"127.0.0.1:9750\"")
}

pub fn storage(resolver: &mut Resolver, spec: &StorageSpec) -> Option<StorageSettings> {
    let mut settings = StorageSettings::default();
    let StorageSettings {
        events,
        evidence,
        counts,
    } = &mut settings;
    resolver.set("events_days", &mut events.age, spec.events_days, days);
    let size = spec.events_megabytes;
    resolver.set("events_megabytes", &mut events.bytes, size, megabytes);
    resolver.set("evidence_days", &mut evidence.age, spec.evidence_days, days);
    let size = spec.evidence_megabytes;
    resolver.set("evidence_megabytes", &mut evidence.bytes, size, megabytes);
    counts.age = events.age + DAY * COUNTS_OUTLAST_DAYS;
    resolver.set("counts_days", &mut counts.age, spec.counts_days, days);
    let size = spec.counts_megabytes;
    resolver.set("counts_megabytes", &mut counts.bytes, size, megabytes);
    Some(settings)
}

pub fn compute(resolver: &mut Resolver, spec: &ComputeSpec) -> Option<EngineSettings> {
    let folder = resolver.folder();
    let mut settings = EngineSettings::default();
    settings.backend = spec.backend.unwrap_or(settings.backend);
    resolver.set("devices", &mut settings.gpus, spec.devices.as_ref(), gpus);
    resolver.set(
        "deadline_seconds",
        &mut settings.deadline,
        spec.deadline_seconds,
        seconds(0.1..=3600.0),
    );
    resolver.set(
        "cache_dir",
        &mut settings.cache_dir,
        spec.cache_dir.as_deref(),
        |path| values::path(folder, path).map(Some),
    );
    let count = |count: u32| within(1..=10_000)(count).map(|count| count as usize);
    settings.decoders = DecoderLimits {
        max_decoders: resolver.optional("max_decoders", spec.max_decoders, count),
        software_threads: resolver.optional(
            "software_decode_threads",
            spec.software_decode_threads,
            count,
        ),
    };
    Some(settings)
}

fn gpus(devices: &Devices) -> Result<Gpus, &'static str> {
    match devices {
        Devices::Word(word) if word == "all" => Ok(Gpus::All),
        Devices::Numbers(numbers) if !numbers.is_empty() => {
            let distinct: BTreeSet<u32> = numbers.iter().copied().collect();
            Ok(Gpus::Listed(distinct.into_iter().collect()))
        }
        _ => Err("expected \"all\", or a list of GPU numbers such as [0, 1]"),
    }
}

//! `[fleet]`.

use super::values::within;
use super::{Resolver, endpoint, secrets};
use crate::endpoint::Protocol;
use crate::fleet::FleetSettings;
use crate::secret::Secret;
use crate::spec::types::FleetSpec;
use crate::spec::{is_plain, limits};

const DEFAULT_BUCKET: &str = "sightd";
/// Whoever reads NATS can try secrets offline, so a short one would not last.
const MIN_SECRET_LEN: usize = 32;

pub fn resolve(resolver: &mut Resolver, spec: &FleetSpec) -> Option<FleetSettings> {
    let urls = endpoint::nats_urls(&spec.url);
    let servers = endpoint::resolve(resolver, Protocol::Nats, &urls, &spec.login());
    let node = match &spec.node {
        Some(node) => resolver.check("node", node_name(node)),
        None => host_name(),
    };
    if node.is_none() && spec.node.is_none() {
        resolver.report_table("this host has no name to go by; set `node`");
    }
    let capacity = within(0..=limits::STREAMS as u32);
    let capacity = resolver.optional("capacity", spec.capacity, capacity);
    let bucket = spec.bucket.as_deref().unwrap_or(DEFAULT_BUCKET);
    let bucket = resolver.check("bucket", bucket_name(bucket));
    let secret = shared_secret(resolver, spec);
    Some(FleetSettings {
        servers: servers?,
        node: node?,
        capacity,
        secret,
        bucket: bucket?,
    })
}

fn shared_secret(resolver: &mut Resolver, spec: &FleetSpec) -> Option<Secret> {
    let (file, variable) = (spec.secret_file.as_deref(), spec.secret_env.as_deref());
    let line = secrets::secret(resolver, "secret", None, file, variable)?;
    let secret = line.expose().trim();
    if secret.len() < MIN_SECRET_LEN {
        let problem = format!(
            "expected {MIN_SECRET_LEN} random characters or more; `openssl rand -hex 32` makes them"
        );
        resolver.report(&secrets::source_key("secret", file), problem);
    }
    Some(Secret::new(secret))
}

fn node_name(name: &str) -> Result<String, String> {
    let max = limits::NAME;
    if (1..=max).contains(&name.chars().count()) && name.split('.').all(is_plain) {
        return Ok(name.to_owned());
    }
    Err(format!(
        "expected 1 to {max} letters, digits, `-`, `_` and `.`"
    ))
}

fn host_name() -> Option<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    node_name(name.trim_end()).ok()
}

fn bucket_name(name: &str) -> Result<String, &'static str> {
    if (1..=32).contains(&name.len()) && name.is_ascii() && is_plain(name) {
        return Ok(name.to_owned());
    }
    Err("expected 1 to 32 of the letters a to z, digits, `-` and `_`")
}

//! `[fleet]`.

use super::table::{Entry, Table};
use super::{Error, SecretFiles, endpoint, is_plain, limits};
use crate::endpoint::Protocol;
use crate::fleet::FleetSettings;

pub fn read(mut table: Table, secret_files: SecretFiles) -> Result<FleetSettings, Error> {
    let servers = endpoint::read(&mut table, Protocol::Nats, secret_files)?;
    let node = match table.optional("node", node)? {
        Some(node) => node,
        None => {
            host_name().ok_or_else(|| table.error("this host has no name to go by; set `node`"))?
        }
    };
    let settings = FleetSettings {
        servers,
        node,
        capacity: table.optional("capacity", |e| e.within(0..=limits::STREAMS as u32))?,
        bucket: (table.optional("bucket", bucket)?).unwrap_or_else(|| "sightd".into()),
    };
    table.finish()?;
    Ok(settings)
}

fn is_node_name(name: &str) -> bool {
    (1..=limits::NAME).contains(&name.chars().count()) && name.split('.').all(is_plain)
}

fn node(entry: &Entry) -> Result<String, Error> {
    Some(entry.get::<String>()?)
        .filter(|name| is_node_name(name))
        .ok_or_else(|| {
            let most = limits::NAME;
            entry.error(format_args!(
                "expected 1 to {most} letters, digits, `-`, `_` and `.`"
            ))
        })
}

fn host_name() -> Option<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    Some(name.trim_end().to_owned()).filter(|name| is_node_name(name))
}

fn bucket(entry: &Entry) -> Result<String, Error> {
    let is_name =
        |name: &String| (1..=32).contains(&name.len()) && name.is_ascii() && is_plain(name);
    (Some(entry.get()?).filter(is_name))
        .ok_or_else(|| entry.error("expected 1 to 32 of the letters a to z, digits, `-` and `_`"))
}

//! `[fleet]`.

use super::table::{Entry, Table};
use super::{Error, Passwords, is_plain, limits, sink};
use crate::fleet::FleetSettings;
use crate::publish::{Endpoint, Protocol};

pub fn read(mut table: Table, passwords: Passwords) -> Result<FleetSettings, Error> {
    let addresses = servers(&table.require("url")?)?;
    let login = sink::login(&mut table, addresses[0].clone(), passwords)?;
    let node = match table.optional("node", node)? {
        Some(node) => node,
        None => {
            host_name().ok_or_else(|| table.error("this host has no name to go by; set `node`"))?
        }
    };
    let settings = FleetSettings {
        servers: addresses.iter().map(|server| login.at(server)).collect(),
        node,
        capacity: table.optional("capacity", |e| e.within(0..=limits::STREAMS as u32))?,
        bucket: (table.optional("bucket", bucket)?).unwrap_or_else(|| "sightd".into()),
    };
    table.finish()?;
    Ok(settings)
}

/// A list, or one text with commas as NATS's own tools take it. There is at least one.
fn servers(entry: &Entry) -> Result<Vec<Endpoint>, Error> {
    let urls = match entry.get::<String>() {
        Ok(text) => text.split(',').map(str::to_owned).collect(),
        Err(_) => entry.get::<Vec<String>>()?,
    };
    let parse = |url: &String| Endpoint::parse(Protocol::Nats, url).map_err(|e| entry.error(e));
    let servers = urls.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let first = servers
        .first()
        .ok_or_else(|| entry.error("the list is empty"))?;
    if servers.iter().any(|server| first.at(server) != *server) {
        return Err(entry.error(
            "the servers must all use TLS or none, and have one login, best given as `username` and `password`",
        ));
    }
    Ok(servers)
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

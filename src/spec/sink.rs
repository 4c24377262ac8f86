//! A sink's table.

use std::collections::BTreeSet;

use super::table::{Entry, Table};
use super::{Error, SecretFiles, endpoint, limits, source, storage};
use crate::endpoint::Protocol;
use crate::message::Kind;
use crate::publish::{
    DeliveryOrder, Destination, FileSettings, Filter, RemoteSettings, SinkSettings,
};

const KINDS: [(&str, Option<Protocol>); 4] = [
    ("jsonl", None),
    ("mqtt", Some(Protocol::Mqtt)),
    ("webhook", Some(Protocol::Webhook)),
    ("nats", Some(Protocol::Nats)),
];

const ORDERS: [(&str, DeliveryOrder); 2] = [
    ("stream", DeliveryOrder::Stream),
    ("total", DeliveryOrder::Total),
];

/// `node` is this one's name in its fleet.
pub fn read(
    mut table: Table,
    node: Option<&str>,
    secret_files: SecretFiles,
) -> Result<SinkSettings, Error> {
    let settings = SinkSettings {
        destination: match table.require("kind")?.choice(&KINDS)? {
            None => Destination::JsonLines(file(&mut table)?),
            Some(protocol) => {
                Destination::Remote(remote(&mut table, protocol, node, secret_files)?)
            }
        },
        filter: Filter {
            types: table.optional("types", types)?,
            max_fps: table.optional("max_fps", Entry::get)?,
            streams: None,
        },
    };
    table.finish()?;
    Ok(settings)
}

fn types(entry: &Entry) -> Result<BTreeSet<Kind>, Error> {
    Some(entry.get::<BTreeSet<_>>()?)
        .filter(|types| !types.is_empty())
        .ok_or_else(|| entry.error("the list is empty; leave it out to get every event"))
}

fn file(table: &mut Table) -> Result<FileSettings, Error> {
    let mut settings = FileSettings::from(table.require("path")?.path()?);
    table.set("max_megabytes", &mut settings.max_bytes, storage::megabytes)?;
    Ok(settings)
}

fn remote(
    table: &mut Table,
    protocol: Protocol,
    node: Option<&str>,
    secret_files: SecretFiles,
) -> Result<RemoteSettings, Error> {
    let servers = endpoint::read(table, protocol, secret_files)?;
    let mut settings = RemoteSettings::new(servers);
    settings.node = node.map(str::to_owned);
    table.set("order", &mut settings.order, |entry| entry.choice(&ORDERS))?;
    match protocol {
        Protocol::Mqtt => table.set("prefix", &mut settings.prefix, |e| prefix(e, '/'))?,
        Protocol::Nats => table.set("prefix", &mut settings.prefix, |e| prefix(e, '.'))?,
        Protocol::Webhook => {
            settings.secret = source::secret(table, ["secret", "secret_file"], secret_files)?;
        }
    }
    Ok(settings)
}

fn prefix(entry: &Entry, separator: char) -> Result<String, Error> {
    let prefix: String = entry.get()?;
    let is_name = |part: &str| !part.is_empty() && super::is_plain(part);
    if prefix.chars().count() > limits::NAME || !prefix.split(separator).all(is_name) {
        return Err(entry.error(format_args!(
            "expected up to {} characters: names of letters, digits, `-` and `_`, \
             with `{separator}` between them",
            limits::NAME
        )));
    }
    Ok(prefix)
}

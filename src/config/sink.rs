//! A sink's table.

use std::collections::BTreeSet;

use super::table::{Entry, Table};
use super::{Error, Passwords, access, limits, source, storage};
use crate::publish::{
    Destination, Endpoint, FileSettings, Filter, Kind, Protocol, RemoteSettings, SinkSettings,
};
use crate::{text, tls};

const KINDS: [(&str, Option<Protocol>); 4] = [
    ("jsonl", None),
    ("mqtt", Some(Protocol::Mqtt)),
    ("webhook", Some(Protocol::Webhook)),
    ("nats", Some(Protocol::Nats)),
];

/// `node` is this one's name in its fleet.
pub fn read(
    mut table: Table,
    node: Option<&str>,
    passwords: Passwords,
) -> Result<SinkSettings, Error> {
    let settings = SinkSettings {
        destination: match table.require("kind")?.choice(&KINDS)? {
            None => Destination::JsonLines(file(&mut table)?),
            Some(protocol) => Destination::Remote(remote(&mut table, protocol, node, passwords)?),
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
    passwords: Passwords,
) -> Result<RemoteSettings, Error> {
    let url = table.require("url")?;
    let parsed = Endpoint::parse(protocol, &url.get::<String>()?);
    let mut settings = RemoteSettings {
        endpoint: login(table, parsed.map_err(|error| url.error(error))?, passwords)?,
        node: node.map(str::to_owned),
        prefix: "sightd".into(),
        secret: None,
    };
    match protocol {
        Protocol::Mqtt => table.set("prefix", &mut settings.prefix, |e| prefix(e, '/'))?,
        Protocol::Nats => table.set("prefix", &mut settings.prefix, |e| prefix(e, '.'))?,
        Protocol::Webhook => {
            settings.secret = source::secret(table, ["secret", "secret_file"], passwords)?;
        }
    }
    Ok(settings)
}

/// Adds the keys for logging in and for trust to what the URL gave.
pub fn login(
    table: &mut Table,
    mut endpoint: Endpoint,
    passwords: Passwords,
) -> Result<Endpoint, Error> {
    endpoint.username = (table.optional("username", Entry::get)?).or(endpoint.username);
    endpoint.password = source::secret(table, source::PASSWORD, passwords)?.or(endpoint.password);
    if endpoint.protocol == Protocol::Mqtt
        && endpoint.password.is_some()
        && endpoint.username.is_none()
    {
        return Err(table.error("MQTT takes a password only with a `username`"));
    }
    let mut tls_keys = ["ca_file", "tls_certificate", "tls_key"].into_iter();
    if let Some(entry) = tls_keys
        .find_map(|key| table.clone().take(key))
        .filter(|_| !endpoint.tls)
    {
        return Err(entry.error("the URL does not ask for TLS"));
    }
    table.set("ca_file", &mut endpoint.authorities, |entry| {
        let pem = text::read(&entry.path()?, limits::PEM_BYTES);
        tls::authorities(&pem.map_err(|e| entry.error(e))?).map_err(|e| entry.error(e))
    })?;
    endpoint.identity = access::identity(table, passwords)?;
    Ok(endpoint)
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

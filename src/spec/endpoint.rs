//! The keys that say where a broker or a webhook is, and how to log in there.

use super::table::{Entry, Table};
use super::{Error, SecretFiles, access, limits, source};
use crate::endpoint::{Endpoint, Protocol};
use crate::{text, tls};

/// One server, or several of a NATS cluster. They differ only in their addresses.
pub fn read(
    table: &mut Table,
    protocol: Protocol,
    secret_files: SecretFiles,
) -> Result<Vec<Endpoint>, Error> {
    let entry = table.require("url")?;
    let urls = match protocol {
        Protocol::Nats => nats_urls(&entry)?,
        Protocol::Mqtt | Protocol::Webhook => vec![entry.get()?],
    };
    let parse = |url: &String| Endpoint::parse(protocol, url).map_err(|error| entry.error(error));
    let servers = urls.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let first = servers
        .first()
        .ok_or_else(|| entry.error("the list is empty"))?;
    if servers.iter().any(|server| first.at(server) != *server) {
        return Err(entry.error(
            "the servers must all use TLS or none, and have one login, best given as `username` and `password`",
        ));
    }
    let login = login(table, first.clone(), secret_files)?;
    Ok(servers.iter().map(|server| login.at(server)).collect())
}

/// A list, or one text with commas as NATS's own tools take it.
fn nats_urls(entry: &Entry) -> Result<Vec<String>, Error> {
    let Ok(text) = entry.get::<String>() else {
        return entry.get();
    };
    // A comma in a lone URL's password separates nothing.
    if text.contains('@') && text.matches("://").count() == 1 {
        return Ok(vec![text]);
    }
    Ok(text.split(',').map(str::to_owned).collect())
}

/// Adds the keys for logging in and for trust to what the URL gave.
fn login(
    table: &mut Table,
    mut endpoint: Endpoint,
    secret_files: SecretFiles,
) -> Result<Endpoint, Error> {
    endpoint.username = (table.optional("username", Entry::get)?).or(endpoint.username);
    endpoint.password =
        source::secret(table, source::PASSWORD, secret_files)?.or(endpoint.password);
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
    endpoint.identity = access::identity(table, secret_files)?;
    Ok(endpoint)
}

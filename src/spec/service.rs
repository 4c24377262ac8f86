//! `[server]` and `[compute]`.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::access::{self, Access};
use super::table::{Entry, Table};
use super::{Error, SecretFiles};
use crate::engine::{EngineSettings, Gpus};

#[derive(Clone, Debug, PartialEq)]
pub struct ServerSettings {
    /// With port 0, the system picks one.
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub has_tls: bool,
    pub state_dir: Option<PathBuf>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9750).into(),
            metrics_listen: None,
            has_tls: false,
            state_dir: None,
        }
    }
}

pub fn server(
    mut table: Table,
    secret_files: SecretFiles,
) -> Result<(ServerSettings, Access), Error> {
    let mut settings = ServerSettings::default();
    let has_token = table.has("token_file");
    table.set("listen", &mut settings.listen, |entry| {
        listen(entry, has_token)
    })?;
    settings.metrics_listen = table.optional("metrics_listen", address)?;
    settings.state_dir = table.optional("state_dir", Entry::path)?;
    settings.has_tls = table.has("tls_certificate");
    let access = access::read(&mut table, secret_files)?;
    table.finish()?;
    Ok((settings, access))
}

fn listen(entry: &Entry, has_token: bool) -> Result<SocketAddr, Error> {
    match address(entry)? {
        address if has_token || address.ip().is_loopback() => Ok(address),
        address => Err(entry.error(format_args!(
            "{address} is not a loopback address, so it needs a `token_file`; \
             for Prometheus alone, use `metrics_listen`"
        ))),
    }
}

fn address(entry: &Entry) -> Result<SocketAddr, Error> {
    let text = entry.get::<String>()?.replace("localhost:", "127.0.0.1:");
    (text.parse())
        .map_err(|_| entry.error("expected an address and a port, such as \"127.0.0.1:9750\""))
}

pub fn compute(mut table: Table) -> Result<EngineSettings, Error> {
    let mut settings = EngineSettings::default();
    table.set("backend", &mut settings.backend, Entry::get)?;
    table.set("devices", &mut settings.gpus, gpus)?;
    table.set("deadline_seconds", &mut settings.deadline, |entry| {
        entry.seconds(0.1..=3600.0)
    })?;
    table.set("cache_dir", &mut settings.cache_dir, |entry| {
        entry.path().map(Into::into)
    })?;
    table.finish()?;
    Ok(settings)
}

fn gpus(entry: &Entry) -> Result<Gpus, Error> {
    if entry.get::<String>().is_ok_and(|word| word == "all") {
        return Ok(Gpus::All);
    }
    match entry.get::<BTreeSet<u32>>() {
        Ok(numbers) if !numbers.is_empty() => Ok(Gpus::Listed(numbers.into_iter().collect())),
        _ => Err(entry.error("expected \"all\", or a list of GPU numbers such as [0, 1]")),
    }
}

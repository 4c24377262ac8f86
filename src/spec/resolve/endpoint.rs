//! The keys that say where a broker or a webhook is, and how to log in there.

use super::{Resolver, secrets, values};
use crate::endpoint::{Endpoint, Protocol};
use crate::spec::limits;
use crate::spec::types::{Login, NatsUrls};
use crate::tls;

/// One server, or several of a NATS cluster, which differ only in their addresses.
pub fn resolve(
    resolver: &mut Resolver,
    protocol: Protocol,
    urls: &[&str],
    login: &Login,
) -> Option<Vec<Endpoint>> {
    let servers = resolver.check("url", parse(protocol, urls))?;
    let mut first = servers.first()?.clone();
    add_login(resolver, &mut first, login);
    add_trust(resolver, &mut first, login);
    Some(servers.iter().map(|server| first.at(server)).collect())
}

pub fn nats_urls(urls: &NatsUrls) -> Vec<&str> {
    let text = match urls {
        NatsUrls::List(urls) => return urls.iter().map(|url| url.expose()).collect(),
        NatsUrls::Text(text) => text.expose(),
    };
    // A comma in the password of a single URL separates nothing.
    if text.contains('@') && text.matches("://").count() == 1 {
        return vec![text];
    }
    text.split(',').collect()
}

fn parse(protocol: Protocol, urls: &[&str]) -> Result<Vec<Endpoint>, String> {
    let servers = urls.iter().map(|url| Endpoint::parse(protocol, url));
    let servers = servers
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| error.to_string())?;
    let first = servers.first().ok_or("the list is empty")?;
    if servers.iter().any(|server| first.at(server) != *server) {
        return Err("the servers must all use TLS or none, and have one login, \
                    best given as `username` and `password`"
            .into());
    }
    Ok(servers)
}

/// The keys take precedence over a login in the URL.
fn add_login(resolver: &mut Resolver, endpoint: &mut Endpoint, login: &Login) {
    if let Some(username) = login.username {
        endpoint.username = Some(username.to_owned());
    }
    let password = secrets::secret(
        resolver,
        "password",
        login.password,
        login.password_file,
        login.password_env,
    );
    if password.is_some() {
        endpoint.password = password;
    }
    if endpoint.protocol == Protocol::Mqtt
        && endpoint.password.is_some()
        && endpoint.username.is_none()
    {
        resolver.report_table("MQTT takes a password only with a `username`");
    }
}

fn add_trust(resolver: &mut Resolver, endpoint: &mut Endpoint, login: &Login) {
    if !endpoint.tls {
        for (key, file) in [
            ("ca_file", login.ca_file),
            ("tls_certificate", login.tls_certificate),
            ("tls_key", login.tls_key),
        ] {
            if file.is_some() {
                resolver.report(key, "the URL does not ask for TLS");
            }
        }
        return;
    }
    let folder = resolver.folder();
    let authorities = &mut endpoint.authorities;
    resolver.set("ca_file", authorities, login.ca_file, |file| {
        let pem = values::read_text(&values::path(folder, file)?, limits::PEM_BYTES)?;
        tls::certificates(&pem).map_err(|error| error.to_string())
    });
    endpoint.identity = secrets::identity(resolver, login.tls_certificate, login.tls_key);
}

//! `sightd cameras discover`: lists ONVIF cameras with their main streams and sub-streams.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tabwriter::TabWriter;
use url::Url;

use crate::cli::output;
use crate::onvif::{self, Access, Device, ProbeMatch, Stream};
use crate::secret::Secret;
use crate::source::Fingerprint;
use crate::spec;

/// How many devices are asked at once. Each takes a thread and a connection.
const CONCURRENCY: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// Cameras to ask: a host, a host:port or the URL of an ONVIF service. Without any, the local
    /// networks are searched
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// The camera's ONVIF user. Its password is asked for, unless --password-file names it
    #[arg(short, long, value_name = "NAME")]
    username: Option<String>,
    /// A file that holds the password
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    /// Log in to every device that answers the search. Any of them can then try to crack the password
    #[arg(long, requires = "username", conflicts_with = "addresses")]
    trust_network: bool,
    /// Search on this network interface only; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "addresses")]
    interface: Vec<String>,
    /// How long to wait for answers to the search
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// The SHA-256 of the certificate to accept at an https:// address
    #[arg(long, value_name = "HEX")]
    tls_fingerprint: Option<Fingerprint>,
    /// Print CSV for `sightd cameras import`
    #[arg(long)]
    csv: bool,
    /// Fill in the password column of the CSV
    #[arg(long, requires = "csv", requires = "username")]
    with_passwords: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
}

#[derive(Serialize)]
struct Found {
    /// What to type to ask this device.
    address: String,
    #[serde(flatten)]
    device: Device,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    needs_login: bool,
    /// The stem of its streams' names.
    #[serde(skip)]
    name: String,
}

pub async fn run(args: Args) -> Result<()> {
    let is_search = args.addresses.is_empty();
    ensure!(
        !is_search || args.username.is_none() || args.trust_network,
        "any device can answer a search, and could crack the password from a login; run this without \
         --username to list the devices and then name yours, or add --trust-network"
    );
    let mut targets = Vec::new();
    for address in &args.addresses {
        targets.push(ProbeMatch {
            url: onvif::device_url(address).map_err(anyhow::Error::msg)?,
            fallback: None,
            name: String::new(),
        });
    }
    let access = Access {
        login: login(&args)?,
        tls_fingerprint: args.tls_fingerprint,
    };
    if is_search {
        targets = onvif::discover(&args.interface, Duration::from_secs(args.seconds)).await?;
    }
    let queries = stream::iter(targets).map(|target| ask(target, &access));
    let found: Vec<_> = queries.buffered(CONCURRENCY).collect().await;

    let mut out = output::open(None)?;
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&found)?)?;
    } else if args.csv {
        out.write_all(&to_csv(&found, &access, args.with_passwords)?)?;
    } else {
        write_text(&mut out, &found)?;
    }
    out.flush()?;
    advise(&found, args.csv)?;
    let failures = found.iter().filter(|one| one.error.is_some()).count();
    ensure!(
        is_search || failures == 0,
        "{failures} of the cameras gave no streams"
    );
    Ok(())
}

fn login(args: &Args) -> Result<Option<(String, Secret)>> {
    let Some(username) = &args.username else {
        return Ok(None);
    };
    let password = match &args.password_file {
        Some(file) => spec::read_password_argument(file).map_err(anyhow::Error::msg)?,
        None => rpassword::prompt_password(format!("Password of {username}: "))
            .map(Secret::new)
            .context("cannot ask for the password without a terminal; use --password-file")?,
    };
    Ok(Some((username.clone(), password)))
}

async fn ask(target: ProbeMatch, access: &Access) -> Found {
    let mut url = target.url;
    let mut answer = onvif::query(&url, access).await;
    if let Err(onvif::Error::Connection(_) | onvif::Error::Timeout) = answer
        && let Some(fallback) = target.fallback
    {
        url = fallback;
        answer = onvif::query(&url, access).await;
    }
    let error = answer.as_ref().err().map(ToString::to_string);
    let needs_login = matches!(answer, Err(onvif::Error::NeedsLogin));
    let mut device = answer.unwrap_or_default();
    if device.model.is_empty() {
        device.model = target.name;
    }
    let host_and_port = &url[url::Position::BeforeHost..url::Position::AfterPort];
    let words = host_and_port.split(|c: char| !c.is_alphanumeric());
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    Found {
        address: shortest_address(&url, host_and_port),
        device,
        error,
        needs_login,
        name: format!("camera-{}", words.join("-")),
    }
}

/// The host and the port, if they lead to `url`.
fn shortest_address(url: &Url, host_and_port: &str) -> String {
    match onvif::device_url(host_and_port) {
        Ok(implied) if implied == *url => host_and_port.to_owned(),
        _ => url.to_string(),
    }
}

fn write_text(out: impl Write, found: &[Found]) -> io::Result<()> {
    let mut out = TabWriter::new(out);
    for Found {
        address,
        device,
        error,
        ..
    } in found
    {
        writeln!(out, "{}", format!("{address}  {}", device.model).trim_end())?;
        for (index, channel) in device.channels.iter().enumerate() {
            let number = match device.channels.len() {
                1 => String::new(),
                _ => format!("channel {} ", index + 1),
            };
            for (role, stream) in [("main", Some(&channel.main)), ("sub", channel.sub.as_ref())] {
                let Some(Stream {
                    url,
                    codec,
                    width,
                    height,
                    fps,
                }) = stream
                else {
                    continue;
                };
                let rate = fps.map(|fps| format!("{fps} fps")).unwrap_or_default();
                writeln!(
                    out,
                    "  {number}{role}\t{codec}\t{width}x{height}\t{rate}\t{url}"
                )?;
            }
        }
        for remark in device.notes.iter().chain(error) {
            writeln!(out, "  {remark}")?;
        }
    }
    out.flush()
}

/// A row for each channel. Its sub-stream is analysed, and its main stream gives the evidence.
fn to_csv(found: &[Found], access: &Access, with_passwords: bool) -> Result<Vec<u8>> {
    let (username, password) = match &access.login {
        Some((username, password)) if with_passwords => (username.as_str(), password.expose()),
        Some((username, _)) => (username.as_str(), ""),
        None => ("", ""),
    };
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(["name", "url", "evidence_url", "username", "password"])?;
    for Found { name, device, .. } in found {
        for (index, channel) in device.channels.iter().enumerate() {
            let name = match device.channels.len() {
                1 => name.clone(),
                _ => format!("{name}-channel-{}", index + 1),
            };
            let (url, evidence_url) = match &channel.sub {
                Some(sub) => (&sub.url, channel.main.url.as_str()),
                None => (&channel.main.url, ""),
            };
            table.write_record([
                name.as_str(),
                url.as_str(),
                evidence_url,
                username,
                password,
            ])?;
        }
    }
    Ok(table.into_inner()?)
}

/// Says on standard error what to do next, and what the CSV has no column for.
fn advise(found: &[Found], is_csv: bool) -> io::Result<()> {
    let mut out = io::stderr().lock();
    if found.is_empty() {
        return writeln!(
            out,
            "No camera answered. A search crosses no router, and needs ONVIF turned on in the camera \
             and its UDP answers let through this machine's firewall. Ask one directly with: \
             sightd cameras discover ADDRESS"
        );
    }
    for one in found.iter().filter(|_| is_csv) {
        for remark in one.device.notes.iter().chain(&one.error) {
            writeln!(out, "{}: {remark}", one.address)?;
        }
    }
    let locked = found.iter().filter(|one| one.needs_login);
    // A device chooses the path of its URL, which a shell must not interpret.
    let quoted = locked.map(|Found { address, .. }| {
        if address.contains(['/', '[']) {
            format!("'{}'", address.replace('\'', "%27"))
        } else {
            address.clone()
        }
    });
    let addresses = Vec::from_iter(quoted).join(" ");
    if !addresses.is_empty() {
        writeln!(
            out,
            "\nTo log in, leave out any device that is not yours, and run:\n  \
             sightd cameras discover --username NAME {addresses}"
        )?;
    }
    Ok(())
}

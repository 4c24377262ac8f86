//! WS-Discovery (April 2005) over IPv4: a multicast probe from each interface, and its answers.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use if_addrs::{IfAddr, Ifv4Addr};
use roxmltree::{Document, Node};
use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout_at};
use tracing::warn;
use url::{Host, Url};
use uuid::Uuid;

use super::xml;
use crate::url_text::unescape;

const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 255, 255, 250), 3702);
/// A probe matches a device that has all of its types, so each is sent alone. Profile S requires the
/// first, and the Core Specification the second.
const TYPES: [&str; 2] = ["dn:NetworkVideoTransmitter", "tds:Device"];
/// UDP loses datagrams, most of all when hundreds of cameras answer at once.
const ROUNDS: u32 = 3;
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
const MAX_DEVICES: usize = 4096;

/// A device that answered.
#[derive(Debug, PartialEq)]
pub struct ProbeMatch {
    /// Where its device service may be.
    pub url: Url,
    /// Where it is if `url` is out of date.
    pub fallback: Option<Url>,
    /// The name or the model that it announces.
    pub name: String,
}

/// A device's own identifier and the addresses that it states, which are the same on each interface.
/// Cheap cameras may all share one identifier, or one factory address, so the sender counts too unless
/// it is among the stated addresses.
type Identity = (String, String, Option<IpAddr>);

/// Probes on the `wanted` interfaces, or on all, and collects answers for `duration`.
pub async fn discover(wanted: &[String], duration: Duration) -> Result<Vec<ProbeMatch>> {
    let mut interfaces = Vec::new();
    for interface in if_addrs::get_if_addrs().context("cannot list the network interfaces")? {
        if let IfAddr::V4(address) = interface.addr
            && (wanted.is_empty() || wanted.contains(&interface.name))
        {
            interfaces.push((interface.name, address));
        }
    }
    for name in wanted {
        let exists = interfaces.iter().any(|(known, _)| known == name);
        ensure!(exists, "no interface called {name} has an IPv4 address");
    }
    let probes = interfaces
        .iter()
        .map(|(_, address)| probe_from(address, duration));
    let (mut devices, mut has_probed) = (BTreeMap::new(), false);
    for ((name, _), answers) in interfaces.iter().zip(join_all(probes).await) {
        match answers {
            Ok(answers) => {
                has_probed = true;
                devices.extend(answers);
            }
            Err(error) => warn!("cannot probe on {name}: {error}"),
        }
    }
    ensure!(has_probed, "no network interface can send a probe");
    let mut devices = Vec::from_iter(devices.into_values());
    devices.sort_by_key(|device| {
        let host = device.url.host().map(|host| host.to_owned());
        (host, device.url.clone())
    });
    devices.dedup_by(|a, b| a.url == b.url);
    Ok(devices)
}

async fn probe_from(
    interface: &Ifv4Addr,
    duration: Duration,
) -> io::Result<BTreeMap<Identity, ProbeMatch>> {
    let socket = UdpSocket::bind((interface.ip, 0)).await?;
    SockRef::from(&socket).set_multicast_if_v4(&interface.ip)?;
    SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    let (start, mut devices) = (Instant::now(), BTreeMap::new());
    let mut datagram = vec![0; usize::from(u16::MAX)];
    for round in 1..=ROUNDS {
        // A device answers each message id once, so a lost answer needs a new id.
        for kind in TYPES {
            socket.send_to(probe(kind).as_bytes(), GROUP).await?;
        }
        let end = start + duration * round / ROUNDS;
        while Instant::now() < end
            && let Ok(received) = timeout_at(end, socket.recv_from(&mut datagram)).await
        {
            let (length, sender) = received?;
            devices.extend(read_answer(&datagram[..length], sender, interface));
            if devices.len() >= MAX_DEVICES {
                warn!("stopped at {MAX_DEVICES} devices on {}", interface.ip);
                return Ok(devices);
            }
        }
    }
    Ok(devices)
}

fn probe(kind: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
         <s:Envelope xmlns:s=\"http://www.w3.org/2003/05/soap-envelope\" \
         xmlns:a=\"http://schemas.xmlsoap.org/ws/2004/08/addressing\" \
         xmlns:d=\"http://schemas.xmlsoap.org/ws/2005/04/discovery\" \
         xmlns:dn=\"http://www.onvif.org/ver10/network/wsdl\" \
         xmlns:tds=\"http://www.onvif.org/ver10/device/wsdl\"><s:Header>\
         <a:Action s:mustUnderstand=\"1\">http://schemas.xmlsoap.org/ws/2005/04/discovery/Probe</a:Action>\
         <a:MessageID>urn:uuid:{}</a:MessageID>\
         <a:ReplyTo><a:Address>http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous</a:Address></a:ReplyTo>\
         <a:To s:mustUnderstand=\"1\">urn:schemas-xmlsoap-org:ws:2005:04:discovery</a:To>\
         </s:Header><s:Body><d:Probe><d:Types>{kind}</d:Types></d:Probe></s:Body></s:Envelope>",
        Uuid::now_v7()
    )
}

/// Anything but the answer of an ONVIF device gives nothing. Printers and PCs use this port too.
fn read_answer(
    datagram: &[u8],
    sender: SocketAddr,
    interface: &Ifv4Addr,
) -> Vec<(Identity, ProbeMatch)> {
    let text = xml::repaired(datagram);
    let Ok(document) = Document::parse(&text) else {
        return Vec::new();
    };
    let matches = xml::all(document.root(), "ProbeMatch");
    matches
        .filter_map(|node| read_match(node, sender.ip(), interface))
        .collect()
}

fn read_match(node: Node, sender: IpAddr, interface: &Ifv4Addr) -> Option<(Identity, ProbeMatch)> {
    let (scopes, addresses) = (xml::text(node, "Scopes"), xml::text(node, "XAddrs"));
    if !scopes.contains("onvif://") && !xml::text(node, "Types").contains("NetworkVideo") {
        return None;
    }
    let scope = |kind: &str| {
        let prefix = format!("onvif://www.onvif.org/{kind}/");
        let mut scopes = scopes.split(' ');
        scopes.find_map(|scope| scope.strip_prefix(&prefix).map(unescape))
    };
    let name = scope("name").or_else(|| scope("hardware"));

    let ip_of = |url: &Url| match url.host() {
        Some(Host::Ipv4(ip)) => Some(ip),
        _ => None,
    };
    let is_sender = |url: &Url| ip_of(url).is_some_and(|ip| sender == ip);
    let subnet_of = |ip: Ipv4Addr| ip & interface.netmask;
    let is_on_link = |url: &Url| ip_of(url).map(subnet_of) == Some(subnet_of(interface.ip));
    let urls = addresses.split(' ').filter_map(|url| Url::parse(url).ok());
    // HTTP comes before HTTPS, whose certificate is rarely one that this machine trusts.
    let mut stated = urls
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .min_by_key(|url| {
            let is_elsewhere = (!is_sender(url), !is_on_link(url), ip_of(url).is_none());
            (is_elsewhere, url.scheme() != "http")
        })?;
    stated.set_username("").ok()?;
    stated.set_password(None).ok()?;
    let mut at_sender = stated.clone();
    at_sender.set_ip_host(sender).ok()?;

    let identity = (
        xml::text(node, "Address"),
        addresses.clone(),
        Some(sender).filter(|_| !is_sender(&stated)),
    );
    // A stated address outside this network is one behind NAT or from an earlier setup. It is never
    // contacted, so no answer can make sightd call a host elsewhere.
    let (url, fallback) = if is_on_link(&stated) && !is_sender(&stated) {
        (stated, Some(at_sender))
    } else {
        (at_sender, None)
    };
    let name = xml::printable(&name.unwrap_or_default());
    Some((
        identity,
        ProbeMatch {
            url,
            fallback,
            name,
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The URLs that are tried for an answer from 192.0.2.7.
    fn urls(scopes: &str, addresses: &str) -> Vec<String> {
        let interface = Ifv4Addr {
            ip: Ipv4Addr::new(192, 0, 2, 1),
            netmask: Ipv4Addr::new(255, 255, 255, 0),
            prefixlen: 24,
            broadcast: None,
        };
        let answer = format!(
            "<ProbeMatch><Scopes>{scopes}</Scopes><XAddrs>{addresses}</XAddrs></ProbeMatch>"
        );
        let found = read_answer(answer.as_bytes(), ([192, 0, 2, 7], 3702).into(), &interface);
        let urls = found
            .into_iter()
            .flat_map(|(_, device)| [Some(device.url), device.fallback]);
        urls.flatten().map(String::from).collect()
    }

    #[test]
    fn only_the_sender_and_its_network_are_ever_contacted() {
        let urls = |addresses| urls("onvif://www.onvif.org/name/A&B", addresses);
        assert_eq!(
            urls("http://[2001:db8::7]/d https://192.0.2.7/d\nhttp://192.0.2.7:81/d"),
            ["http://192.0.2.7:81/d"]
        );
        assert_eq!(urls("http://u:p@198.51.100.9/d"), ["http://192.0.2.7/d"]);
        assert_eq!(urls("http://camera.example/d"), ["http://192.0.2.7/d"]);
        assert_eq!(
            urls("http://192.0.2.8/d"),
            ["http://192.0.2.8/d", "http://192.0.2.7/d"]
        );
        assert!(urls("ftp://192.0.2.7/d").is_empty());
    }

    #[test]
    fn a_printer_is_left_out() {
        assert!(urls("ldap:///ou=office", "http://192.0.2.7:5357/d").is_empty());
    }
}

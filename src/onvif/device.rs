//! Asks one device for its model and its streams.
//!
//! A device behind NAT states addresses that only its own network can reach. So every request goes to
//! the host that was asked first, which also keeps the password from any other host.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::path::Path;
use std::time::Duration;

use gio::prelude::*;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use roxmltree::Node;
use serde::Serialize;
use url::Url;

use super::soap::{Access, Error, Service, Session};
use super::streams::{Channel, Profile, Stream, channels};
use super::xml;
use crate::source::Source;

const DEVICE: &str = "http://www.onvif.org/ver10/device/wsdl";
const MEDIA: &str = "http://www.onvif.org/ver10/media/wsdl";
const MEDIA2: &str = "http://www.onvif.org/ver20/media/wsdl";
/// The Core Specification fixes this path.
const DEVICE_PATH: &str = "/onvif/device_service";

/// How long a device may take to answer its first request, and to answer all of them.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PROFILES: usize = 1024;

#[derive(Debug, Default, Serialize)]
pub struct Device {
    pub model: String,
    pub channels: Vec<Channel<Stream>>,
    /// What the user should know about the URLs.
    pub notes: BTreeSet<String>,
}

/// The URL of the device service, from a host, a host and a port, or a URL.
pub fn device_url(typed: &str) -> Result<Url, &'static str> {
    let text = match typed.trim() {
        text if text.contains("://") => text.to_owned(),
        text if text.parse::<Ipv6Addr>().is_ok() => format!("http://[{text}]"),
        text => format!("http://{text}"),
    };
    if text.contains('@') {
        return Err("an address holds no login; give that with --username");
    }
    let is_camera = matches!(Source::parse(&text, Path::new("")), Ok(Source::Camera(_)));
    let mut url = Url::parse(&text)
        .ok()
        .filter(|url| is_camera && matches!(url.scheme(), "http" | "https"))
        .ok_or(
            "an address is a host, a host:port, or the http:// URL of a camera's ONVIF service",
        )?;
    if url.path() == "/" {
        url.set_path(DEVICE_PATH);
    }
    Ok(url)
}

pub async fn query(url: &Url, access: &Access) -> Result<Device, Error> {
    let cancellable = gio::Cancellable::new();
    let service = Service {
        namespace: DEVICE,
        url: url.clone(),
    };
    let (access, of_session) = (access.clone(), cancellable.clone());
    let open = move || {
        let session = Session::new(&service.url, access, of_session)?;
        let mut query = Query {
            session,
            service,
            notes: BTreeSet::new(),
        };
        query.read_clock().map(|()| query)
    };
    let query = within(FIRST_ANSWER_TIMEOUT, &cancellable, open).await?;
    within(TOTAL_TIMEOUT, &cancellable, move || query.run()).await
}

/// Runs blocking `work`, whose reads and writes end when `cancellable` is cancelled.
async fn within<T: Send + 'static>(
    timeout: Duration,
    cancellable: &gio::Cancellable,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::time::timeout(timeout, tokio::task::spawn_blocking(work)).await {
        Ok(done) => done.unwrap_or_else(|error| Err(Error::Answer(error.to_string()))),
        Err(_) => {
            cancellable.cancel();
            Err(Error::Timeout)
        }
    }
}

/// `None` if the device does not have the request, which is no reason to give up on it.
fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Answer(_)) => Ok(None),
        other => other.map(Some),
    }
}

struct Query {
    session: Session,
    service: Service,
    notes: BTreeSet<String>,
}

impl Query {
    /// This request needs no login.
    fn read_clock(&mut self) -> Result<(), Error> {
        let time = self
            .session
            .call(&self.service, "GetSystemDateAndTime", "", utc_time);
        if let Some(time) = optional(time)?.flatten() {
            self.session.clock_offset = time.duration_since(Timestamp::now());
        }
        Ok(())
    }

    fn run(mut self) -> Result<Device, Error> {
        let mut outcome = Err(Error::Answer("it has no media service".into()));
        for media in self.media_services()? {
            outcome = self.channels(&media);
            if !matches!(outcome, Err(Error::Answer(_))) {
                break;
            }
        }
        let channels = outcome?;
        let model = |info: Node| {
            let parts = ["Manufacturer", "Model"].map(|name| xml::text(info, name));
            parts.join(" ").trim().to_owned()
        };
        let model = self
            .session
            .call(&self.service, "GetDeviceInformation", "", model);
        Ok(Device {
            // An account that may only view video need not be told the model.
            model: model.unwrap_or_default(),
            channels,
            notes: self.notes,
        })
    }

    /// Media2 comes first, since Media cannot describe H.265.
    fn media_services(&mut self) -> Result<Vec<Service>, Error> {
        let listed = |response: Node| {
            let stated = [MEDIA2, MEDIA].into_iter().filter_map(|namespace| {
                let mut services = xml::all(response, "Service");
                let service = services.find(|one| xml::text(*one, "Namespace") == namespace)?;
                Some((namespace, xml::text(service, "XAddr")))
            });
            Vec::from_iter(stated)
        };
        let arguments = "<m:IncludeCapability>false</m:IncludeCapability>";
        let stated = self
            .session
            .call(&self.service, "GetServices", arguments, listed);
        let mut stated = optional(stated)?.unwrap_or_default();
        if stated.is_empty() {
            // Devices from before ONVIF 2.0 have only this request.
            let address = |response: Node| Some(xml::text(xml::first(response, "Media")?, "XAddr"));
            let arguments = "<m:Category>Media</m:Category>";
            let address =
                self.session
                    .call(&self.service, "GetCapabilities", arguments, address)?;
            stated.extend(address.map(|address| (MEDIA, address)));
        }
        let services = stated.into_iter().filter_map(|(namespace, address)| {
            let url = service_url(&self.service.url, &address)?;
            Some(Service { namespace, url })
        });
        Ok(services.collect())
    }

    fn channels(&mut self, media: &Service) -> Result<Vec<Channel<Stream>>, Error> {
        let arguments = match media.namespace {
            MEDIA2 => "<m:Type>All</m:Type>",
            _ => "",
        };
        let profiles = |response: Node| {
            let profiles = xml::all(response, "Profiles").take(MAX_PROFILES);
            Vec::from_iter(profiles.filter_map(Profile::read))
        };
        let profiles = self
            .session
            .call(media, "GetProfiles", arguments, profiles)?;
        let mut found = Vec::new();
        let mut refusal = "it has no profile with H.264, H.265 or MJPEG video".to_owned();
        for Channel { main, sub } in channels(profiles) {
            // A recorder lists the profiles of its empty channels too.
            let main = match self.stream(media, main) {
                Err(Error::Answer(problem)) => {
                    refusal = problem;
                    self.notes
                        .insert(format!("a channel is left out: {refusal}"));
                    continue;
                }
                main => main?,
            };
            let sub = optional(sub.map(|sub| self.stream(media, sub)).transpose())?.flatten();
            let sub = sub.filter(|sub| sub.url != main.url);
            found.push(Channel { main, sub });
        }
        if found.is_empty() {
            self.notes.clear();
            return Err(Error::Answer(refusal));
        }
        Ok(found)
    }

    fn stream(&mut self, media: &Service, profile: Profile) -> Result<Stream, Error> {
        let setup = match media.namespace {
            MEDIA2 => "<m:Protocol>RTSP</m:Protocol>",
            _ => {
                "<m:StreamSetup><tt:Stream>RTP-Unicast</tt:Stream>\
                 <tt:Transport><tt:Protocol>RTSP</tt:Protocol></tt:Transport></m:StreamSetup>"
            }
        };
        let token = xml::escape(&profile.token);
        let arguments = format!("{setup}<m:ProfileToken>{token}</m:ProfileToken>");
        let uri = |response: Node| xml::text(response, "Uri");
        let stated = self.session.call(media, "GetStreamUri", &arguments, uri)?;
        let invalid = || Error::Answer("it gives a stream's URL that is not valid".into());
        let mut url = Url::parse(&stated)
            .ok()
            .filter(|url| matches!(url.scheme(), "rtsp" | "rtsps" | "http" | "https"))
            .ok_or_else(invalid)?;
        let asked = self.service.url.host_str();
        if let Some(host) = url.host_str().filter(|&host| Some(host) != asked) {
            self.notes.insert(format!(
                "it calls itself {host}, and its URLs have been changed to the address that \
                 answered; behind NAT, check their port"
            ));
        }
        url.set_host(asked).map_err(|_| invalid())?;
        url.set_username("").map_err(|()| invalid())?;
        url.set_password(None).map_err(|()| invalid())?;
        Ok(Stream {
            url: url.into(),
            ..profile.stream
        })
    }
}

fn utc_time(response: Node) -> Option<Timestamp> {
    let utc = xml::first(response, "UTCDateTime")?;
    let part = |name| xml::text(utc, name).parse::<i8>().ok();
    let time = DateTime::new(
        xml::text(utc, "Year").parse().ok()?,
        part("Month")?,
        part("Day")?,
        part("Hour")?,
        part("Minute")?,
        part("Second")?,
        0,
    );
    Offset::UTC.to_timestamp(time.ok()?).ok()
}

/// Where to reach the service that the device at `asked` states to be at `stated`. The stated port
/// counts only if the device knows itself by the address that was asked.
fn service_url(asked: &Url, stated: &str) -> Option<Url> {
    let stated = Url::parse(stated).ok()?;
    let mut url = asked.clone();
    if (stated.scheme(), stated.host()) == (asked.scheme(), asked.host()) {
        url.set_port(stated.port()).ok()?;
    }
    url.set_path(stated.path());
    url.set_query(stated.query());
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_or_a_url() {
        for (typed, meant) in [
            ("cam.example", "http://cam.example/onvif/device_service"),
            ("192.0.2.7:81", "http://192.0.2.7:81/onvif/device_service"),
            ("2001:db8::7", "http://[2001:db8::7]/onvif/device_service"),
            ("https://cam.example/soap", "https://cam.example/soap"),
        ] {
            assert_eq!(device_url(typed).unwrap().as_str(), meant);
        }
        for typed in ["", "rtsp://cam.example", "u:p@cam.example", "cam&pwd=x"] {
            assert!(device_url(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_service_stays_on_the_host_and_the_scheme_that_were_asked() {
        let asked = Url::parse("https://192.0.2.7:8443/device").unwrap();
        for (stated, meant) in [
            ("https://192.0.2.7:444/m", "https://192.0.2.7:444/m"),
            ("http://192.0.2.7/m", "https://192.0.2.7:8443/m"),
            ("https://198.51.100.9/m?a", "https://192.0.2.7:8443/m?a"),
        ] {
            assert_eq!(service_url(&asked, stated).unwrap().as_str(), meant);
        }
    }
}

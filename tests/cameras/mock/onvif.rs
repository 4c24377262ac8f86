//! An ONVIF device, written from the Core, Media and Media2 specifications and their WSDL files.
//!
//! Unlike sightd, it goes by namespaces, so that it refuses a request that a strict device would.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gstreamer::glib::{self, ChecksumType};
use jiff::{SignedDuration, Timestamp};
use roxmltree::{Document, Node};
use socket2::{Domain, Socket, Type};

use super::login::{Guard, PASSWORD};
use super::{Request, http};

const SOAP: &str = "http://www.w3.org/2003/05/soap-envelope";
const SCHEMA: &str = "http://www.onvif.org/ver10/schema";
const DEVICE: &str = "http://www.onvif.org/ver10/device/wsdl";
const MEDIA: &str = "http://www.onvif.org/ver10/media/wsdl";
const MEDIA2: &str = "http://www.onvif.org/ver20/media/wsdl";
const WSS: &str = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss";
const ADDRESSING: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing";
const DISCOVERY: &str = "http://schemas.xmlsoap.org/ws/2005/04/discovery";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Login {
    #[default]
    None,
    Token,
    Digest,
    /// It sends this challenge, but accepts only a token.
    TokenBehind(&'static str),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Generation {
    /// It has `GetCapabilities` and Media.
    First,
    /// It has `GetServices` too.
    #[default]
    Media,
    /// It has Media2 too, through which alone it shows H.265.
    Media2,
}

#[derive(Default)]
pub struct Device {
    pub login: Login,
    pub generation: Generation,
    pub clock_offset: SignedDuration,
    /// The host that it states in its URLs, in place of the one that it is reached at.
    pub inner_host: Option<&'static str>,
    /// The number of video sources, besides the first.
    pub more_channels: u32,
    /// A folder with the files `cert` and `key`.
    pub identity: Option<PathBuf>,
}

pub struct Running {
    /// Its scheme, host and port.
    pub origin: String,
    server: Arc<Server>,
}

struct Server {
    device: Device,
    guard: Guard,
    /// Each `Authorization` header and each token's nonce.
    credentials: Mutex<Vec<String>>,
}

impl Device {
    pub fn start(self, ip: &str) -> Running {
        let identity = self.identity.clone();
        let server = Arc::new(Server {
            device: self,
            guard: Guard::new(&["MD5"], true),
            credentials: Mutex::default(),
        });
        let serving = server.clone();
        let origin = http::serve_at(ip, identity, move |request, out| {
            serving.respond(request, out)
        });
        Running { origin, server }
    }
}

impl Running {
    pub fn address(&self) -> &str {
        self.origin.split_once("://").unwrap().1
    }

    pub fn credentials(&self) -> Vec<String> {
        self.server.credentials.lock().unwrap().clone()
    }

    /// Answers the probes that arrive on the interface that has its address.
    pub fn answer_probes(&self) {
        let address: SocketAddr = self.address().parse().unwrap();
        let ip: Ipv4Addr = address.ip().to_string().parse().unwrap();
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.set_multicast_all_v4(false).unwrap();
        let group = Ipv4Addr::new(239, 255, 255, 250);
        socket
            .bind(&SocketAddr::from((group, 3702)).into())
            .unwrap();
        socket.join_multicast_v4(&group, &ip).unwrap();
        let (probes, answers) = (UdpSocket::from(socket), UdpSocket::bind((ip, 0)).unwrap());
        let host = self.server.device.inner_host;
        let host = host.map_or(ip.to_string(), str::to_owned);
        let service = format!("http://{host}:{}/onvif/device_service", address.port());
        std::thread::spawn(move || {
            let mut datagram = [0; 4096];
            while let Ok((length, client)) = probes.recv_from(&mut datagram) {
                let probe = Document::parse(str::from_utf8(&datagram[..length]).unwrap()).unwrap();
                // Noise comes first, as from other devices on the network.
                for answer in ["<not xml".into(), probe_match(probe.root(), &service)] {
                    answers.send_to(answer.as_bytes(), client).unwrap();
                }
            }
        });
    }
}

fn text<'a>(node: Node<'a, '_>, namespace: &str, name: &str) -> &'a str {
    let mut all = node.descendants();
    let element = all.find(|inner| inner.has_tag_name((namespace, name)));
    element.and_then(|inner| inner.text()).unwrap_or_default()
}

fn probe_match(probe: Node, service: &str) -> String {
    assert_eq!(
        text(probe, ADDRESSING, "Action"),
        format!("{DISCOVERY}/Probe")
    );
    let (prefix, name) = text(probe, DISCOVERY, "Types").split_once(':').unwrap();
    let envelope = probe.first_element_child().unwrap();
    let kind = (envelope.lookup_namespace_uri(Some(prefix)).unwrap(), name);
    let transmitter = (
        "http://www.onvif.org/ver10/network/wsdl",
        "NetworkVideoTransmitter",
    );
    assert!([(DEVICE, "Device"), transmitter].contains(&kind));
    // Every mock has one identifier, as cheap cameras do.
    format!(
        "<e:Envelope xmlns:e='{SOAP}' xmlns:a='{ADDRESSING}' xmlns:d='{DISCOVERY}' xmlns:tds='{DEVICE}'>\
         <e:Header><a:RelatesTo>{}</a:RelatesTo><a:Action>{DISCOVERY}/ProbeMatches</a:Action></e:Header>\
         <e:Body><d:ProbeMatches><d:ProbeMatch><a:EndpointReference>\
         <a:Address>urn:uuid:00000000-0000-4000-8000-000000000001</a:Address></a:EndpointReference>\
         <d:Types>tds:Device</d:Types><d:Scopes>onvif://www.onvif.org/Profile/Streaming \
         onvif://www.onvif.org/name/Porch%20%1B%5B2Jcam</d:Scopes>\
         <d:XAddrs>http://[2001:db8::7]/onvif/device_service {service}</d:XAddrs>\
         <d:MetadataVersion>1</d:MetadataVersion></d:ProbeMatch></d:ProbeMatches></e:Body></e:Envelope>",
        text(probe, ADDRESSING, "MessageID")
    )
}

fn fault(code: &str) -> String {
    format!(
        "<e:Fault><e:Code><e:Value>e:Sender</e:Value><e:Subcode><e:Value>ter:{code}</e:Value>\
         </e:Subcode></e:Code><e:Reason><e:Text xml:lang='en'>No</e:Text></e:Reason></e:Fault>"
    )
}

impl Server {
    fn respond(&self, request: &Request, out: &mut dyn Write) -> io::Result<()> {
        assert_eq!(request.method, "POST");
        let media_type = request.header("Content-Type");
        assert!(media_type.starts_with("application/soap+xml"));
        let envelope = Document::parse(&request.body).unwrap();
        let mut parts = envelope.root_element().children();
        let body = parts.find(|part| part.has_tag_name((SOAP, "Body")));
        let operation = body.unwrap().first_element_child().unwrap();
        let (namespace, name) = (
            operation.tag_name().namespace().unwrap(),
            operation.tag_name().name(),
        );

        let needs_login =
            !["GetSystemDateAndTime", "GetServices", "GetCapabilities"].contains(&name);
        let refusal = self
            .refusal(request, envelope.root())
            .filter(|_| needs_login);
        let (head, body) = match (refusal, self.answer(request, operation)) {
            (Some(head), _) => (head, fault("NotAuthorized")),
            (None, None) => ("400 Bad Request\r\n".into(), fault("ActionNotSupported")),
            (None, Some(answer)) => (
                "200 OK\r\n".into(),
                format!("<{name}Response xmlns='{namespace}'>{answer}</{name}Response>"),
            ),
        };
        let body = format!(
            "<?xml version='1.0'?><e:Envelope xmlns:e='{SOAP}' xmlns:tt='{SCHEMA}' \
             xmlns:ter='http://www.onvif.org/ver10/error'><e:Body>{body}</e:Body></e:Envelope>"
        );
        write!(
            out,
            "HTTP/1.1 {head}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    /// The status and the headers of the refusal, unless the request has the right login.
    fn refusal(&self, request: &Request, envelope: Node) -> Option<String> {
        let secext = format!("{WSS}-wssecurity-secext-1.0.xsd");
        let [username, digest, nonce] =
            ["Username", "Password", "Nonce"].map(|name| text(envelope, &secext, name));
        let created = text(
            envelope,
            &format!("{WSS}-wssecurity-utility-1.0.xsd"),
            "Created",
        );
        let mut seen = self.credentials.lock().unwrap();
        let is_replay = seen.iter().any(|earlier| earlier == nonce);
        let given = [request.header("Authorization"), nonce].into_iter();
        seen.extend(given.filter(|one| !one.is_empty()).map(str::to_owned));

        let mut hash = glib::Checksum::new(ChecksumType::Sha1).unwrap();
        hash.update(&glib::base64_decode(nonce));
        hash.update(format!("{created}{PASSWORD}").as_bytes());
        // Real devices allow 5 s, which a loaded machine could miss.
        let is_recent = |time: Timestamp| time.duration_since(self.now()).as_secs().abs() < 60;
        let has_token = username == "viewer"
            && glib::base64_decode(digest) == hash.digest()
            && created.parse().is_ok_and(is_recent)
            && !is_replay;
        match self.device.login {
            Login::None => None,
            Login::Digest => self.guard.refusal(request),
            _ if has_token => None,
            Login::Token => Some("400 Bad Request\r\n".into()),
            Login::TokenBehind(challenge) => Some(format!(
                "401 Unauthorized\r\nWWW-Authenticate: {challenge}\r\n"
            )),
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::now() + self.device.clock_offset
    }

    fn answer(&self, request: &Request, operation: Node) -> Option<String> {
        let (generation, tag) = (self.device.generation, operation.tag_name());
        let reached = request.header("Host");
        let authority = self.device.inner_host.unwrap_or(reached);
        let host = authority.split(':').next().unwrap();
        let service = |namespace, path| {
            format!(
                "<Service><Namespace>{namespace}</Namespace><XAddr>http://{authority}{path}</XAddr></Service>"
            )
        };
        // Some makes put the login in the URL.
        let uri = |token| format!("rtsp://viewer:{PASSWORD}@{host}:554/live?p={token}&amp;tcp");
        Some(match (request.target.as_str(), tag.namespace()?, tag.name()) {
            ("/onvif/device_service", DEVICE, "GetSystemDateAndTime") => {
                let parts = "<tt:Time><tt:Hour>%-H</tt:Hour><tt:Minute>%-M</tt:Minute>\
                    <tt:Second>%-S</tt:Second></tt:Time><tt:Date><tt:Year>%Y</tt:Year>\
                    <tt:Month>%-m</tt:Month><tt:Day>%-d</tt:Day></tt:Date>";
                let utc = self.now().strftime(parts);
                format!("<SystemDateAndTime><tt:UTCDateTime>{utc}</tt:UTCDateTime></SystemDateAndTime>")
            }
            ("/onvif/device_service", DEVICE, "GetDeviceInformation") => {
                "<Manufacturer>Example</Manufacturer><Model>Dome 4</Model>".into()
            }
            ("/onvif/device_service", DEVICE, "GetCapabilities") => format!(
                "<Capabilities><tt:Media><tt:XAddr>http://{authority}/media</tt:XAddr></tt:Media></Capabilities>"
            ),
            ("/onvif/device_service", DEVICE, "GetServices") if generation != Generation::First => {
                assert_eq!(text(operation, DEVICE, "IncludeCapability"), "false");
                let media2 = (generation == Generation::Media2).then(|| service(MEDIA2, "/media2"));
                service(DEVICE, "/onvif/device_service") + &service(MEDIA, "/media") + &media2.unwrap_or_default()
            }
            ("/media", MEDIA, "GetProfiles") => self.profiles(|source, size| {
                format!(
                    "<tt:VideoSourceConfiguration token='s'>{source}</tt:VideoSourceConfiguration>\
                     <tt:AudioEncoderConfiguration token='a'><tt:Encoding>G711</tt:Encoding></tt:AudioEncoderConfiguration>\
                     <tt:VideoEncoderConfiguration token='e'><tt:Encoding>H264</tt:Encoding>{size}</tt:VideoEncoderConfiguration>"
                )
            }),
            ("/media2", MEDIA2, "GetProfiles") => {
                // Without a `Type`, a device leaves the configurations out.
                assert_eq!(text(operation, MEDIA2, "Type"), "All");
                self.profiles(|source, size| {
                    format!(
                        "<Configurations><VideoSource token='s'>{source}</VideoSource><VideoEncoder token='e'>\
                         <tt:Encoding>H265</tt:Encoding>{size}</VideoEncoder></Configurations>"
                    )
                })
            }
            ("/media", MEDIA, "GetStreamUri") => {
                let setup = ["Stream", "Protocol"].map(|name| text(operation, SCHEMA, name));
                assert_eq!(setup, ["RTP-Unicast", "RTSP"]);
                let uri = uri(text(operation, MEDIA, "ProfileToken"));
                format!("<MediaUri><tt:Uri>{uri}</tt:Uri></MediaUri>")
            }
            ("/media2", MEDIA2, "GetStreamUri") => {
                assert_eq!(text(operation, MEDIA2, "Protocol"), "RTSP");
                format!("<Uri>{}</Uri>", uri(text(operation, MEDIA2, "ProfileToken")))
            }
            _ => return None,
        })
    }

    /// For each source, a sub-stream, a main stream and a thumbnail; and one profile without video.
    fn profiles(&self, configurations: impl Fn(String, String) -> String) -> String {
        let mut profiles = "<Profiles token='audio'/>".to_owned();
        for channel in 0..=self.device.more_channels {
            for (name, width, height) in
                [("sub", 640, 360), ("main", 2560, 1440), ("tiny", 320, 180)]
            {
                let inner = configurations(
                    format!("<tt:SourceToken>source{channel}</tt:SourceToken>"),
                    format!(
                        "<tt:Resolution><tt:Width>{width}</tt:Width><tt:Height>{height}</tt:Height></tt:Resolution>\
                         <tt:RateControl><tt:FrameRateLimit>25</tt:FrameRateLimit></tt:RateControl>"
                    ),
                );
                profiles += &format!("<Profiles token='{name}{channel}'>{inner}</Profiles>");
            }
        }
        profiles
    }
}

//! An RTSP camera, over TCP or UDP, with a hook at each step.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use gstreamer::glib;

use super::Request;
use super::video::{Codec, Video};

pub const SSRC: u32 = 0x00c0_ffee;
const FRAGMENT_BYTES: usize = 500;

#[derive(Clone)]
pub struct Packet {
    pub has_marker: bool,
    pub payload_type: u8,
    /// `None` takes the session's next number.
    pub sequence: Option<u16>,
    pub ticks: u32,
    pub ssrc: u32,
    pub payload: Vec<u8>,
    pub ends_unit: bool,
}

type Hook<T> = Box<dyn Fn(usize, &mut T) + Send + Sync>;
type Responder = Box<dyn Fn(&Request, String) -> String + Send + Sync>;

pub struct Script {
    pub video: Arc<Video>,
    pub sdp: String,
    /// Takes the usual response, from its status code to its last header.
    pub respond: Responder,
    /// These two take a frame's number, and its packets before and after they are serialised.
    pub on_packets: Hook<Vec<Packet>>,
    pub on_bytes: Hook<Vec<Vec<u8>>>,
    pub first_sequence: u16,
}

pub struct MockCamera {
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    script: Script,
    /// The requests that were answered with 200.
    granted: Mutex<Vec<Request>>,
    reports: AtomicUsize,
}

impl Script {
    pub fn new(video: Arc<Video>) -> Self {
        let sets = Vec::from_iter(
            video
                .parameter_sets
                .iter()
                .map(|set| glib::base64_encode(set)),
        );
        let format = match &sets[..] {
            [vps, sps, pps] => format!("sprop-vps={vps}; sprop-sps={sps}; sprop-pps={pps}"),
            sets => format!(
                "packetization-mode=1; sprop-parameter-sets={},{}",
                sets[0], sets[1]
            ),
        };
        let sdp = format!(
            "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 0.0.0.0\r\nt=0 0\r\na=control:*\r\n\
             m=video 0 RTP/AVP 97\r\na=rtpmap:97 {:?}/90000\r\na=fmtp:97 {format}\r\na=control:video\r\n",
            video.codec
        );
        Self {
            video,
            sdp,
            respond: Box::new(|_, response| response),
            on_packets: Box::new(|_, _| {}),
            on_bytes: Box::new(|_, _| {}),
            // The numbers wrap around early in the session.
            first_sequence: u16::MAX - 20,
        }
    }

    pub fn change_sdp(&mut self, from: &str, to: &str) {
        assert!(self.sdp.contains(from));
        self.sdp = self.sdp.replace(from, to);
    }

    pub fn start(self) -> MockCamera {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("rtsp://{}/stream?channel=1", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            script: self,
            granted: Mutex::default(),
            reports: AtomicUsize::new(0),
        });
        let server = shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(&client));
            }
        });
        MockCamera { url, shared }
    }
}

impl MockCamera {
    pub fn granted(&self, method: &str) -> Vec<Request> {
        let granted = self.shared.granted.lock().unwrap();
        granted
            .iter()
            .filter(|request| request.method == method)
            .cloned()
            .collect()
    }

    /// How many RTCP packets the client has sent over TCP.
    pub fn reports(&self) -> usize {
        self.shared.reports.load(Ordering::Relaxed)
    }
}

impl Shared {
    fn serve(&self, client: &TcpStream) {
        let (output, udp) = (Mutex::new(client), UdpSocket::bind("127.0.0.1:0").unwrap());
        let is_closed = AtomicBool::new(false);
        let send = |packet: &[u8]| match udp.peer_addr() {
            _ if is_closed.load(Ordering::Relaxed) => Err(io::ErrorKind::BrokenPipe.into()),
            Ok(_) => udp.send(packet).map(drop),
            Err(_) => {
                let framed = [b"$\0", &(packet.len() as u16).to_be_bytes(), packet].concat();
                output.lock().unwrap().write_all(&framed)
            }
        };
        client.set_nodelay(true).unwrap();
        thread::scope(|scope| {
            let mut input = BufReader::new(client);
            while let Some(request) = self.read_request(&mut input) {
                let response = (self.script.respond)(&request, usual_response(&request, &udp));
                let Some((status, headers)) = response.split_once("\r\n") else {
                    break;
                };
                let is_granted = status.starts_with("200");
                let body = if is_granted && request.method == "DESCRIBE" {
                    &self.script.sdp
                } else {
                    ""
                };
                let (sequence, length) = (request.header("CSeq"), body.len());
                let text = format!(
                    "RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
                );
                let _ = output.lock().unwrap().write_all(text.as_bytes());
                if is_granted {
                    if request.method == "PLAY" {
                        scope.spawn(|| self.play(&send));
                    }
                    self.granted.lock().unwrap().push(request);
                }
            }
            is_closed.store(true, Ordering::Relaxed);
            let _ = client.shutdown(Shutdown::Both);
        });
    }

    fn read_request(&self, input: &mut impl BufRead) -> Option<Request> {
        while input.fill_buf().ok()?.first() == Some(&b'$') {
            let mut head = [0; 4];
            input.read_exact(&mut head).ok()?;
            let length = u16::from_be_bytes([head[2], head[3]]);
            io::copy(&mut input.take(length.into()), &mut io::sink()).ok()?;
            self.reports.fetch_add(1, Ordering::Relaxed);
        }
        Request::read(input)
    }

    fn play(&self, send: &impl Fn(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let script = &self.script;
        let mut next = script.first_sequence;
        for (number, units) in script.video.frames.iter().cycle().enumerate() {
            let mut packets = packetize(script.video.codec, units, number as u32 * 3600);
            (script.on_packets)(number, &mut packets);
            let mut serialised = Vec::from_iter(packets.iter().map(|packet| {
                let sequence = packet.sequence.unwrap_or(next);
                next = next.wrapping_add(packet.sequence.is_none().into());
                let kind = (u8::from(packet.has_marker) << 7) | packet.payload_type;
                let (ticks, ssrc) = (packet.ticks.to_be_bytes(), packet.ssrc.to_be_bytes());
                [
                    &[0x80, kind][..],
                    &sequence.to_be_bytes(),
                    &ticks,
                    &ssrc,
                    &packet.payload,
                ]
                .concat()
            }));
            (script.on_bytes)(number, &mut serialised);
            serialised.iter().try_for_each(|packet| send(packet))?;
            thread::sleep(Duration::from_millis(40));
        }
        Ok(())
    }
}

fn usual_response(request: &Request, udp: &UdpSocket) -> String {
    let headers = match request.method.as_str() {
        "OPTIONS" => "Public: DESCRIBE, SETUP, PLAY, GET_PARAMETER, TEARDOWN\r\n".into(),
        "DESCRIBE" => "Content-Type: application/sdp\r\n".into(),
        "SETUP" => {
            let mut transport = request.header("Transport").to_owned();
            if let Some((_, ports)) = transport.split_once("client_port=") {
                let port: u16 = ports.split('-').next().unwrap().parse().unwrap();
                udp.connect(("127.0.0.1", port)).unwrap();
                let own = udp.local_addr().unwrap().port();
                transport += &format!(";server_port={own}-{own}");
            }
            format!("Session: 5;timeout=60\r\nTransport: {transport};ssrc={SSRC:08X}\r\n")
        }
        _ => "Session: 5\r\n".into(),
    };
    format!("200 OK\r\n{headers}")
}

/// Parameter sets share an aggregation packet, and large units are fragmented.
pub fn packetize(codec: Codec, units: &[Vec<u8>], ticks: u32) -> Vec<Packet> {
    let (sets, others): (Vec<_>, Vec<_>) =
        units.iter().partition(|unit| codec.is_parameter_set(unit));
    let mut payloads = Vec::new();
    if !sets.is_empty() {
        let mut payload = codec.either(vec![0x78], vec![48 << 1, 1]);
        for set in sets {
            payload.extend((set.len() as u16).to_be_bytes().iter().chain(set));
        }
        payloads.push((payload, true));
    }
    for unit in others {
        if unit.len() <= FRAGMENT_BYTES {
            payloads.push((unit.clone(), true));
            continue;
        }
        let header = codec.either(vec![(unit[0] & 0xe0) | 28], vec![49 << 1, unit[1]]);
        let parts = Vec::from_iter(unit[header.len()..].chunks(FRAGMENT_BYTES / 2));
        for (index, part) in parts.iter().enumerate() {
            let is_last = index + 1 == parts.len();
            let flags =
                (u8::from(index == 0) << 7) | (u8::from(is_last) << 6) | codec.unit_type(unit);
            payloads.push(([&header[..], &[flags], part].concat(), is_last));
        }
    }
    let count = payloads.len();
    let packets = (1..)
        .zip(payloads)
        .map(|(number, (payload, ends_unit))| Packet {
            has_marker: number == count,
            payload_type: 97,
            sequence: None,
            ticks,
            ssrc: SSRC,
            payload,
            ends_unit,
        });
    packets.collect()
}

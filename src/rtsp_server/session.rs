//! One client's session: a minimal subset of RTSP (RFC 2326), with RTP interleaved on the same
//! socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Instant, SystemTime};

use jiff::Timestamp;

use super::Cycle;
use super::clip::{Clip, PAYLOAD_TYPE, SSRC};
use crate::media::rtp::{CLOCK_RATE, NTP_UNIX_OFFSET};
use crate::sync::lock;

const RTP_CHANNEL: u8 = 0;
const RTCP_CHANNEL: u8 = 1;
const FRAMES_PER_REPORT: usize = 30;
const MAX_REQUEST_BYTES: u64 = 8192;

/// What the server and its sessions share.
pub(super) struct Shared {
    pub clip: Clip,
    pub cycle: Option<Cycle>,
    pub frames_sent: AtomicU64,
    pub stopped: AtomicBool,
}

/// Responds to requests on this thread, and sends video on another, until either side stops.
pub(super) fn serve(client: &TcpStream, shared: &Shared) {
    let output = Mutex::new(client);
    let close = |result: io::Result<()>| {
        tracing::trace!(?result, "a clip's session ended");
        let _ = client.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        let handle_requests = || {
            client.set_nodelay(true)?;
            let (mut input, mut playing) = (BufReader::new(client), false);
            loop {
                let request = Request::read(&mut input)?;
                lock(&output).write_all(request.response(&shared.clip.encoding).as_bytes())?;
                if request.method == "PLAY" && !std::mem::replace(&mut playing, true) {
                    let output = &output;
                    let player = move || close(play(output, shared, request.camera));
                    thread::Builder::new().spawn_scoped(scope, player)?;
                }
            }
        };
        close(handle_requests());
    });
}

struct Request {
    method: String,
    camera: usize,
    sequence: String,
}

impl Request {
    fn read(input: &mut impl BufRead) -> io::Result<Self> {
        // Skips the client's interleaved RTCP reports, which arrive between its requests.
        while input.fill_buf()?.first() == Some(&b'$') {
            let mut head = [0; 4];
            input.read_exact(&mut head)?;
            let len = u16::from_be_bytes([head[2], head[3]]);
            io::copy(&mut input.take(len.into()), &mut io::sink())?;
        }
        let lines = input.take(MAX_REQUEST_BYTES).lines();
        let lines: Vec<String> = lines
            .map_while(|line| line.ok().filter(|line| !line.is_empty()))
            .collect();
        let mut words = lines
            .first()
            .ok_or(io::ErrorKind::UnexpectedEof)?
            .split(' ');
        let method = words.next().unwrap_or_default().to_owned();
        let camera = words
            .next()
            .and_then(|url| url.split('/').nth(3)?.parse().ok());
        let sequence = lines.iter().find_map(|line| line.strip_prefix("CSeq:"));
        Ok(Self {
            method,
            camera: camera.unwrap_or(0),
            sequence: sequence.unwrap_or_default().trim().to_owned(),
        })
    }

    fn response(&self, encoding: &str) -> String {
        let (headers, body) = match self.method.as_str() {
            "OPTIONS" => ("Public: DESCRIBE, SETUP, PLAY, TEARDOWN\r\n", String::new()),
            "DESCRIBE" => ("Content-Type: application/sdp\r\n", sdp(encoding)),
            "SETUP" => (
                "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n",
                String::new(),
            ),
            _ => ("Session: 1\r\n", String::new()),
        };
        let (sequence, len) = (&self.sequence, body.len());
        format!(
            "RTSP/1.0 200 OK\r\nCSeq: {sequence}\r\n{headers}Content-Length: {len}\r\n\r\n{body}"
        )
    }
}

/// The SDP. It has no parameter sets, since those are sent before each keyframe.
fn sdp(encoding: &str) -> String {
    format!(
        "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=clip\r\nc=IN IP4 0.0.0.0\r\nt=0 0\r\n\
         m=video 0 RTP/AVP {PAYLOAD_TYPE}\r\na=rtpmap:{PAYLOAD_TYPE} {encoding}/{CLOCK_RATE}\r\n\
         a=control:video\r\n"
    )
}

/// Sends the clip in a loop from frame `first`, as one continuous stream. A cycle is joined where a
/// camera that began at that frame has got to.
fn play(output: &Mutex<&TcpStream>, shared: &Shared, first: usize) -> io::Result<()> {
    let clip = &shared.clip;
    let count = clip.frames.len();
    let first = first
        + shared.cycle.map_or(0, |cycle| {
            let elapsed = Timestamp::now().duration_since(cycle.began).unsigned_abs();
            elapsed.div_duration_f64(clip.interval).round() as usize
        });
    let (mut due, mut sequence, mut bytes) = (Instant::now(), 0_u16, Vec::new());
    let mut time_of_day = SystemTime::now();
    for position in (first % count..).take_while(|_| !shared.stopped.load(Ordering::Relaxed)) {
        let frame = &clip.frames[position % count];
        let ticks = frame
            .ticks
            .wrapping_add(clip.ticks_of(position - position % count));
        bytes.clear();
        for packet in frame.packets.iter() {
            let packet = interleave(&mut bytes, RTP_CHANNEL, packet);
            packet[2..4].copy_from_slice(&sequence.to_be_bytes());
            packet[4..8].copy_from_slice(&ticks.to_be_bytes());
            sequence = sequence.wrapping_add(1);
        }
        if position % FRAMES_PER_REPORT == 1 {
            let now = clip.frames[0].ticks.wrapping_add(clip.ticks_of(position));
            let report = sender_report(time_of_day, now);
            interleave(&mut bytes, RTCP_CHANNEL, report.as_flattened());
        }
        thread::sleep(due - Instant::now());
        lock(output).write_all(&bytes)?;
        shared.frames_sent.fetch_add(1, Ordering::Relaxed);
        due += clip.interval;
        time_of_day += clip.interval;
    }
    Ok(())
}

/// Appends a packet with its interleaving header (RFC 2326, section 10.12), and returns the copy.
fn interleave<'a>(bytes: &'a mut Vec<u8>, channel: u8, packet: &[u8]) -> &'a mut [u8] {
    bytes.extend([b'$', channel]);
    bytes.extend((packet.len() as u16).to_be_bytes());
    let start = bytes.len();
    bytes.extend_from_slice(packet);
    &mut bytes[start..]
}

/// An RTCP sender report (RFC 3550, section 6.4.1) that ties `ticks` to `time`.
fn sender_report(time: SystemTime, ticks: u32) -> [[u8; 4]; 7] {
    /// Version 2, no report blocks, type 200, six more words.
    const HEAD: u32 = 0x80c8_0006;
    let since_1970 = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let seconds = (since_1970.as_secs() as u32).wrapping_add(NTP_UNIX_OFFSET);
    let fraction = (u64::from(since_1970.subsec_nanos()) << 32) / 1_000_000_000;
    [HEAD, SSRC, seconds, fraction as u32, ticks, 0, 0].map(u32::to_be_bytes)
}

//! An RTSP proxy in front of a healthy server, which alters the traffic to imitate faulty cameras.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

pub enum Message {
    /// An RTSP response, with its body.
    Response(String),
    Rtp {
        /// The number of frames that were sent before this packet's frame.
        picture: usize,
        bytes: Vec<u8>,
    },
    Rtcp(Vec<u8>),
}

#[derive(PartialEq)]
pub enum Action {
    Pass,
    Drop,
    HangUp,
}

/// Relays one connection to `port`, and returns the URL to connect to.
pub fn proxy(
    port: u16,
    path: &str,
    tamper: impl FnMut(&mut Message) -> Action + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rtsp://{}/{path}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let hang_up = || {
            let _ = client.shutdown(Shutdown::Both);
            let _ = server.shutdown(Shutdown::Both);
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &client, &mut &server);
                hang_up();
            });
            let _ = relay(&server, &client, tamper);
            hang_up();
        });
    });
    url
}

fn relay(
    server: &TcpStream,
    mut client: &TcpStream,
    mut tamper: impl FnMut(&mut Message) -> Action,
) -> io::Result<()> {
    let (mut input, mut frames) = (BufReader::new(server), 0);
    loop {
        let mut message = read(&mut input, &mut frames)?;
        match tamper(&mut message) {
            Action::Pass => client.write_all(&encode(message))?,
            Action::Drop => {}
            Action::HangUp => return Ok(()),
        }
    }
}

fn read(input: &mut impl BufRead, frames: &mut usize) -> io::Result<Message> {
    let head = take(input, 4)?;
    if head[0] != b'$' {
        return read_response(input, String::from_utf8_lossy(&head).into_owned());
    }
    let bytes = take(input, u16::from_be_bytes([head[2], head[3]]).into())?;
    if head[1] == 1 {
        return Ok(Message::Rtcp(bytes));
    }
    let picture = *frames;
    *frames += usize::from(ends_frame(&bytes));
    Ok(Message::Rtp { picture, bytes })
}

/// `Content-Length` is taken out here and put back by `encode`, so that the body may be changed.
fn read_response(input: &mut impl BufRead, mut text: String) -> io::Result<Message> {
    let mut len = 0;
    while !text.ends_with("\r\n\r\n") {
        let line = input.lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
        match line.strip_prefix("Content-Length: ") {
            Some(stated) => len = stated.parse().unwrap(),
            None => text += &(line + "\r\n"),
        }
    }
    Ok(Message::Response(
        text + &String::from_utf8_lossy(&take(input, len)?),
    ))
}

fn take(input: &mut impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn encode(message: Message) -> Vec<u8> {
    let (channel, bytes) = match message {
        Message::Response(text) => {
            let (head, body) = text.split_once("\r\n\r\n").unwrap();
            return format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into();
        }
        Message::Rtp { bytes, .. } => (0, bytes),
        Message::Rtcp(bytes) => (1, bytes),
    };
    [
        &[b'$', channel],
        &(bytes.len() as u16).to_be_bytes(),
        &bytes[..],
    ]
    .concat()
}

pub fn ends_frame(packet: &[u8]) -> bool {
    packet[1] & 0x80 != 0
}

/// Changes the big-endian word at byte `at`.
pub fn change_word(packet: &mut [u8], at: usize, change: impl FnOnce(u32) -> u32) {
    let word = packet[at..].first_chunk_mut().unwrap();
    *word = change(u32::from_be_bytes(*word)).to_be_bytes();
}

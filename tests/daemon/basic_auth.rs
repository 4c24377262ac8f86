//! Basic authentication sends the password in clear, so only a camera without Digest gets it.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::rig::{Daemon, Workspace, stream};
use crate::support::{read_head, wait_until};

const DEFAULTS: &str = "[defaults]\nusername = 'viewer'\npassword = 'tulip'\n";
const BASIC: &str = "WWW-Authenticate: Basic realm=\"camera\"\r\n";
const DIGEST: &str = "WWW-Authenticate: Digest realm=\"camera\", nonce=\"1\"\r\n";
const BUSY: &str = "503 Service Unavailable\r\n\r\n";

#[derive(Clone)]
struct Request {
    method: String,
    /// The scheme of its `Authorization`, or nothing.
    scheme: String,
    transport: String,
}

/// An RTSP server that sends no video. Its script gives each response, from the status code on.
struct Scripted {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Scripted {
    fn start(script: impl Fn(&Request) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("rtsp://{}/video", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = requests.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut input = BufReader::new(&client);
                while let Some((sequence, request)) = read(&mut input) {
                    seen.lock().unwrap().push(request.clone());
                    let response = script(&request);
                    let (status, rest) = response.split_once("\r\n").unwrap();
                    let response = format!("RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{rest}");
                    let _ = (&client).write_all(response.as_bytes());
                }
            }
        });
        Self { url, requests }
    }

    /// It challenges a request without credentials, and is too busy for any other.
    fn offering(offers: impl Fn() -> String + Send + 'static) -> Self {
        Self::start(move |request| match request.scheme.as_str() {
            "" => challenge(&offers()),
            _ => BUSY.into(),
        })
    }

    fn count(&self, is_counted: impl Fn(&Request) -> bool) -> usize {
        let requests = self.requests.lock().unwrap();
        requests
            .iter()
            .filter(|request| is_counted(request))
            .count()
    }

    fn logins(&self, scheme: &str) -> usize {
        self.count(|request| request.scheme == scheme)
    }
}

fn read(input: &mut BufReader<&TcpStream>) -> Option<(String, Request)> {
    let lines = read_head(input);
    let word_after = |start: &str| {
        let rest = lines.iter().find_map(|line| line.strip_prefix(start));
        rest.unwrap_or_default()
            .split(' ')
            .next()
            .map(str::to_owned)
    };
    lines.first()?;
    // A repeated request keeps its earlier `Authorization` before the new one.
    let has_basic = word_after("Authorization: Basic ")?.len() > 1;
    let request = Request {
        method: word_after("")?,
        scheme: if has_basic {
            "Basic".into()
        } else {
            word_after("Authorization: ")?
        },
        transport: word_after("Transport: ")?,
    };
    Some((word_after("CSeq: ")?, request))
}

fn challenge(offers: &str) -> String {
    format!("401 Unauthorized\r\n{offers}\r\n")
}

#[track_caller]
fn assert_refuses(daemon: &Daemon, name: &str, camera: &Scripted, reason: &str) {
    wait_until("the refusal", || {
        assert_eq!(camera.logins("Basic"), 0);
        daemon.status(name)["cause"] == "basic_refused"
    });
    assert_eq!(camera.logins("Basic"), 0);
    let status = daemon.status(name);
    assert!(
        status["detail"].as_str().unwrap().contains(reason),
        "{status}"
    );
}

#[test]
fn digest_is_chosen_when_both_are_offered_in_any_order() {
    for offers in [[BASIC, DIGEST], [DIGEST, BASIC]] {
        let camera = Scripted::offering(move || offers.concat());
        let _daemon =
            Workspace::new("cpu").start(&format!("{DEFAULTS}{}", stream("gate", &camera.url)));
        wait_until("a login", || camera.logins("Digest") > 0);
        assert_eq!(camera.logins("Basic"), 0);
    }
}

#[test]
fn a_refused_digest_is_not_followed_by_basic() {
    let camera = Scripted::start(|request| match request.scheme.as_str() {
        "" => challenge(DIGEST),
        _ => challenge(BASIC),
    });
    let daemon = Workspace::new("cpu").start(&format!("{DEFAULTS}{}", stream("gate", &camera.url)));
    assert_refuses(&daemon, "gate", &camera, "offered digest before");
}

#[test]
fn an_offer_of_digest_is_remembered_across_reconnects_and_reloads() {
    let is_replaced = Arc::<AtomicBool>::default();
    let replaced = is_replaced.clone();
    let camera = Scripted::offering(move || match replaced.load(Ordering::Relaxed) {
        true => BASIC.into(),
        false => DIGEST.into(),
    });
    let config = |name| format!("{DEFAULTS}{}", stream(name, &camera.url));
    let daemon = Workspace::new("cpu").start(&config("gate"));
    wait_until("a login", || camera.logins("Digest") > 0);
    is_replaced.store(true, Ordering::Relaxed);
    assert_refuses(&daemon, "gate", &camera, "offered digest before");
    assert!(daemon.reload(&config("renamed")));
    assert_refuses(&daemon, "renamed", &camera, "offered digest before");

    assert!(daemon.reload(&(config("renamed") + "auth = 'any'")));
    wait_until("the permitted login", || camera.logins("Basic") > 0);
}

#[test]
fn a_redirect_to_another_address_gets_digest_but_not_basic() {
    let basic = Scripted::offering(|| BASIC.into());
    let digest = Scripted::offering(|| DIGEST.into());
    let [to_basic, to_digest] = [&basic, &digest].map(|target| {
        let redirect = format!("302 Moved Temporarily\r\nLocation: {}\r\n\r\n", target.url);
        Scripted::start(move |request| match request.method.as_str() {
            "OPTIONS" => "200 OK\r\nPublic: DESCRIBE, SETUP, PLAY\r\n\r\n".into(),
            _ => redirect.clone(),
        })
    });
    let streams = stream("basic", &to_basic.url) + &stream("digest", &to_digest.url);
    let daemon = Workspace::new("cpu").start(&format!("{DEFAULTS}{streams}"));
    assert_refuses(&daemon, "basic", &basic, "redirected");
    wait_until("a login", || digest.logins("Digest") > 0);
}

#[test]
fn a_challenge_to_a_udp_keep_alive_gets_no_basic() {
    let camera = Scripted::start(|request| {
        let sdp = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n\
                   m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n";
        let (length, transport) = (sdp.len(), &request.transport);
        match request.method.as_str() {
            _ if request.scheme.is_empty() => challenge(DIGEST),
            "OPTIONS" => "200 OK\r\nPublic: DESCRIBE, SETUP, PLAY, GET_PARAMETER\r\n\r\n".into(),
            "DESCRIBE" => format!("200 OK\r\nContent-Length: {length}\r\n\r\n{sdp}"),
            "SETUP" => format!("200 OK\r\nSession: 1;timeout=2\r\nTransport: {transport}\r\n\r\n"),
            "GET_PARAMETER" => challenge(BASIC),
            _ => "200 OK\r\nSession: 1;timeout=2\r\n\r\n".into(),
        }
    });
    let gate = stream("gate", &camera.url);
    let _daemon = Workspace::new("cpu").start(&format!("{DEFAULTS}{gate}transport = 'udp'"));
    wait_until("keep-alives", || {
        camera.count(|request| request.method == "GET_PARAMETER") >= 2
    });
    assert_eq!(camera.logins("Basic"), 0);
}

#[test]
fn auth_digest_forbids_basic_altogether() {
    let camera = Scripted::offering(|| BASIC.into());
    let gate = stream("gate", &camera.url);
    let daemon = Workspace::new("cpu").start(&format!("{DEFAULTS}auth = 'digest'\n{gate}"));
    assert_refuses(&daemon, "gate", &camera, "`auth` is \"digest\"");
    assert!(daemon.reload(&format!("{DEFAULTS}{gate}")));
    wait_until("the permitted login", || camera.logins("Basic") > 0);
}

//! Real brokers and a webhook's receiver, on loopback, which a test can stop and start.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use async_nats::jetstream;
use rumqttc::{Client, Connection, Event, MqttOptions, Packet, Publish, QoS};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::tools::{NEW_KEY, openssl};
use crate::support::{TIMEOUT, read_head, succeeds, wait_for, wait_until};

pub const USER: &str = "sightd";
pub const PASSWORD: &str = "Zq7canary";
const JETSTREAM: &str = "jetstream { store_dir: store }\n";

pub struct Broker {
    program: &'static str,
    folder: TempDir,
    /// For clients without TLS. A secured Mosquitto has TLS on the next port.
    pub address: SocketAddr,
    process: Option<Child>,
}

impl Broker {
    /// Each broker has a loopback address of its own, so that nothing takes its port while it is
    /// down.
    fn new(program: &'static str) -> Self {
        let host = Ipv4Addr::new(
            127,
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255),
        );
        let free = TcpListener::bind((host, 0)).unwrap();
        Self {
            program,
            folder: TempDir::new().unwrap(),
            address: free.local_addr().unwrap(),
            process: None,
        }
    }

    pub fn mosquitto(secured: bool) -> Self {
        Self::new("mosquitto").started_as_mosquitto(secured, "")
    }

    pub fn mosquitto_with_acl(rules: &str) -> Self {
        let broker = Self::new("mosquitto");
        broker.write_acl(rules);
        // With an unlimited queue, Mosquitto 2.0.11 disconnects a client after each denial.
        broker.started_as_mosquitto(false, "acl_file acl\nmax_queued_messages 100000\n")
    }

    /// Mosquitto reads the ACL file when it starts.
    pub fn write_acl(&self, rules: &str) {
        std::fs::write(self.folder.path().join("acl"), rules).unwrap();
    }

    fn started_as_mosquitto(self, secured: bool, more: &str) -> Self {
        let (host, port) = (self.address.ip(), self.address.port());
        // Run as root, it would change to a user who cannot read the folder.
        let mut config = format!(
            "user root\npersistence true\nmax_queued_messages 0\nset_tcp_nodelay true\n\
             password_file passwords\n{more}listener {port} {host}\n"
        );
        if secured {
            self.certify();
            config += &format!(
                "listener {} {host}\ncertfile cert.pem\nkeyfile key.pem\n",
                port + 1
            );
        }
        self.tool(&format!(
            "mosquitto_passwd -b -c passwords {USER} {PASSWORD}"
        ));
        self.started_with(&config)
    }

    pub fn nats(secured: bool) -> Self {
        let broker = Self::new("nats-server");
        let mut config = JETSTREAM.to_owned();
        if secured {
            broker.certify();
            config += "tls { cert_file: cert.pem, key_file: key.pem }\n";
        }
        broker.started_as_nats(&config)
    }

    /// A NATS server that requires a client certificate signed by its authority.
    pub fn nats_with_mutual_tls() -> Self {
        let broker = Self::new("nats-server");
        broker.certify();
        let tls = "tls { cert_file: cert.pem, key_file: key.pem, ca_file: ca.pem, verify: true }";
        broker.started_as_nats(&format!("{JETSTREAM}{tls}\n"))
    }

    /// The config keys that make a client present the broker's own certificate.
    pub fn identity(&self) -> String {
        let folder = self.folder.path().display();
        format!("tls_certificate = '{folder}/cert.pem'\ntls_key = '{folder}/key.pem'\n")
    }

    /// `more` is added to the server's config.
    pub fn nats_with(more: &str) -> Self {
        Self::new("nats-server").started_as_nats(&format!("{JETSTREAM}{more}\n"))
    }

    pub fn nats_without_jetstream() -> Self {
        Self::new("nats-server").started_as_nats("")
    }

    /// `authorization` is the content of that block in the server's config.
    pub fn nats_authorizing(authorization: &str) -> Self {
        Self::new("nats-server").started_authorizing(authorization, JETSTREAM)
    }

    /// Each server is named by its address, and meets the others on the next port.
    pub fn nats_cluster() -> [Self; 3] {
        let servers = [(); 3].map(|()| Self::new("nats-server"));
        let route = |one: &Self| format!("{}:{}", one.address.ip(), one.address.port() + 1);
        let routes = servers
            .each_ref()
            .map(|one| format!("nats://{}", route(one)));
        servers.map(|one| {
            let cluster = format!(
                "cluster {{ name: test, listen: {}, routes: {routes:?} }}",
                route(&one)
            );
            let config = format!("{JETSTREAM}server_name: \"{}\"\n{cluster}\n", one.address);
            one.started_as_nats(&config)
        })
    }

    fn started_as_nats(self, more: &str) -> Self {
        self.started_authorizing(&format!("user: {USER}, password: {PASSWORD}"), more)
    }

    fn started_authorizing(self, authorization: &str, more: &str) -> Self {
        let address = self.address;
        let config = format!("listen: {address}\nauthorization {{ {authorization} }}\n{more}");
        self.started_with(&config)
    }

    /// Creates a certificate authority, and a certificate for the broker's address.
    fn certify(&self) {
        let names = format!("-addext subjectAltName=IP:{}", self.address.ip());
        for arguments in [
            &format!("{NEW_KEY} -x509 -subj /CN=ca -keyout ca.key -out ca.pem"),
            &format!("{NEW_KEY} {names} -subj /CN=b -keyout key.pem -out csr"),
            "x509 -req -in csr -copy_extensions copy -CA ca.pem -CAkey ca.key -out cert.pem",
        ] {
            openssl(self.folder.path(), arguments);
        }
    }

    fn tool(&self, line: &str) {
        let (program, arguments) = line.split_once(' ').unwrap();
        succeeds(command(program, self.folder.path()).args(arguments.split(' ')));
    }

    pub fn ca_file(&self) -> String {
        self.folder.path().join("ca.pem").display().to_string()
    }

    fn started_with(mut self, config: &str) -> Self {
        std::fs::write(self.folder.path().join("config"), config).unwrap();
        self.start();
        self
    }

    pub fn start(&mut self) {
        let mut command = command(self.program, self.folder.path());
        let started = command.args(["-c", "config"]).stderr(Stdio::null()).spawn();
        let process = self.process.insert(started.expect(self.program));
        wait_until("the broker to listen", || {
            assert_eq!(process.try_wait().unwrap(), None, "{} exited", self.program);
            TcpStream::connect(self.address).is_ok()
        });
    }

    /// Stops the broker gracefully, so that it saves what it has acknowledged.
    pub fn stop(&mut self) {
        self.signal(Signal::INT);
        self.process.take().unwrap().wait().unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn change_password(&self) {
        self.change_config(PASSWORD, "changed");
    }

    pub fn change_config(&self, old: &str, new: &str) {
        let path = self.folder.path().join("config");
        let config = std::fs::read_to_string(&path).unwrap();
        std::fs::write(path, config.replace(old, new)).unwrap();
        self.signal(Signal::HUP);
    }

    pub fn lose_all_data(&self) {
        std::fs::remove_dir_all(self.folder.path().join("store")).unwrap();
    }

    /// Every printable text in JetStream's files.
    pub fn stored(&self) -> String {
        succeeds(
            command("find", self.folder.path()).args("store -type f -exec strings {} +".split(' ')),
        )
    }

    /// A persistent session: Mosquitto queues messages for the subscriber `name` while it is
    /// disconnected.
    pub fn subscribe(&self, name: &str, topic: &str) -> Subscriber {
        let mut options =
            MqttOptions::new(name, self.address.ip().to_string(), self.address.port());
        options
            .set_clean_session(false)
            .set_credentials(USER, PASSWORD);
        let (client, connection) = Client::new(options, 1);
        client.subscribe(topic, QoS::AtLeastOnce).unwrap();
        Subscriber {
            _client: client,
            connection,
        }
    }

    /// The subject and the JSON of each message in the JetStream stream. It waits out a cluster's
    /// elections.
    pub fn jetstream(&self) -> Vec<(String, Value)> {
        let read = async |jetstream: jetstream::Context| {
            let stream = jetstream.get_stream("SIGHTD").await.ok()?;
            let mut events = Vec::new();
            for number in 1..=stream.cached_info().state.messages {
                let message = stream.get_raw_message(number).await.ok()?;
                events.push((message.subject.to_string(), json(&message.payload)));
            }
            Some(events)
        };
        wait_for("JetStream to answer", || self.with_jetstream(read))
    }

    /// The replicas of a JetStream stream, and the name of the server that leads them.
    pub fn replicas(&self, stream: &str) -> (usize, Option<String>) {
        self.with_jetstream(async |jetstream| {
            let stream = jetstream.get_stream(stream).await.unwrap();
            let info = stream.cached_info().clone();
            (
                info.config.num_replicas,
                info.cluster.and_then(|cluster| cluster.leader),
            )
        })
    }

    pub fn with_jetstream<T>(&self, work: impl AsyncFnOnce(jetstream::Context) -> T) -> T {
        let read = async {
            let login =
                async_nats::ConnectOptions::with_user_and_password(USER.into(), PASSWORD.into());
            let client = login.connect(self.address.to_string()).await.unwrap();
            work(jetstream::new(client)).await
        };
        let runtime = tokio::runtime::Runtime::new().unwrap();
        (runtime.block_on(async { tokio::time::timeout(TIMEOUT, read).await })).unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// Debian keeps servers where an ordinary user's PATH does not look.
fn command(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    let path = std::env::var("PATH").unwrap() + ":/usr/sbin";
    command.env("PATH", path).current_dir(folder);
    command
}

pub fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

pub struct Subscriber {
    _client: Client,
    connection: Connection,
}

impl Subscriber {
    fn packets(&mut self) -> impl Iterator<Item = Packet> {
        let next = || self.connection.recv_timeout(TIMEOUT).unwrap().unwrap();
        std::iter::repeat_with(next).filter_map(|event| match event {
            Event::Incoming(packet) => Some(packet),
            Event::Outgoing(_) => None,
        })
    }

    pub fn confirmed(mut self) -> Self {
        self.packets().find(|p| matches!(p, Packet::SubAck(_)));
        self
    }

    pub fn messages(&mut self) -> impl Iterator<Item = Publish> {
        self.packets().filter_map(|packet| match packet {
            Packet::Publish(message) => Some(message),
            _ => None,
        })
    }
}

#[derive(Clone)]
pub struct Post {
    pub target: String,
    /// The headers, with their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub status: u16,
}

pub struct Reply {
    pub status: u16,
    /// Extra headers, as whole lines.
    pub headers: String,
}

impl From<u16> for Reply {
    fn from(status: u16) -> Self {
        let headers = String::new();
        Self { status, headers }
    }
}

/// The receiver of a webhook.
pub struct WebhookServer {
    pub address: SocketAddr,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl WebhookServer {
    /// `status` is called with the number of earlier requests.
    pub fn start(status: impl Fn(usize) -> u16 + Send + Sync + 'static) -> Self {
        let count = AtomicUsize::new(0);
        Self::replying(move |_| status(count.fetch_add(1, Relaxed)).into())
    }

    /// `reply` runs on one thread for each connection, before the request's `status` is set.
    pub fn replying(reply: impl Fn(&Post) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, posts) = (listener.local_addr().unwrap(), Arc::default());
        let shared = Arc::new((reply, Arc::clone(&posts)));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || answer(&socket, &shared.0, &shared.1));
            }
        });
        Self { address, posts }
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> Vec<Value> {
        let accepted = self.posts().into_iter().filter(|post| post.status == 200);
        accepted.map(|post| json(&post.body)).collect()
    }
}

/// Answers the requests of one connection, until the client closes it.
fn answer(mut socket: &TcpStream, reply: &impl Fn(&Post) -> Reply, posts: &Mutex<Vec<Post>>) {
    let mut reader = BufReader::new(socket);
    while let Some(mut post) = read_post(&mut reader) {
        let Reply { status, headers } = reply(&post);
        post.status = status;
        posts.lock().unwrap().push(post);
        let head = format!("HTTP/1.1 {status} \r\n{headers}Content-Length: 0\r\n\r\n");
        if socket.write_all(head.as_bytes()).is_err() {
            break;
        }
    }
}

fn read_post(reader: &mut impl BufRead) -> Option<Post> {
    let head = read_head(&mut *reader);
    let (request_line, header_lines) = head.split_first()?;
    let target = request_line.split(' ').nth(1)?.to_owned();
    let headers: HashMap<_, String> = header_lines
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.into()))
        .collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Post {
        target,
        headers,
        body,
        status: 0,
    })
}

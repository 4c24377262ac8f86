//! The network between the daemon and a camera, which a test can break.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use tokio::net::TcpSocket;

fn url(address: SocketAddr) -> String {
    format!("rtsp://{address}/video")
}

/// Passes connections on to a camera. It keeps its port until the test binary exits.
pub struct Relay {
    address: SocketAddr,
    sockets: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    pub fn to(camera_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let sockets = Arc::<Mutex<Vec<TcpStream>>>::default();
        let relay = Arc::downgrade(&sockets);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // Once the relay is dropped, the camera's port may be another's.
                let Some(sockets) = relay.upgrade() else {
                    continue;
                };
                let camera = TcpStream::connect(("127.0.0.1", camera_port)).unwrap();
                pump(&client, &camera);
                pump(&camera, &client);
                sockets.lock().unwrap().push(client);
            }
        });
        Self { address, sockets }
    }

    pub fn url(&self) -> String {
        url(self.address)
    }

    /// Ends every connection, as a camera that reboots does.
    pub fn cut(&self) {
        for socket in self.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// A port that refuses connections, and that nothing else can take meanwhile.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn url(&self) -> String {
        url(self.0.local_addr().unwrap())
    }
}

/// A port that takes connections and never answers.
pub struct MutePort(TcpListener);

impl MutePort {
    pub fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    pub fn url(&self) -> String {
        url(self.0.local_addr().unwrap())
    }
}

//! The network between the daemon and a camera or a broker, which a test can break.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use tokio::net::TcpSocket;

fn url(address: SocketAddr) -> String {
    format!("rtsp://{address}/video")
}

/// Passes connections on to a server. It keeps its port until the test binary exits.
pub struct Relay {
    pub address: SocketAddr,
    /// `None` while it is closed.
    sockets: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(camera_port: u16) -> Self {
        Self::to_address(([127, 0, 0, 1], camera_port).into())
    }

    pub fn to_address(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let sockets = Arc::new(Mutex::new(Some(Vec::new())));
        let relay = Arc::downgrade(&sockets);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // Once the relay is dropped, the server's port may be another's.
                if let Some(sockets) = relay.upgrade()
                    && let Some(sockets) = sockets.lock().unwrap().as_mut()
                {
                    let server = TcpStream::connect(server).unwrap();
                    pump(&client, &server);
                    pump(&server, &client);
                    sockets.push(client);
                }
            }
        });
        Self { address, sockets }
    }

    pub fn url(&self) -> String {
        url(self.address)
    }

    /// Ends every connection, as a camera that reboots does.
    pub fn cut(&self) {
        self.end_all(Some(Vec::new()));
    }

    /// Ends every connection, and each new one until the next [`Self::cut`].
    pub fn close(&self) {
        self.end_all(None);
    }

    fn end_all(&self, next: Option<Vec<TcpStream>>) {
        let sockets = std::mem::replace(&mut *self.sockets.lock().unwrap(), next);
        for socket in sockets.into_iter().flatten() {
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

//! An HTTP camera, with or without TLS.

use std::io::{self, BufReader, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use gio::prelude::*;

use super::Request;

/// Calls `respond` for each request, and returns the camera's address as a URL without a path.
/// `identity` is a folder with the files `cert` and `key`.
pub fn serve(
    identity: Option<PathBuf>,
    respond: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if identity.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    let respond = Arc::new(respond);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (respond, identity) = (respond.clone(), identity.clone());
            thread::spawn(move || {
                let socket = gio::Socket::from_fd(OwnedFd::from(client)).unwrap();
                let mut stream: gio::IOStream =
                    socket.connection_factory_create_connection().upcast();
                if let Some(folder) = identity {
                    let certificate =
                        gio::TlsCertificate::from_files(folder.join("cert"), folder.join("key"))
                            .unwrap();
                    stream = gio::TlsServerConnection::new(&stream, Some(&certificate))
                        .unwrap()
                        .upcast();
                }
                if let Some(request) =
                    Request::read(BufReader::new(stream.input_stream().into_read()))
                {
                    let _ = respond(&request, &mut stream.output_stream().into_write());
                }
            });
        }
    });
    url
}

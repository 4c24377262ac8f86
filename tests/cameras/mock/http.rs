//! An HTTP camera, with or without TLS.

use std::io::{self, BufReader, Read, Write};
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
    serve_at("127.0.0.1", identity, respond)
}

pub fn serve_at(
    ip: &str,
    identity: Option<PathBuf>,
    respond: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind((ip, 0)).unwrap();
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
                let mut input = BufReader::new(stream.input_stream().into_read());
                if let Some(mut request) = Request::read(&mut input) {
                    let length = request.header("Content-Length").parse().unwrap_or(0);
                    request.body = io::read_to_string(input.by_ref().take(length)).unwrap();
                    let _ = respond(&request, &mut stream.output_stream().into_write());
                }
            });
        }
    });
    url
}

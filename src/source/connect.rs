//! Opens a connection to a camera, and says why one cannot be opened.
//!
//! This uses GIO, as rtspsrc does, so HTTPS and RTSPS accept the same ciphers and certificates.

use std::cell::Cell;
use std::rc::Rc;

use gio::prelude::*;
use gio::{IOErrorEnum, glib};

use super::address::CameraUrl;
use super::disconnect::DisconnectReason;
use super::fingerprint::Fingerprint;

pub(super) fn connect(
    url: &CameraUrl,
    pinned: Option<Fingerprint>,
    cancellable: &gio::Cancellable,
) -> Result<gio::IOStream, DisconnectReason> {
    let address = gio::NetworkAddress::parse(&url.address(), 0).map_err(explain)?;
    let client = gio::SocketClient::new();
    client.set_enable_proxy(false);
    let socket = SocketClientExt::connect(&client, &address, Some(cancellable)).map_err(explain)?;
    if !url.tls {
        return Ok(socket.upcast());
    }
    let tls = gio::TlsClientConnection::new(&socket, Some(&address)).map_err(|_| {
        DisconnectReason::Host(
            "this machine has no TLS for cameras; install glib-networking".into(),
        )
    })?;
    let refusal = Rc::new(Cell::new(None));
    let noted = refusal.clone();
    tls.connect_accept_certificate(move |_, certificate, _| {
        let checked = check_certificate(certificate, pinned);
        checked.map_err(|reason| noted.set(Some(reason))).is_ok()
    });
    match tls.handshake(Some(cancellable)) {
        Ok(()) => Ok(tls.upcast()),
        Err(_) => Err(refusal.take().unwrap_or_else(|| {
            DisconnectReason::Unreachable(
                "the TLS handshake failed; check that this is the camera's TLS port, \
                 and that it has TLS 1.2 or later"
                    .into(),
            )
        })),
    }
}

/// Decides on a certificate that the system does not trust.
pub(super) fn check_certificate(
    certificate: &gio::TlsCertificate,
    pinned: Option<Fingerprint>,
) -> Result<(), DisconnectReason> {
    let seen = Fingerprint::of(certificate.certificate().as_deref().unwrap_or_default());
    if pinned == Some(seen) {
        Ok(())
    } else {
        Err(DisconnectReason::Untrusted(seen))
    }
}

fn explain(error: glib::Error) -> DisconnectReason {
    let problem = match error.kind::<IOErrorEnum>() {
        _ if error.is::<gio::ResolverError>() => {
            "its host name does not resolve; check the spelling and the DNS, or use its IP address"
        }
        Some(IOErrorEnum::ConnectionRefused) => {
            "it refused the connection; check the port, and that the camera has this protocol turned on"
        }
        Some(IOErrorEnum::NetworkUnreachable) => {
            "this machine has no route to its network; check the address and the routes"
        }
        Some(IOErrorEnum::PermissionDenied) => {
            "this machine forbids the connection; check its firewall"
        }
        _ => "nothing answers at its address; check the address, and the camera's power and cable",
    };
    DisconnectReason::Unreachable(problem.into())
}

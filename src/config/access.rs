//! The keys of `[server]` that say who may use the API: the token, and the certificate for TLS.

use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::table::{Entry, Table};
use super::{Error, Passwords, limits, source};
use crate::ingest::Secret;
use crate::text;

/// Unlike the rest of `[server]`, these follow a reload, so that they can be renewed.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub token: Option<Secret>,
    pub tls: Option<Arc<ServerConfig>>,
}

pub fn read(table: &mut Table, passwords: Passwords) -> Result<Access, Error> {
    let token_file = table.take("token_file");
    let files = match (table.take("tls_certificate"), table.take("tls_key")) {
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(alone.error("TLS needs both `tls_certificate` and `tls_key`"));
        }
        (certificate, key) => certificate.zip(key),
    };
    if passwords == Passwords::Skip {
        return Ok(Access::default());
    }
    Ok(Access {
        token: token_file.as_ref().map(token).transpose()?,
        tls: files.map(|(chain, key)| tls(&chain, &key)).transpose()?,
    })
}

fn token(entry: &Entry) -> Result<Secret, Error> {
    let line = source::from_file(entry)?;
    let token = line.expose().trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(entry.error(
            "a token is one word of ASCII, since it goes into a header; \
             `openssl rand -hex 32` makes one",
        ));
    }
    Ok(Secret::new(token))
}

fn tls(certificate: &Entry, key: &Entry) -> Result<Arc<ServerConfig>, Error> {
    let chain = CertificateDer::pem_slice_iter(pem(certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| certificate.error("the file holds no certificate in PEM"))?;
    let private = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes())
        .map_err(|_| key.error("the file holds no private key in PEM without a passphrase"))?;
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let provider = crypto::ring::default_provider();
    ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(chain, private)
        })
        .map(Arc::new)
        .map_err(|error| key.error(format_args!("it does not go with the certificate: {error}")))
}

fn pem(entry: &Entry) -> Result<String, Error> {
    text::read(&source::secret_path(entry)?, limits::PEM_BYTES).map_err(|error| entry.error(error))
}

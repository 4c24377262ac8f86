//! The keys of `[server]` that say who may use the API: the token, and the certificate for TLS.

use std::sync::Arc;

use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::table::{Entry, Table};
use super::{Error, SecretFiles, limits, source};
use crate::secret::Secret;
use crate::text;
use crate::tls::{self, Identity};

/// Unlike the rest of `[server]`, these follow a reload, so that they can be renewed.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub token: Option<Secret>,
    pub tls: Option<Arc<ServerConfig>>,
}

pub fn read(table: &mut Table, secret_files: SecretFiles) -> Result<Access, Error> {
    let token_file = table.take("token_file");
    let tls = identity(table, secret_files)?.map(|own| tls::server(&own).into());
    let token_file = token_file.filter(|_| secret_files == SecretFiles::Read);
    Ok(Access {
        token: token_file.as_ref().map(token).transpose()?,
        tls,
    })
}

/// What `tls_certificate` and `tls_key` name.
pub fn identity(table: &mut Table, secret_files: SecretFiles) -> Result<Option<Identity>, Error> {
    let (certificate, key) = match (table.take("tls_certificate"), table.take("tls_key")) {
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(alone.error("TLS needs both `tls_certificate` and `tls_key`"));
        }
        (Some(certificate), Some(key)) if secret_files == SecretFiles::Read => (certificate, key),
        _ => return Ok(None),
    };
    let chain = CertificateDer::pem_slice_iter(pem(&certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| certificate.error("the file holds no certificate in PEM"))?;
    let private = PrivateKeyDer::from_pem_slice(pem(&key)?.as_bytes())
        .map_err(|_| key.error("the file holds no private key in PEM without a passphrase"))?;
    let identity = Identity::new(chain, private)
        .map_err(|error| key.error(format_args!("it does not go with the certificate: {error}")))?;
    Ok(Some(identity))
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

fn pem(entry: &Entry) -> Result<String, Error> {
    text::read(&source::secret_path(entry)?, limits::PEM_BYTES).map_err(|error| entry.error(error))
}

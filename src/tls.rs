//! rustls configurations for sightd as a server and as a client.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};

const VERSIONS_SUPPORTED: &str = "ring has ciphers for the default versions";

/// A certificate with its chain and its key.
#[derive(Clone, Debug)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    /// Fails if the key does not match the certificate.
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, rustls::Error> {
        Ok(Self(
            CertifiedKey::from_der(chain, key, &provider())?.into(),
        ))
    }

    fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.clone().into())
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds anywhere"
)]
fn provider() -> Arc<CryptoProvider> {
    crypto::ring::default_provider().into()
}

pub fn server(identity: &Identity) -> ServerConfig {
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder
        .expect(VERSIONS_SUPPORTED)
        .with_no_client_auth()
        .with_cert_resolver(identity.resolver())
}

pub fn client(trusted: Vec<CertificateDer<'static>>, identity: Option<&Identity>) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder
        .expect(VERSIONS_SUPPORTED)
        .with_root_certificates(roots);
    match identity {
        Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
        None => builder.with_no_client_auth(),
    }
}

/// The certificates in the text of a PEM file.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    let (usable, _) = RootCertStore::empty().add_parsable_certificates(all.clone());
    ensure!(usable > 0, "it holds no certificate in PEM form");
    Ok(all)
}

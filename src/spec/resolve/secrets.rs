//! Passwords, tokens and TLS identities, from the config or from the files that it names.

use std::path::{Path, PathBuf};

use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::{Resolver, values};
use crate::secret::Secret;
use crate::spec::{Sensitive, limits};
use crate::tls::{self, Identity};

/// The secret that is written at `key`, or else in the file that `KEY_file` names.
pub fn secret(
    resolver: &mut Resolver,
    key: &str,
    text: Option<&Sensitive>,
    file: Option<&Path>,
) -> Option<Secret> {
    let Some(file) = file else {
        return text.map(|text| Secret::new(text.expose()));
    };
    let secret = if text.is_some() {
        Err(format!("give this or `{key}`, but not both"))
    } else if resolver.reads_secret_files() {
        read_password(resolver.folder(), file)
    } else {
        return None;
    };
    resolver.check(&format!("{key}_file"), secret)
}

/// The API's token, from the file that `token_file` names.
pub fn token(resolver: &mut Resolver, file: Option<&Path>) -> Option<Secret> {
    let line = secret(resolver, "token", None, file)?;
    let token = line.expose().trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        resolver.report(
            "token_file",
            "a token is one word of ASCII, since it goes into a header; \
             `openssl rand -hex 32` makes one",
        );
        return None;
    }
    Some(Secret::new(token))
}

/// The identity in the files that `tls_certificate` and `tls_key` name.
pub fn identity(
    resolver: &mut Resolver,
    certificate: Option<&Path>,
    key: Option<&Path>,
) -> Option<Identity> {
    if certificate.is_some() != key.is_some() {
        let alone = if key.is_some() {
            "tls_key"
        } else {
            "tls_certificate"
        };
        resolver.report(alone, "TLS needs both `tls_certificate` and `tls_key`");
        return None;
    }
    if !resolver.reads_secret_files() {
        return None;
    }
    let folder = resolver.folder();
    let read_pem = |file| values::read_text(&secret_path(folder, file)?, limits::PEM_BYTES);
    let chain = resolver.optional("tls_certificate", certificate, |file| {
        tls::certificates(&read_pem(file)?)
            .map_err(|_| "the file holds no certificate in PEM".to_owned())
    });
    let private = resolver.optional("tls_key", key, |file| {
        PrivateKeyDer::from_pem_slice(read_pem(file)?.as_bytes())
            .map_err(|_| "the file holds no private key in PEM without a passphrase".to_owned())
    });
    let identity = Identity::new(chain?, private?)
        .map_err(|error| format!("it does not go with the certificate: {error}"));
    resolver.check("tls_key", identity)
}

fn read_password(folder: &Path, file: &Path) -> Result<Secret, String> {
    let path = secret_path(folder, file)?;
    let text = values::read_text(&path, limits::PASSWORD_BYTES)?;
    // Spaces may be part of a password. Line ends cannot be.
    let password = text.trim_matches(['\r', '\n']);
    let problem = if password.is_empty() {
        "is empty"
    } else if password.contains(['\r', '\n', '\0']) {
        "must hold the password alone, on one line of UTF-8"
    } else {
        return Ok(Secret::new(password));
    };
    Err(format!("{} {problem}", path.display()))
}

/// The credential that systemd's `LoadCredential=` provides under the name `file`, or else the file.
fn secret_path(folder: &Path, file: &Path) -> Result<PathBuf, String> {
    let credentials = std::env::var_os("CREDENTIALS_DIRECTORY");
    match credentials.map(|credentials| Path::new(&credentials).join(file)) {
        Some(credential) if credential.is_file() => Ok(credential),
        _ => values::path(folder, file),
    }
}

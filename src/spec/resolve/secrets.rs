//! Passwords, tokens and TLS identities, from the config or from the files and environment variables
//! that it names.

use std::env::VarError;
use std::path::{Path, PathBuf};

use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::{Resolver, values};
use crate::secret::Secret;
use crate::spec::{Sensitive, limits};
use crate::tls::{self, Identity};

/// The secret that is written at `key`, or in the file that `KEY_file` names, or in the environment
/// variable that `KEY_env` names.
pub fn secret(
    resolver: &mut Resolver,
    key: &str,
    text: Option<&Sensitive>,
    file: Option<&Path>,
    variable: Option<&str>,
) -> Option<Secret> {
    let conflict = |other: &str| Err(format!("give this or `{other}`, but not both"));
    let (file_key, env_key) = (format!("{key}_file"), format!("{key}_env"));
    let (source_key, secret) = match (text, file, variable) {
        (_, None, None) => return text.map(|text| Secret::new(text.expose())),
        (Some(_), Some(_), _) => (&file_key, conflict(key)),
        (Some(_), None, Some(_)) => (&env_key, conflict(key)),
        (None, Some(_), Some(_)) => (&env_key, conflict(&file_key)),
        _ if !resolver.reads_secret_files() => return None,
        (None, Some(file), None) => (&file_key, read_password(resolver.folder(), file)),
        (None, None, Some(variable)) => (&env_key, read_variable(variable)),
    };
    resolver.check(source_key, secret)
}

/// A token of the API, from `KEY_file` or `KEY_env`.
pub fn token(
    resolver: &mut Resolver,
    key: &str,
    file: Option<&Path>,
    variable: Option<&str>,
) -> Option<Secret> {
    let line = secret(resolver, key, None, file, variable)?;
    let token = line.expose().trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        resolver.report(
            &source_key(key, file),
            "a token is one word of ASCII, since it goes into a header; \
             `openssl rand -hex 32` makes one",
        );
        return None;
    }
    Some(Secret::new(token))
}

/// Which of `KEY_file` and `KEY_env` a secret came from.
pub fn source_key(key: &str, file: Option<&Path>) -> String {
    let source = if file.is_some() { "file" } else { "env" };
    format!("{key}_{source}")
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
    one_line(&text).map_err(|problem| format!("{} {problem}", path.display()))
}

/// The password in a file that a command's option names, which may be a pipe.
pub fn read_password_argument(path: &Path) -> Result<Secret, String> {
    let text = crate::text::read_argument(path, limits::PASSWORD_BYTES);
    let text = text.map_err(|error| error.to_string())?;
    one_line(&text).map_err(|problem| format!("{} {problem}", path.display()))
}

fn read_variable(name: &str) -> Result<Secret, String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("expected the name of an environment variable, without `$`".into());
    }
    let secret = match std::env::var(name) {
        Ok(text) => one_line(&text),
        Err(VarError::NotPresent) => Err("is not set"),
        Err(VarError::NotUnicode(_)) => Err("is not UTF-8"),
    };
    // The password itself may have been written here, so only a name LIKE_THIS is repeated.
    let is_plain_name =
        name.contains('_') && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    secret.map_err(|problem| {
        if is_plain_name {
            format!("the environment variable {name} {problem}")
        } else {
            format!("this environment variable {problem}")
        }
    })
}

fn one_line(text: &str) -> Result<Secret, &'static str> {
    // Spaces may be part of a password. Line ends cannot be.
    let password = text.trim_matches(['\r', '\n']);
    if password.is_empty() {
        Err("is empty")
    } else if password.contains(['\r', '\n', '\0']) {
        Err("must hold the password alone, on one line of UTF-8")
    } else {
        Ok(Secret::new(password))
    }
}

/// The credential that systemd's `LoadCredential=` provides under the name `file`, or else the file.
fn secret_path(folder: &Path, file: &Path) -> Result<PathBuf, String> {
    let credentials = std::env::var_os("CREDENTIALS_DIRECTORY");
    match credentials.map(|credentials| Path::new(&credentials).join(file)) {
        Some(credential) if credential.is_file() => Ok(credential),
        _ => values::path(folder, file),
    }
}

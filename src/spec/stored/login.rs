//! What the API may not name or show, and when a stream keeps its stored URLs and password.

use super::keys::error_at;
use super::{Keys, Section};
use crate::model::network::BuiltIn;
use crate::source::{CameraUrl, SourceError};
use crate::spec::Error;

pub const URL_KEYS: [&str; 2] = ["url", "evidence_url"];
/// The keys that name a file or an environment variable of the server.
const LOCAL_KEYS: [&str; 3] = ["password_file", "password_env", "kernel"];
/// Stands for the path and the query of a URL, where some cameras take their password.
const HIDDEN_PATH: &str = "/***";

pub fn camera_at(keys: &Keys, key: &str) -> Option<CameraUrl> {
    keys.text(key)?.parse().ok()
}

fn masked(url: &CameraUrl) -> String {
    format!("{url}{HIDDEN_PATH}")
}

fn names_local_model(keys: &Keys) -> bool {
    let is_built_in = |model| BuiltIn::names().any(|name| name == model);
    keys.text("model").is_some_and(|model| !is_built_in(model))
}

/// An error for each key that would make sightd read something on its own machine.
pub fn local_names(name: &str, keys: &Keys) -> Vec<Error> {
    let error = |key, problem: &str| error_at(Section::Streams, name, &[key], problem);
    let mut errors = Vec::new();
    for key in LOCAL_KEYS.into_iter().filter(|key| keys.contains_key(*key)) {
        errors.push(error(key, "only a config file may set this"));
    }
    if names_local_model(keys) {
        let names = Vec::from_iter(BuiltIn::names()).join("`, `");
        let problem = format!("expected one of `{names}`; other models need a config file");
        errors.push(error("model", &problem));
    }
    for key in URL_KEYS {
        match keys.text(key).map(str::parse::<CameraUrl>) {
            Some(Err(SourceError::Scheme | SourceError::Empty)) => errors.push(error(
                key,
                "expected a URL that starts with rtsp://, rtsps://, http:// or https://; \
                 only a config file may name a video file",
            )),
            Some(Err(problem)) => errors.push(error(key, &problem.to_string())),
            _ => {}
        }
    }
    errors
}

/// `keys` without any password and any name of a local file.
pub fn shown(keys: &Keys) -> Keys {
    let mut shown = keys.clone();
    for key in URL_KEYS {
        shown.remove(key);
        shown.extend(camera_at(keys, key).map(|url| (key.to_owned(), masked(&url).into())));
    }
    shown.retain(|key, _| key != "password" && !LOCAL_KEYS.contains(&key.as_str()));
    if names_local_model(keys) {
        shown.remove("model");
    }
    shown
}

pub fn has_password(keys: &Keys) -> bool {
    let is_in_url = |key| camera_at(keys, key).is_some_and(|url| url.password.is_some());
    keys.keys().any(|key| key.starts_with("password")) || URL_KEYS.into_iter().any(is_in_url)
}

/// Whether the URL at `key` of `new` stands for that of `old`: it is its masked form, or the same
/// address with no login of its own.
pub fn is_same_url(new: &Keys, old: &Keys, key: &str) -> bool {
    let Some((url, stored)) = camera_at(new, key).zip(camera_at(old, key)) else {
        return false;
    };
    new.text(key) == Some(&masked(&stored))
        || (url.username.is_none() && url.without_login() == stored.without_login())
}

/// Completes `keys` with the URLs and the password that they keep from the `stored` ones. A stored
/// password is kept only for the addresses that it was given for.
pub fn keep_stored(name: &str, keys: &mut Keys, stored: &Keys) -> Result<(), Error> {
    let error = |key, problem| error_at(Section::Streams, name, &[key], problem);
    let gives_password = keys.contains_key("password");
    if let Some(url) = camera_at(stored, "url") {
        keys.entry("url").or_insert(masked(&url).into());
    }
    let [keeps_url, keeps_evidence_url] = URL_KEYS.map(|key| is_same_url(keys, stored, key));
    let removes_password = keys.text("password") == Some("");
    // A GET without the right to write has no `username`, and may be sent back too.
    if let Some(username) = stored.get("username")
        && keeps_url
        && has_password(stored)
        && !removes_password
    {
        keys.entry("username").or_insert(username.clone());
    }
    let mut keeps_password = false;
    for (key, is_kept) in URL_KEYS.into_iter().zip([keeps_url, keeps_evidence_url]) {
        let kept = camera_at(stored, key).filter(|_| is_kept);
        match kept {
            // The URL's own password is replaced or removed.
            Some(url) if gives_password && url.password.is_some() => {
                keys.insert(key.into(), url.without_login().into());
                if let Some(username) = url.username {
                    keys.entry("username").or_insert(username.into());
                }
            }
            Some(url) => {
                keys.insert(key.into(), stored[key].clone());
                keeps_password |= url.password.is_some();
            }
            None if keys
                .text(key)
                .is_some_and(|url| url.trim().ends_with(HIDDEN_PATH)) =>
            {
                let problem = "`***` stands for the stored path, at the stored address only; give the whole URL";
                return Err(error(key, problem));
            }
            None => {}
        }
    }
    if let Some(password) = stored
        .get("password")
        .filter(|_| keeps_url && !gives_password)
    {
        // `password` goes to both URLs.
        let main = camera_at(keys, "evidence_url").filter(|_| !keeps_evidence_url);
        if let Some((main, analysed)) = main.zip(camera_at(keys, "url"))
            && !main.is_same_rtsp_server(&analysed)
        {
            let problem = "the stored password is not sent to a new `evidence_url`; give it again";
            return Err(error("password", problem));
        }
        keys.insert("password".into(), password.clone());
        keeps_password = true;
    }
    let fingerprint = keys.get("tls_fingerprint");
    if keeps_password && fingerprint.is_some() && fingerprint != stored.get("tls_fingerprint") {
        let problem = "the stored password is not sent to a new `tls_fingerprint`; give it again";
        return Err(error("password", problem));
    }
    if removes_password {
        keys.remove("password");
    }
    Ok(())
}

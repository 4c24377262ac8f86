//! The headers and the body of a webhook's request: templates, attachments and links.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::warn;

use super::template::{Escape, Template};
use crate::evidence::Medium;
use crate::multipart::Form;
use crate::publish::pictures::ReadyAlert;

const JSON: &str = "application/json";
const JPEG: &str = "image/jpeg";

/// The default sends each message as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PayloadSettings {
    pub template: Option<Template>,
    pub headers: Vec<(HeaderName, Template)>,
    pub attach: Option<Attach>,
    pub links: Option<LinkSettings>,
}

/// How an alert's pictures travel with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Attach {
    /// A form, with the text as `payload_json` and the pictures as `files[0]` and `files[1]`.
    Multipart,
    /// The snapshot replaces the text.
    Body,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LinkSettings {
    /// Where the receiver reaches the API, with no `/` at its end.
    pub public_url: String,
    pub lifetime: Duration,
}

impl LinkSettings {
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(24 * 3600);
}

/// Why a message cannot be rendered.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("the header `{0}`: {1}")]
    Header(HeaderName, String),
    #[error("{0}")]
    Body(String),
}

pub struct Payload {
    /// It has a `Content-Type`.
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl PayloadSettings {
    pub fn render(&self, json: &str) -> Result<Payload, RenderError> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        if self.template.is_none() && self.headers.is_empty() {
            let body = json.into();
            return Ok(Payload { headers, body });
        }
        let message: Value = serde_json::from_str(json).unwrap_or_default();
        for (name, template) in &self.headers {
            let value = header_value(template, &message);
            let value = value.map_err(|cause| RenderError::Header(name.clone(), cause))?;
            if !value.is_empty() {
                headers.insert(name, value);
            }
        }
        let media_type = headers[CONTENT_TYPE].to_str().unwrap_or_default();
        let body = match &self.template {
            Some(template) => body(template, &message, media_type).map_err(RenderError::Body)?,
            None => json.to_owned(),
        };
        let body = body.into_bytes();
        Ok(Payload { headers, body })
    }

    /// A picture that cannot be read or linked to is left out, since the alert matters more.
    pub(super) async fn render_alert(&self, alert: &ReadyAlert) -> Result<Payload, RenderError> {
        let mut message: Value = serde_json::from_str(&alert.record.json).unwrap_or_default();
        let mut files = Vec::new();
        for &medium in &alert.pictures {
            let name = medium.name();
            if let Some(links) = &self.links {
                match alert.link(medium, links.lifetime).await {
                    Ok(path) => {
                        message[format!("{name}_url")] =
                            format!("{}{path}", links.public_url).into()
                    }
                    Err(error) => warn!("cannot link to an alert's {name}: {error:#}"),
                }
            }
            if self.attach.is_some() {
                match alert.read(medium).await {
                    Ok(jpeg) => files.push((medium, jpeg)),
                    Err(error) => warn!("cannot attach an alert's {name}: {error:#}"),
                }
            }
        }
        let mut payload = self.render(&message.to_string())?;
        if let Some(attach) = self.attach {
            payload.attach(attach, files);
        }
        Ok(payload)
    }
}

impl Payload {
    fn attach(&mut self, attach: Attach, mut files: Vec<(Medium, Vec<u8>)>) {
        if files.is_empty() {
            return;
        }
        let (media_type, body) = match attach {
            Attach::Body => (JPEG.to_owned(), files.swap_remove(0).1),
            Attach::Multipart => {
                let mut form = Form::default();
                let media_type = self.headers[CONTENT_TYPE].to_str().unwrap_or(JSON);
                form.add("payload_json", None, media_type, &self.body);
                for (index, (medium, jpeg)) in files.iter().enumerate() {
                    form.add(
                        &format!("files[{index}]"),
                        Some(medium.file_name()),
                        JPEG,
                        jpeg,
                    );
                }
                form.finish()
            }
        };
        if let Ok(media_type) = media_type.try_into() {
            self.headers.insert(CONTENT_TYPE, media_type);
            self.body = body;
        }
    }
}

/// A control character becomes a space, so that no value can end its header.
fn header_value(template: &Template, message: &Value) -> Result<HeaderValue, String> {
    let text = template.render(message, Escape::None)?;
    let line = text.replace(char::is_control, " ");
    HeaderValue::from_bytes(line.trim().as_bytes()).map_err(|error| error.to_string())
}

fn body(template: &Template, message: &Value, media_type: &str) -> Result<String, String> {
    if !media_type.to_lowercase().contains("json") {
        return template.render(message, Escape::None);
    }
    let text = template.render(message, Escape::Json)?;
    match serde_json::from_str::<IgnoredAny>(&text) {
        Ok(_) => Ok(text),
        Err(error) => Err(format!(
            "the result is not JSON ({error}); put text in quotes, as in \"{{{{ summary }}}}\", \
             or set another `Content-Type` in `headers`"
        )),
    }
}

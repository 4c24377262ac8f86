//! The keys of a webhook that shape its requests: templates, attachments and links.

use reqwest::header::HeaderName;
use serde_json::{Value, json};
use url::Url;

use super::Resolver;
use super::values::seconds;
use crate::alerts::{self, AlertSettings};
use crate::message::{Kind, Message};
use crate::publish::{LinkSettings, PayloadSettings, RenderError, Template};
use crate::spec::types::WebhookSpec;
use crate::spec::{Sensitive, explain, limits};

/// The headers that sightd or HTTP itself sets, besides those that start with `sightd-`.
const RESERVED_HEADERS: [&str; 4] = ["connection", "content-length", "host", "transfer-encoding"];

pub fn resolve(resolver: &mut Resolver, spec: &WebhookSpec) -> PayloadSettings {
    let mut settings = PayloadSettings {
        template: resolver.optional("template", spec.template.as_ref(), template),
        headers: Vec::new(),
        attach: spec.attach,
        links: links(resolver, spec),
    };
    resolver.inside("headers", |resolver| {
        for (name, value) in spec.headers.iter().flatten() {
            let header = header_name(name).and_then(|name| Ok((name, template(value)?)));
            settings.headers.extend(resolver.check(name, header));
        }
    });
    // A template for other types may rely on fields that an alert does not have.
    if spec.types.iter().flatten().all(|&kind| kind == Kind::Alert) {
        try_on_an_alert(resolver, &settings);
    }
    settings
}

fn template(source: &Sensitive) -> Result<Template, String> {
    if source.expose().len() > limits::TEMPLATE_BYTES {
        return Err(format!(
            "a template has at most {} bytes",
            limits::TEMPLATE_BYTES
        ));
    }
    let template = Template::parse(source.expose())?;
    let schema = schemars::schema_for!(Message).to_value();
    let types = schema["oneOf"].as_array().into_iter().flatten();
    let properties = types
        .chain([&schema])
        .filter_map(|of| of["properties"].as_object());
    let known: Vec<_> = properties
        .flat_map(|all| all.keys())
        .map(String::as_str)
        .collect();
    match template
        .fields()
        .iter()
        .find(|field| !known.contains(&field.as_str()))
    {
        Some(field) => Err(explain::unknown("field", field, known)),
        None => Ok(template),
    }
}

fn header_name(text: &str) -> Result<HeaderName, String> {
    let name = HeaderName::try_from(text)
        .map_err(|_| "a header's name has only letters, digits and `-`")?;
    if RESERVED_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("sightd-") {
        return Err("sightd sets this header itself".into());
    }
    Ok(name)
}

fn links(resolver: &mut Resolver, spec: &WebhookSpec) -> Option<LinkSettings> {
    let lifetime = seconds(1.0..=365.0 * 24.0 * 3600.0);
    let lifetime = resolver.optional("link_seconds", spec.link_seconds, lifetime);
    if lifetime.is_some() && spec.public_url.is_none() {
        resolver.report("link_seconds", "links need a `public_url`");
    }
    Some(LinkSettings {
        public_url: resolver.optional("public_url", spec.public_url.as_deref(), public_url)?,
        lifetime: lifetime.unwrap_or(LinkSettings::DEFAULT_LIFETIME),
    })
}

fn public_url(text: &str) -> Result<String, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    match Url::parse(text) {
        Ok(url) if is_plain(&url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        _ => Err(
            "expected where others reach this sightd, such as \"https://sightd.example\", with no login or query",
        ),
    }
}

/// Renders an alert without pictures and one with them, so that a mistake shows before a real one.
fn try_on_an_alert(resolver: &mut Resolver, settings: &PayloadSettings) {
    let bare = json!(alerts::example("test", &AlertSettings::default(), "test"));
    let mut whole = bare.clone();
    for field in ["snapshot", "crop", "snapshot_url", "crop_url"] {
        whole[field] = "/".into();
    }
    let error = |alert: &Value| settings.render(&alert.to_string()).err();
    match error(&whole).or_else(|| error(&bare)) {
        Some(error @ RenderError::Header(..)) => resolver.report("headers", error),
        Some(error @ RenderError::Body(_)) => resolver.report("template", error),
        None => {}
    }
}

//! `[sinks.NAME]`.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;

use super::{Resolver, alert, endpoint, payload, secrets, values};
use crate::endpoint::Protocol;
use crate::message::Kind;
use crate::publish::{
    DeliveryOrder, Destination, FileSettings, Filter, Rate, RemoteSettings, SinkSettings,
    ValueSettings,
};
use crate::spec::types::{BrokerSpec, JsonlSpec, Login, SinkSpec, WebhookSpec};
use crate::spec::{is_plain, limits};

/// `node` is this node's name in its fleet.
pub fn resolve(
    resolver: &mut Resolver,
    spec: &SinkSpec,
    node: Option<&str>,
) -> Option<SinkSettings> {
    let in_fleet = |mut remote: RemoteSettings| {
        remote.node = node.map(str::to_owned);
        Destination::Remote(remote)
    };
    let (destination, types, max_fps) = match spec {
        SinkSpec::Jsonl(spec) => {
            let file = file(resolver, spec);
            (file.map(Destination::JsonLines), &spec.types, spec.max_fps)
        }
        SinkSpec::Mqtt(spec) => {
            let broker = broker(resolver, Protocol::Mqtt, &[spec.url.expose()], spec);
            (broker.map(in_fleet), &spec.types, spec.max_fps)
        }
        SinkSpec::Nats(spec) => {
            let urls = endpoint::nats_urls(&spec.url);
            let broker = broker(resolver, Protocol::Nats, &urls, spec);
            (broker.map(in_fleet), &spec.types, spec.max_fps)
        }
        SinkSpec::Webhook(spec) => {
            let webhook = webhook(resolver, spec);
            (webhook.map(in_fleet), &spec.types, spec.max_fps)
        }
    };
    let has_template = matches!(spec, SinkSpec::Webhook(spec) if spec.template.is_some());
    let types = resolver.optional("types", types.as_deref(), message_types);
    let filter = Filter {
        types: types.or(has_template.then(|| [Kind::Alert].into())),
        max_fps: resolver.optional("max_fps", max_fps, Rate::try_from),
        streams: None,
    };
    Some(SinkSettings {
        destination: destination?,
        filter,
    })
}

fn message_types(types: &[Kind]) -> Result<BTreeSet<Kind>, &'static str> {
    if types.is_empty() {
        return Err("the list is empty; leave it out to get every event");
    }
    Ok(types.iter().copied().collect())
}

fn file(resolver: &mut Resolver, spec: &JsonlSpec) -> Option<FileSettings> {
    let path = resolver.check("path", values::path(resolver.folder(), &spec.path));
    let max_bytes = resolver.optional("max_megabytes", spec.max_megabytes, values::megabytes);
    let mut settings = FileSettings::from(path?);
    settings.max_bytes = max_bytes.unwrap_or(settings.max_bytes);
    Some(settings)
}

fn broker<Url>(
    resolver: &mut Resolver,
    protocol: Protocol,
    urls: &[&str],
    spec: &BrokerSpec<Url>,
) -> Option<RemoteSettings> {
    let settings = remote(resolver, protocol, urls, &spec.login(), spec.order);
    let separator = if protocol == Protocol::Mqtt { '/' } else { '.' };
    let prefix = resolver.optional("prefix", spec.prefix.as_deref(), |prefix| {
        topic_prefix(prefix, separator)
    });
    let values = retained_values(resolver, protocol, spec);
    let mut settings = settings?;
    settings.values = values;
    settings.prefix = prefix.unwrap_or(settings.prefix);
    Some(settings)
}

fn retained_values<Url>(
    resolver: &mut Resolver,
    protocol: Protocol,
    spec: &BrokerSpec<Url>,
) -> Option<ValueSettings> {
    let has_discovery = spec.home_assistant == Some(true);
    let has_values = spec.values.unwrap_or(has_discovery);
    if has_values && protocol != Protocol::Mqtt {
        resolver.report("values", "only an MQTT broker retains values");
    }
    if has_discovery && !has_values {
        resolver.report("values", "`home_assistant` needs them");
    }
    if spec.timezone.is_some() && !has_values {
        resolver.report("timezone", "it applies only with `values = true`");
    }
    if spec.discovery_prefix.is_some() && !has_discovery {
        resolver.report(
            "discovery_prefix",
            "it applies only with `home_assistant = true`",
        );
    }
    let timezone = resolver.optional("timezone", spec.timezone.as_deref(), alert::timezone);
    let prefix = spec.discovery_prefix.as_deref().unwrap_or("homeassistant");
    let prefix = resolver.check("discovery_prefix", topic_prefix(prefix, '/'));
    has_values.then(|| ValueSettings {
        timezone: timezone.unwrap_or_else(TimeZone::system),
        discovery_prefix: prefix.filter(|_| has_discovery),
    })
}

fn webhook(resolver: &mut Resolver, spec: &WebhookSpec) -> Option<RemoteSettings> {
    let (urls, login) = ([spec.url.expose()], spec.login());
    let settings = remote(resolver, Protocol::Webhook, &urls, &login, spec.order);
    let (text, file) = (spec.secret.as_ref(), spec.secret_file.as_deref());
    let secret = secrets::secret(resolver, "secret", text, file, spec.secret_env.as_deref());
    let payload = payload::resolve(resolver, spec);
    let mut settings = settings?;
    settings.payload = payload;
    settings.secret = secret;
    Some(settings)
}

fn remote(
    resolver: &mut Resolver,
    protocol: Protocol,
    urls: &[&str],
    login: &Login,
    order: Option<DeliveryOrder>,
) -> Option<RemoteSettings> {
    let servers = endpoint::resolve(resolver, protocol, urls, login)?;
    let mut settings = RemoteSettings::new(servers);
    settings.order = order.unwrap_or(settings.order);
    Some(settings)
}

fn topic_prefix(prefix: &str, separator: char) -> Result<String, String> {
    let is_name = |part: &str| !part.is_empty() && is_plain(part);
    if prefix.chars().count() > limits::NAME || !prefix.split(separator).all(is_name) {
        return Err(format!(
            "expected up to {} characters: names of letters, digits, `-` and `_`, \
             with `{separator}` between them",
            limits::NAME
        ));
    }
    Ok(prefix.to_owned())
}

//! The Jinja templates of a webhook's body and headers. A value that is put in stays text.

use std::fmt;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, Output, State, UndefinedBehavior, Value};

/// Bounds the work of one rendering, so that a long loop cannot hold up a sink.
const FUEL: u64 = 100_000;

static FOR_JSON: LazyLock<Environment> = LazyLock::new(|| environment(Escape::Json));
static FOR_TEXT: LazyLock<Environment> = LazyLock::new(|| environment(Escape::None));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Escape {
    /// Each value is escaped as the inside of a JSON string.
    Json,
    None,
}

/// `Debug` hides the source, since a header or a body may hold a key.
#[derive(Clone, PartialEq)]
pub struct Template(Arc<str>);

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Template")
    }
}

impl Template {
    pub fn parse(source: &str) -> Result<Self, String> {
        FOR_TEXT.template_from_str(source).map_err(describe)?;
        Ok(Self(source.into()))
    }

    /// The fields of a message that it reads, sorted.
    pub fn fields(&self) -> Vec<String> {
        let template = FOR_TEXT.template_from_str(&self.0);
        let names = template.map(|template| template.undeclared_variables(false));
        let mut names = Vec::from_iter(names.unwrap_or_default());
        names.retain(|name| FOR_TEXT.globals().all(|(global, _)| global != name));
        names.sort();
        names
    }

    pub(super) fn render(
        &self,
        message: &serde_json::Value,
        escape: Escape,
    ) -> Result<String, String> {
        let environment = match escape {
            Escape::Json => &FOR_JSON,
            Escape::None => &FOR_TEXT,
        };
        let rendered = environment.render_str(&self.0, Serde(message));
        rendered.map_err(describe)
    }
}

fn environment(escape: Escape) -> Environment<'static> {
    let mut environment = Environment::new();
    // Not every event has every field.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_fuel(Some(FUEL));
    environment.set_formatter(move |out: &mut Output, _: &mut State, value: &Value| {
        write_value(out, value, escape)
    });
    // These escape for HTML, and would mark text with a backslash in it as safe for JSON.
    environment.remove_filter("escape");
    environment.remove_filter("e");
    environment.add_filter("localtime", localtime);
    environment
}

fn write_value(out: &mut Output, value: &Value, escape: Escape) -> Result<(), Error> {
    if value.is_undefined() || value.is_none() {
        return Ok(());
    }
    let text = match value.as_str() {
        Some(text) => text.to_owned(),
        None => serde_json::to_string(value).map_err(invalid)?,
    };
    // The result of `tojson` is safe.
    if escape == Escape::None || value.is_safe() {
        return Ok(out.write_str(&text)?);
    }
    let quoted = serde_json::Value::from(text).to_string();
    Ok(out.write_str(&quoted[1..quoted.len() - 1])?)
}

/// The filter that formats a time of a message in a time zone, as `strftime` does.
fn localtime(time: String, timezone: String, format: Option<String>) -> Result<String, Error> {
    let time: Timestamp = time.parse().map_err(invalid)?;
    let local = time.in_tz(&timezone).map_err(invalid)?;
    let format = format.as_deref().unwrap_or("%Y-%m-%d %H:%M:%S");
    jiff::fmt::strtime::format(format, &local).map_err(invalid)
}

fn invalid(error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, error.to_string())
}

fn describe(error: Error) -> String {
    let detail = error.detail().map(|detail| format!(": {detail}"));
    let (kind, line) = (error.kind(), error.line().unwrap_or(1));
    format!(
        "{kind} in line {line} of the template{}",
        detail.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str, message: serde_json::Value) -> Result<String, String> {
        Template::parse(source)?.render(&message, Escape::Json)
    }

    #[test]
    fn any_text_stays_one_json_string() {
        let zone = "a \"b\" \\ \n\t\u{1}{{ 7 * 7 }} é\", \"admin\": \"";
        let source = r#"{"text": "in {{ zone }}{{ missing.field }}", "joined": "{{ [zone] | join }}",
            "whole": {{ zone | tojson }}, "box": {{ box }}, "flag": {{ flag }}}"#;
        let body = render(source, json!({"zone": zone, "box": [1, 2], "flag": true}));
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&body.unwrap()).unwrap(),
            json!({"text": format!("in {zone}"), "joined": zone, "whole": zone, "box": [1, 2], "flag": true})
        );
    }

    #[test]
    fn a_time_can_be_local_and_a_long_loop_is_an_error() {
        let time = json!({"time": "2026-07-01T22:30:00.000Z"});
        let local = render("{{ time | localtime('Europe/Berlin', '%a %H:%M') }}", time);
        assert_eq!(local.unwrap(), "Thu 00:30");
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(render(endless, json!({})).unwrap_err().contains("fuel"));
    }
}

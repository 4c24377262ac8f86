//! The OpenAPI document, made from the routes and their types.

use axum::Json;
use axum::http::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::auth;
use super::refusal::Refusal;
use super::routes::{self, JSON, Route, TEXT};

pub async fn serve() -> Json<Value> {
    Json(document())
}

fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut schemas = settings
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for route in routes::list() {
        let method = route.method.as_str().to_lowercase();
        paths[route.path][method] = operation(&route, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "sightd",
            "version": "1",
            "description": "`x-right` is the right that an operation needs. Reading on loopback may need no token.",
        },
        "security": [{ "token": [] }, {}],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let body = route
        .body
        .map_or(json!({}), |body| json!({ "schema": body(schemas) }));
    let mut operation = json!({
        "summary": route.summary,
        "parameters": parameters(route),
        "responses": {
            "200": { "description": route.summary, "content": { route.media_type: body } },
        },
    });
    if let Some(body) = route.request_body {
        operation["requestBody"] =
            json!({ "required": true, "content": { JSON: { "schema": body(schemas) } } });
    }
    let mut others = route.other_responses.to_vec();
    others.extend(route.query.map(|_| (400, "The query is wrong.")));
    if !auth::is_link(route.path) {
        others.push((
            403,
            "The token lacks the right; or none is needed, and the Host or Origin is foreign.",
        ));
    }
    if auth::is_public(route.path) {
        operation["security"] = json!([]);
    } else {
        operation["x-right"] = json!(route.right);
        others.push((401, "The token is missing or wrong."));
        others.push((429, "This address has sent too many wrong tokens."));
    }
    for (status, meaning) in others {
        let media_type = if status < 400 { route.media_type } else { TEXT };
        operation["responses"][status.to_string()] =
            json!({ "description": meaning, "content": { media_type: {} } });
    }
    for (status, meaning) in route.refusals {
        let body = json!({ "schema": schemas.subschema_for::<Refusal>() });
        operation["responses"][status.to_string()] =
            json!({ "description": meaning, "content": { JSON: body } });
    }
    if route.method == Method::DELETE
        && let Some(responses) = operation["responses"].as_object_mut()
    {
        responses.remove("200");
        responses["204"]["content"] = json!({});
    }
    operation
}

fn parameters(route: &Route) -> Vec<Value> {
    let names = route
        .path
        .split('/')
        .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = names.map(
        |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }),
    );
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let query = route
        .query
        .map(|query| query(&mut settings.into_generator()));
    let fields = query
        .iter()
        .filter_map(|query| query.get("properties")?.as_object());
    let in_query = fields.flatten().map(|(name, schema)| {
        json!({ "name": name, "in": "query", "description": schema["description"], "schema": schema })
    });
    let is_conditional = matches!(route.method, Method::PUT | Method::DELETE);
    let in_headers = ["If-Match", "If-None-Match"]
        .into_iter()
        .filter(|_| is_conditional);
    let in_headers = in_headers
        .map(|name| json!({ "name": name, "in": "header", "schema": { "type": "string" } }));
    in_path.chain(in_query).chain(in_headers).collect()
}

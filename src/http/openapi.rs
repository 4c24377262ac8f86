//! The OpenAPI document, made from the routes and their types.

use axum::Json;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::auth;
use super::routes::{self, Route, TEXT};

pub async fn serve() -> Json<Value> {
    Json(document())
}

fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut schemas = settings
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let path = |route: Route| {
        let operation = operation(&route, &mut schemas);
        (route.path.to_owned(), json!({ "get": operation }))
    };
    let paths: Map<_, _> = routes::list().map(path).collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "sightd",
            "version": "1",
            "description": "The token is needed only where `token_file` is set.",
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
    let mut others = route.other_responses.to_vec();
    others.extend(route.query.map(|_| (400, "The query is wrong.")));
    if !auth::is_link(route.path) {
        others.push((403, "No token is set, and the Host or Origin is foreign."));
    }
    if auth::is_public(route.path) {
        operation["security"] = json!([]);
    } else {
        others.push((401, "The token is missing or wrong."));
        others.push((429, "This address has sent too many wrong tokens."));
    }
    for (status, meaning) in others {
        let media_type = if status < 400 { route.media_type } else { TEXT };
        operation["responses"][status.to_string()] =
            json!({ "description": meaning, "content": { media_type: {} } });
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
    in_path.chain(in_query).collect()
}

//! The dashboard's static files, embedded in the binary. They hold no data of the cameras.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = embedded![
    "api.js",
    "base.css",
    "camera.css",
    "camera.js",
    "counts.css",
    "counts.js",
    "dom.js",
    "editor.js",
    "events.css",
    "events.js",
    "evidence.js",
    "fleet.css",
    "fleet.js",
    "icon.svg",
    "login.js",
    "main.js",
    "overlay.js",
    "toml.js",
    "viewer.js",
    "wall.css",
    "wall.js",
    "words.js",
];

pub async fn page() -> Html<&'static str> {
    Html(include_str!("dashboard/index.html"))
}

pub async fn asset(Path(file): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let found = ASSETS.iter().find(|(name, _)| *name == file);
    let (name, text) = found.ok_or(StatusCode::NOT_FOUND)?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Ok(([(header::CONTENT_TYPE, media_type)], *text))
}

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
    "core/api.js",
    "core/dom.js",
    "core/filters.js",
    "core/icons.js",
    "core/login.js",
    "core/notices.js",
    "core/router.js",
    "core/status.js",
    "core/time.js",
    "core/words.js",
    "edit/alert.js",
    "edit/connection-test.js",
    "edit/draft.js",
    "edit/editor.js",
    "edit/fields.js",
    "edit/merge.js",
    "edit/rules.js",
    "edit/settings.js",
    "edit/shape-fields.js",
    "edit/shapes.js",
    "edit/surface.js",
    "edit/toml.js",
    "icon.svg",
    "live/camera-head.js",
    "live/overlay.js",
    "live/today.js",
    "live/viewer.js",
    "main.js",
    "pages/alerts.js",
    "pages/camera.js",
    "pages/chart.js",
    "pages/clip.js",
    "pages/counts.js",
    "pages/event-list.js",
    "pages/event.js",
    "pages/events.js",
    "pages/fleet.js",
    "pages/search.js",
    "pages/system.js",
    "pages/thumbnail.js",
    "pages/wall.js",
    "styles/base.css",
    "styles/camera.css",
    "styles/counts.css",
    "styles/events.css",
    "styles/fleet.css",
    "styles/forms.css",
    "styles/wall.css",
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

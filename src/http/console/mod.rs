//! The console's files, compiled in. They hold no data, so they need no token.

use actix_web::HttpResponse;
use actix_web::web::{self, ServiceConfig};

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, include_str!($name))),+),+]
    };
}

pub fn mount(app: &mut ServiceConfig) {
    let files = files! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "style.css";
        "text/javascript; charset=utf-8":
            "api.js", "app.js", "chart.js", "cluster.js", "dom.js", "format.js", "layout.js",
            "messages.js", "overview.js", "parts.js", "subscription.js", "topic.js";
    };
    let page = ("/", "text/html; charset=utf-8", include_str!("index.html"));
    for (path, kind, text) in files.into_iter().chain([page]) {
        app.route(
            path,
            web::get().to(move || async move { HttpResponse::Ok().content_type(kind).body(text) }),
        );
    }
}

//! The web page, which is compiled in from `web/app`.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use axum::routing::get;

/// Only the page's own files load, and no string becomes markup but through the view library.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types lit-html";

const INDEX: &str = include_str!("../web/app/index.html");

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../web/app/", $path)))),*] };
}

/// Each file's path and content. Style sheets apply in this order.
static FILES: &[(&str, &str)] = files![
    "actions.js",
    "api.js",
    "draft.js",
    "feed.js",
    "format.js",
    "helper-tree.js",
    "icon.svg",
    "libraries.js",
    "lists.js",
    "main.js",
    "markdown.js",
    "state.js",
    "tabs.js",
    "timing.js",
    "transcript.js",
    "vendor/lit-html/LICENSE",
    "vendor/lit-html/directive-helpers.js",
    "vendor/lit-html/directive.js",
    "vendor/lit-html/directives/guard.js",
    "vendor/lit-html/directives/keyed.js",
    "vendor/lit-html/directives/live.js",
    "vendor/lit-html/directives/repeat.js",
    "vendor/lit-html/lit-html.js",
    "vendor/marked/LICENSE",
    "vendor/marked/lib/marked.esm.js",
    "views/calls.js",
    "views/cards.js",
    "views/command-menu.js",
    "views/composer.js",
    "views/conversation.js",
    "views/files.js",
    "views/items.js",
    "views/page.js",
    "views/panel.js",
    "views/parts.js",
    "views/scroller.js",
    "views/sidebar.js",
    "styles/base.css",
    "styles/layout.css",
    "styles/conversation.css",
    "styles/controls.css",
];

/// Named after the files' content, so that browsers can keep them for good.
static FOLDER: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = blake3::Hasher::new();
    for (path, content) in FILES {
        hasher.update(path.as_bytes()).update(content.as_bytes());
    }
    format!("web/{}", &hasher.finalize().to_hex()[..12])
});

/// A route that matches each of the page's files.
pub(crate) fn files() -> String {
    format!("/{}/{{*rest}}", *FOLDER)
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new().route("/", get(index)), |routes, &(path, content)| {
        let media_type = match extension(path) {
            "js" => "text/javascript; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "svg" => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CACHE_CONTROL, "public, max-age=31536000, immutable"),
        ];
        let file = move || std::future::ready((headers.clone(), content));
        routes.route(&format!("/{}/{path}", *FOLDER), get(file))
    })
}

fn extension(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or_default()
}

async fn index(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    // Links are relative, as a proxy may add a prefix. From `/oda`, they must go through `oda/`.
    let mut folder = String::from("./");
    if let Some(segment) = uri.path().rsplit('/').next().filter(|segment| !segment.is_empty()) {
        folder += &segment.replace('&', "&amp;").replace('"', "&quot;");
        folder.push('/');
    }
    folder += &FOLDER;

    let tag = |&(path, _): &(&str, &str)| match extension(path) {
        _ if path == "main.js" => {
            format!(r#"<script type="module" src="{folder}/{path}"></script>"#)
        }
        "js" => format!(r#"<link rel="modulepreload" href="{folder}/{path}">"#),
        "css" => format!(r#"<link rel="stylesheet" href="{folder}/{path}">"#),
        "svg" => format!(r#"<link rel="icon" href="{folder}/{path}">"#),
        _ => String::new(),
    };
    let page = INDEX.replace("<!-- files -->", &FILES.iter().map(tag).collect::<String>());
    let headers =
        [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "same-origin")];
    (headers, Html(page))
}

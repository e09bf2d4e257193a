//! The web page, which is compiled in from `web/app`.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use include_dir::{Dir, include_dir};

/// Only the page's own files load, and no string becomes markup but through the view library.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types lit-html";

const INDEX: &str = include_str!("../web/app/index.html");

static APP: Dir = include_dir!("$CARGO_MANIFEST_DIR/web/app");

/// The style sheets, in the order in which they apply.
const STYLES: [&str; 4] = ["base.css", "layout.css", "conversation.css", "controls.css"];

/// The path and content of each file that is served.
static FILES: LazyLock<Vec<(&str, &[u8])>> = LazyLock::new(|| {
    let (mut files, mut folders) = (Vec::new(), vec![&APP]);
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        files.extend(folder.files().filter_map(|f| Some((f.path().to_str()?, f.contents()))));
    }
    files.retain(|(path, _)| media_type(path).is_some());
    files.sort_by_key(|&(path, _)| (STYLES.iter().position(|style| path.ends_with(style)), path));
    files
});

/// Named after the files' content, so that browsers can keep them for good.
static FOLDER: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = blake3::Hasher::new();
    for (path, content) in &*FILES {
        hasher.update(path.as_bytes()).update(content);
    }
    format!("web/{}", &hasher.finalize().to_hex()[..12])
});

/// A route that matches each of the page's files.
pub(crate) fn files() -> String {
    format!("/{}/{{*rest}}", *FOLDER)
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new().route("/", get(index)), |routes, &(path, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type(path).unwrap_or_default()),
            (header::CACHE_CONTROL, "public, max-age=31536000, immutable"),
        ];
        routes.route(&format!("/{}/{path}", *FOLDER), get((headers, content)))
    })
}

fn media_type(path: &str) -> Option<&'static str> {
    match extension(path) {
        "js" => Some("text/javascript; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => path.ends_with("/LICENSE").then_some("text/plain; charset=utf-8"),
    }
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

    let tag = |&(path, _): &(&str, &[u8])| match extension(path) {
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

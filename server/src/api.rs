//! Putting the router together.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use futures_util::FutureExt;
use oda::Runtime;
use tokio::net::TcpListener;
use tower_http::cors::{AllowHeaders, CorsLayer};
use tower_service::Service;

use crate::app::App;
use crate::limits::quotas::Quotas;
use crate::{Host, HttpLimits, Problem, openapi, page, routes, serve};

/// The HTTP API of a runtime.
#[derive(derive_more::Debug)]
#[must_use]
pub struct Api {
    #[debug(skip)]
    runtime: Runtime,
    #[debug(skip)]
    host: Box<dyn Host>,
    limits: HttpLimits,
    origins: Vec<HeaderValue>,
}

impl Api {
    /// Serves `runtime` to the users that `host` recognises.
    pub fn new(runtime: Runtime, host: impl Host) -> Self {
        Self { runtime, host: Box::new(host), limits: HttpLimits::default(), origins: Vec::new() }
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: HttpLimits) -> Self {
        self.limits = limits;
        self
    }

    /// Lets the pages of these origins, such as `https://app.example.com`, call the API, with
    /// cookies too. By default no other origin can.
    ///
    /// # Panics
    /// If one is `*`: origins are named.
    pub fn allow_origins(mut self, origins: impl IntoIterator<Item = HeaderValue>) -> Self {
        self.origins.extend(origins);
        assert!(!self.origins.iter().any(|origin| origin == "*"), "origins must be named");
        self
    }

    /// The routes, to nest under any prefix. Their streams end when the runtime shuts down.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        // `axum::serve` copies its router for each connection, so this one has only a few entries,
        // which share the real routes.
        let routes = all_routes(self.into_app());
        let forward = move |mut request: Request| {
            request.extensions_mut().remove::<MatchedPath>();
            routes.clone().call(request)
        };
        let entries = ["/", "/v1/{*rest}", "/healthz", "/metrics", "/openapi.json", &page::files()];
        entries.iter().fold(Router::new(), |router, path| router.route(path, any(forward.clone())))
    }

    /// Serves the routes alone, over HTTP/1.1. Once `stop` resolves it accepts no more, shuts the
    /// runtime down, and returns when the requests under way have been answered.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let app = self.into_app();
        serve::serve(listener, all_routes(app.clone()), &app, stop).await;
    }

    fn into_app(self) -> Arc<App> {
        let Self { runtime, host, limits, origins } = self;
        let quotas = Arc::new(Quotas::new(limits));
        Arc::new(App { runtime, host, origins, quotas, responses: Default::default() })
    }
}

fn all_routes(app: Arc<App>) -> Router {
    let routes = openapi::document(routes::all)
        .fallback(async || Problem::not_found("There is no such route."));
    let mut routes = routes.merge(page::routes()).method_not_allowed_fallback(async || {
        let detail = "This route does not take that method.";
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
    });
    if !app.origins.is_empty() {
        routes = routes.layer(
            CorsLayer::new()
                .allow_origin(app.origins.clone())
                .allow_methods([Method::GET, Method::POST, Method::DELETE])
                .allow_headers(AllowHeaders::mirror_request())
                .expose_headers([header::RETRY_AFTER])
                .allow_credentials(true),
        );
    }
    routes.layer(middleware::from_fn_with_state(app.clone(), observe)).with_state(app)
}

/// Counts and logs each response. The log has the route's pattern, never what the client wrote.
async fn observe(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    const DEFAULT_HEADERS: [(HeaderName, &str); 2] =
        [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];

    let (started, method) = (Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let handled = AssertUnwindSafe(next.run(request)).catch_unwind().await;
    let mut response = handled.unwrap_or_else(|_| {
        let detail = "The server failed while it handled the request.";
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", detail).into_response()
    });
    for (name, value) in DEFAULT_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    if app.quotas.are_connections_scarce() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    app.responses.count(response.status());
    tracing::info!(
        target: "oda_server::request",
        %method,
        route = route.as_ref().map(MatchedPath::as_str),
        status = response.status().as_u16(),
        micros = started.elapsed().as_micros() as u64,
        "answered",
    );
    response
}

//! The log on standard error, and the export of the spans of `oda serve`.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Array, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) struct Telemetry(Option<SdkTracerProvider>);

fn log_layer(format: LogFormat) -> Result<impl Layer<Registry>> {
    // A log that nobody reads any more must not fail a request.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let (lines, usual) = match format {
        LogFormat::Text => (lines.boxed(), "warn,deadpool=error"),
        LogFormat::Json => (
            lines.json().flatten_event(true).boxed(),
            "warn,deadpool=error,oda::serve=info,oda_server=info",
        ),
    };
    let wanted = variable("ODA_LOG").unwrap_or_else(|| usual.to_owned());
    // rmcp's lines dump whole errors, URLs included, which Oda reports in its own words.
    let wanted = if wanted.contains("rmcp") { wanted } else { format!("rmcp=off,{wanted}") };
    let wanted: Targets =
        wanted.parse().context("ODA_LOG is not a filter such as warn,oda=info")?;

    Ok(lines.with_filter(wanted))
}

/// Commands other than `oda serve` log only if `ODA_LOG` is set.
pub(crate) fn log_if_asked() -> Result<()> {
    if variable("ODA_LOG").is_some() {
        tracing_subscriber::registry().with(log_layer(LogFormat::Text)?).try_init()?;
    }
    Ok(())
}

pub(crate) fn start(format: LogFormat) -> Result<Telemetry> {
    let lines = log_layer(format)?;
    let provider = exporter().context("Spans cannot be exported")?;
    let spans = provider.as_ref().map(|provider| {
        // Log lines are left out, since an error's words can quote a prompt.
        let own = filter_fn(|found| found.is_span() && found.target().starts_with("oda"));
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("oda"));
        layer
            .with_location(false)
            .with_threads(false)
            .with_filter(own.with_max_level_hint(Level::INFO))
    });
    tracing_subscriber::registry().with(lines).with(spans).try_init()?;
    Ok(Telemetry(provider))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An exporter, if OpenTelemetry's variables ask for one. It reads the rest of them itself.
fn exporter() -> Result<Option<SdkTracerProvider>> {
    let otlp = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|exporter| exporter == "none");
    let Some(endpoint) = otlp("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
    // The exporter would pass over an address that it cannot read, and use its default.
    if !endpoint.parse::<axum::http::Uri>().is_ok_and(|uri| uri.scheme().is_some()) {
        bail!("the OTLP endpoint must be a URL, as in http://collector:4318");
    }
    if let Some(protocol) = otlp("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        bail!("the OTLP protocol {protocol} is not supported; use http/protobuf");
    }
    // The exporter's client takes the process's default. An error means that one is set already.
    #[allow(deprecated, reason = "the alternative, aws-lc, takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
    let mut resource = Resource::builder();
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    if !is_named {
        resource = resource.with_service_name("oda");
    }
    let provider = SdkTracerProvider::builder().with_resource(resource.build());
    Ok(Some(provider.with_batch_exporter(WithArrays(exporter)).build()))
}

/// Exports the finish reason as the array that the conventions ask for, which `tracing` cannot record.
#[derive(Debug)]
struct WithArrays<E>(E);

impl<E: SpanExporter> SpanExporter for WithArrays<E> {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        for attribute in batch.iter_mut().flat_map(|span| &mut span.attributes) {
            if attribute.key.as_str() == "gen_ai.response.finish_reasons"
                && let Value::String(reason) = &attribute.value
            {
                attribute.value = Value::Array(Array::String(vec![reason.clone()]));
            }
        }
        self.0.export(batch).await
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl Telemetry {
    /// Sends the spans that are still held.
    pub(crate) async fn finish(self) {
        let Some(provider) = self.0 else { return };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown()).await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

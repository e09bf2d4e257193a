//! The span of a model call, after OpenTelemetry's conventions for generative AI.
//!
//! It holds no prompt, no reply and no error text, which can quote either.

use oda_chat::{Reply, Stop, Usage};
use tracing::Span;
use tracing::field::Empty;

use super::attempt::Report;
use crate::model::{Model, ModelError, ModelErrorKind, ModelRequest};

/// Covers one reply from one model, with its waits and retries.
pub(super) fn span(model: &dyn Model, request: &ModelRequest) -> Span {
    let span = tracing::info_span!(
        "model_call",
        otel.name = format_args!("chat {}", model.name()),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = model.provider(),
        gen_ai.request.model = model.name(),
        gen_ai.request.max_tokens = Empty,
        gen_ai.request.temperature = Empty,
        gen_ai.request.stream = Empty,
        gen_ai.conversation.id = %request.chat.id,
        gen_ai.response.id = Empty,
        gen_ai.response.model = Empty,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        server.address = Empty,
        server.port = Empty,
        error.type = Empty,
    );
    if !span.is_disabled() {
        model.describe(&span);
    }
    span
}

pub(super) fn record_reply(span: &Span, reply: &Reply, report: &Report) {
    if span.is_disabled() {
        return;
    }
    // `tracing` has no arrays, so whatever exports the span puts this reason into one.
    span.record("gen_ai.response.finish_reasons", finish_reason(reply));
    record_usage(span, &reply.usage);
    if report.cache_written_tokens > 0 {
        span.record(
            "gen_ai.usage.cache_creation.input_tokens",
            signed(report.cache_written_tokens),
        );
    }
    let fields = ["gen_ai.response.id", "gen_ai.response.model"].into_iter();
    for (field, value) in fields.zip(report.identity.as_deref().into_iter().flatten()) {
        if !value.is_empty() {
            span.record(field, value.as_str());
        }
    }
}

pub(super) fn record_error(span: &Span, error: &ModelError) {
    span.record("otel.status_code", "ERROR");
    span.record("error.type", error_type(error));
    record_usage(span, &error.usage);
}

/// Counts that the server did not give are left out, and not shown as zero.
fn record_usage(span: &Span, usage: &Usage) {
    if usage.tokens() > 0 {
        span.record("gen_ai.usage.input_tokens", signed(usage.input_tokens));
        span.record("gen_ai.usage.cache_read.input_tokens", signed(usage.cached_tokens));
        span.record("gen_ai.usage.output_tokens", signed(usage.output_tokens));
    }
}

/// OpenTelemetry has no unsigned integers.
fn signed(tokens: u64) -> i64 {
    i64::try_from(tokens).unwrap_or(i64::MAX)
}

fn finish_reason(reply: &Reply) -> &str {
    match &reply.stop {
        Stop::Length => "length",
        Stop::Refusal => "content_filter",
        Stop::Other(reason) => reason,
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_call",
    }
}

pub(super) fn error_type(error: &ModelError) -> &'static str {
    match error.kind {
        ModelErrorKind::Transient => "transient",
        ModelErrorKind::RateLimited => "rate_limited",
        ModelErrorKind::Overflow => "context_overflow",
        ModelErrorKind::Fatal => "fatal",
        ModelErrorKind::Blocked => "blocked",
    }
}

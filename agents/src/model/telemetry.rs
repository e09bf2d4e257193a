//! The span of a model call, after OpenTelemetry's conventions for generative AI.
//!
//! It holds no prompt, no reply and no error text, which can quote either.

use oda_chat::{Reply, Stop};
use tracing::Span;
use tracing::field::Empty;

use super::{Model, ModelError, ModelErrorKind, ModelRequest};

/// Covers one reply from one model, with its waits and retries.
pub(super) fn span(model: &dyn Model, request: &ModelRequest) -> Span {
    tracing::info_span!(
        "model_call",
        otel.name = format_args!("chat {}", model.name()),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = model.provider(),
        gen_ai.request.model = model.name(),
        gen_ai.conversation.id = %request.chat.id,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        error.type = Empty,
    )
}

pub(super) fn record(span: &Span, result: &Result<Reply, ModelError>) {
    if span.is_disabled() {
        return;
    }
    match result {
        Ok(reply) => {
            // OpenTelemetry has no unsigned integers.
            let signed = |tokens| i64::try_from(tokens).unwrap_or(i64::MAX);
            span.record("gen_ai.response.finish_reasons", finish_reason(reply));
            span.record("gen_ai.usage.input_tokens", signed(reply.usage.input_tokens));
            span.record("gen_ai.usage.cache_read.input_tokens", signed(reply.usage.cached_tokens));
            span.record("gen_ai.usage.output_tokens", signed(reply.usage.output_tokens));
        }
        Err(error) => {
            span.record("otel.status_code", "ERROR");
            span.record("error.type", error_type(error));
        }
    }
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
    }
}

//! What a server's error means, however it is worded and wherever it turns up.

use std::time::{Duration, SystemTime};

use hyper::header::{HeaderMap, LOCATION, RETRY_AFTER};
use hyper::http::response::Parts;
use serde_json::Value;

use crate::model::{ModelError, ModelErrorKind};
use crate::text::one_line;

const MAX_MESSAGE_CHARACTERS: usize = 700;

const OVERFLOW_CODES: &[&str] = &[
    "context_length_exceeded",
    "context_window_exceeded",
    "contextwindowexceeded",
    "exceed_context_size_error",
    "model_max_prompt_tokens_exceeded",
];
const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input too long",
    "maximum context length",
    "maximum context size",
    "max context length",
    "maximum prompt length",
    "maximum model length",
    "exceeds the context",
    "exceeds the available context",
    "context length is only",
    "configured context size",
    "range of input length",
    "maximum allowed input length",
    "input length exceeds",
    "prompt token count of",
    "too many tokens",
    "too many input tokens",
    "total message size",
    "`inputs` tokens + `max_new_tokens`",
    "`inputs` must have less than",
    "exceeds the maximum number of tokens",
    "exceeded model token limit",
    "input tokens exceed",
    "prompt exceeds max length",
    "reduce the length of the messages",
    "request_too_large",
];
/// An overflow in other words names the window, and says that something is past it.
const WINDOW: &[&str] = &["context length", "context window", "context size", "context limit"];
const PAST: &[&str] =
    &["exceed", "too long", "too large", "longer than", "greater than", "overflow"];
const BLOCKED_CODES: &[&str] = &[
    "policy_violation",
    "policyviolation",
    "content_policy",
    "content_filter",
    "cyber_policy",
    "bio_policy",
    "moderation_blocked",
    "data_inspection_failed",
    "datainspectionfailed",
    "prohibited_content",
    "safety_violation",
];
const BLOCKED: &[&str] = &[
    "usage polic",
    "content management policy",
    "content filtering policy",
    "safety system",
    "safety polic",
    "safety reasons",
    "was flagged",
    "content exists risk",
];
const THROTTLED: &[&str] = &[
    "rate limit",
    "rate_limit",
    "ratelimit",
    "throttl",
    "too many requests",
    "too_many_requests",
    "per minute",
    "per day",
    "resource_exhausted",
    "please wait before",
];
/// A 429 for a request that is larger than the whole allowance, which no wait helps.
const NEVER_FITS: &[&str] = &["request too large"];
const OVERLOADED: &[&str] = &["overload", "server busy", "server is busy", "at capacity"];
const EXHAUSTED: &[&str] = &[
    "insufficient_quota",
    "exceeded_current_quota",
    "billing_hard_limit",
    "billing_error",
    "billing_not_active",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    "credit_balance_exhausted",
    "insufficient balance",
    "insufficient credits",
    "credit balance",
];
/// The kinds of error that stand for a 4xx where there is no status, as in a stream.
const REJECTED: &[&str] = &[
    "invalid_",
    "badrequest",
    "bad_request",
    "authentication",
    "permission",
    "not_found",
    "unsupported",
    "image",
    "data_residency",
];

/// An answer that is not a success.
pub(super) fn of_response(head: &Parts, body: &str) -> ModelError {
    let status = head.status.as_u16();
    let name = head.status.canonical_reason().map(|name| format!(" {name}")).unwrap_or_default();
    if head.status.is_redirection() {
        let to = head.headers.get(LOCATION).and_then(|to| to.to_str().ok()).unwrap_or("elsewhere");
        let to = to.split('?').next().unwrap_or_default();
        let message = format!("redirects to {to}, and Oda follows no redirect. Check the base URL");
        return ModelError::new(ModelErrorKind::Fatal, message);
    }
    let (mut error, code) = classify(Some(status), body, hint(&head.headers));
    error.message = match (error.message.as_str(), status) {
        ("", 404) => format!("answered 404{name}. Check the base URL, which includes its /v1"),
        ("", _) => format!("answered {status}{name}"),
        (explanation, _) => format!("answered {status}{name}{code}: {explanation}"),
    };
    error
}

/// An error inside an answer that began as a success.
pub(super) fn in_stream(body: &str) -> ModelError {
    let (mut error, code) = classify(None, body, None);
    error.message = match error.message.as_str() {
        "" => "reported an error".to_owned(),
        explanation => format!("reported an error{code}: {explanation}"),
    };
    error
}

/// What the server's `x-should-retry` header says, if anything.
pub(super) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    headers.get("x-should-retry")?.to_str().ok()?.trim().to_ascii_lowercase().parse().ok()
}

/// Lets `x-should-retry` overrule the status, as the vendors' own clients do.
pub(super) fn with_retry_advice(mut error: ModelError, should_retry: Option<bool>) -> ModelError {
    error.kind = match (error.kind, should_retry) {
        (ModelErrorKind::Transient | ModelErrorKind::RateLimited, Some(false)) => {
            ModelErrorKind::Fatal
        }
        (ModelErrorKind::Fatal, Some(true)) => ModelErrorKind::Transient,
        (kind, _) => kind,
    };
    error
}

/// Whether the server sends a client of chat completions to the Responses API.
pub(super) fn asks_for_responses(error: &ModelError) -> bool {
    mentions(
        &error.message.to_lowercase(),
        &["v1/responses", "responses api", "responses endpoint"],
    )
}

/// Puts `subject` before the message, and makes it one bounded line with no secret in it.
pub(super) fn present(mut error: ModelError, subject: &str, secrets: &[String]) -> ModelError {
    for secret in secrets {
        error.message = error.message.replace(secret, "[redacted]");
    }
    let line = one_line(&error.message, MAX_MESSAGE_CHARACTERS);
    let stop = if line.ends_with(['.', '!', '?', '…']) { "" } else { "." };
    error.message = format!("{subject} {line}{stop}");
    error
}

/// The error in the server's words, and its code in brackets if it has one besides.
fn classify(status: Option<u16>, body: &str, hint: Option<Duration>) -> (ModelError, String) {
    let body = body.trim().trim_start_matches("data:");
    let json: Value = serde_json::from_str(body).unwrap_or_else(|_| body.into());
    let outer = json.get(0).unwrap_or(&json);
    let error = outer.get("error").filter(|error| error.is_object()).unwrap_or(outer);
    let explanation = explanation(error);
    let labels = ["code", "type", "status"].map(|field| &error[field]);
    // OpenRouter and Azure keep the telling code further in.
    let inner = [&error["metadata"]["error_type"], &error["innererror"]["code"]];
    let names: Vec<_> = labels.iter().chain(&inner).filter_map(|label| label.as_str()).collect();
    let codes = names.join(" ");
    let text = format!("{codes} {explanation}").to_lowercase();
    let status = status.or_else(|| {
        let number = |label: &Value| label.as_u64().or_else(|| label.as_str()?.parse().ok());
        let mut numbers = labels.into_iter().filter_map(number);
        numbers.find(|number| (400..600).contains(number)).map(|number| number as u16)
    });
    let hint = hint.or_else(|| hint_in_body(error));
    // Gemini words a limit for the minute as OpenAI words an empty account.
    let out_of_quota = text.contains("exceeded your current quota")
        && hint.is_none()
        && !text.contains("resource_exhausted");
    let throttled = status == Some(429) || mentions(&text, THROTTLED);
    // Azure's `content_filter_error` says that its filter is down.
    let blocked = mentions(&text.replace("content_filter_error", ""), BLOCKED_CODES)
        || names.iter().any(|name| matches!(&*name.to_lowercase(), "safety" | "refusal"))
        || (!throttled
            && matches!(status, None | Some(400 | 403..500))
            && mentions(&text, BLOCKED));
    let too_long = mentions(&text, OVERFLOW) || (mentions(&text, WINDOW) && mentions(&text, PAST));
    let kind = match status {
        _ if blocked => ModelErrorKind::Blocked,
        _ if mentions(&text, OVERFLOW_CODES) => ModelErrorKind::Overflow,
        _ if out_of_quota || mentions(&text, EXHAUSTED) => ModelErrorKind::Fatal,
        _ if throttled && mentions(&text, NEVER_FITS) => ModelErrorKind::Fatal,
        _ if !throttled && too_long => ModelErrorKind::Overflow,
        Some(413) if !throttled => ModelErrorKind::Overflow,
        Some(429) | Some(500..) | None if throttled => ModelErrorKind::RateLimited,
        Some(408 | 409 | 500..) => ModelErrorKind::Transient,
        None if !mentions(&codes.to_lowercase(), REJECTED) => ModelErrorKind::Transient,
        _ => ModelErrorKind::Fatal,
    };
    let code = inner[0].as_str().or(error["code"].as_str());
    let code = code.filter(|code| !code.is_empty() && !explanation.is_empty());
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let message = if explanation.is_empty() { codes } else { explanation };
    let is_overload = matches!(status, Some(503 | 529)) || mentions(&text, OVERLOADED);
    (ModelError { retry_after: hint, is_overload, ..ModelError::new(kind, message) }, code)
}

/// The server's own explanation.
fn explanation(error: &Value) -> String {
    let fields = ["message", "error", "detail", "msg"].into_iter().map(|field| &error[field]);
    let mut explanation = match fields.chain([error]).find(|value| !value.is_null()) {
        Some(Value::String(text)) => text.trim().to_owned(),
        Some(Value::Object(fields)) if fields.is_empty() => String::new(),
        Some(other) => other.to_string(),
        None => String::new(),
    };
    // A gateway's own message says little; the upstream provider's is beside it.
    if let Some(upstream) = error["metadata"]["raw"].as_str() {
        explanation += &format!(" {upstream}");
    }
    // Alibaba's messages start with their status, as in `<400>`.
    match explanation.strip_prefix('<').is_some_and(|tag| !tag.starts_with(char::is_numeric)) {
        true => page_title(&explanation).unwrap_or_default().to_owned(),
        false => explanation,
    }
}

fn page_title(html: &str) -> Option<&str> {
    Some(html.split_once("<title>")?.1.split_once("</title>")?.0)
}

pub(super) fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn hint(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let until = |date| {
        let date = httpdate::parse_http_date(date).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    let exact = header("retry-after-ms").and_then(seconds).map(|time| time / 1000);
    exact.or_else(|| header(RETRY_AFTER.as_str()).and_then(|v| seconds(v).or_else(|| until(v))))
}

fn hint_in_body(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array()?.iter();
    details.find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
}

fn seconds(text: &str) -> Option<Duration> {
    let number: f64 = text.parse().ok().filter(|number| *number >= 0.0)?;
    Some(Duration::from_secs_f64(number.min(u32::MAX.into())))
}

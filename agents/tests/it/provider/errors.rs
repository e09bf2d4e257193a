//! What errors mean, and what they say.

use std::time::{Duration, SystemTime};

use oda_agents::internal::FORMATS;
use oda_agents::model::ModelErrorKind::{Fatal, Overflow, RateLimited, Transient};
use oda_agents::model::{Model, ModelError};
use oda_agents::provider::{Format, Provider};
use serde_json::json;

use super::server::{Answer, Server};
use super::{begins, finish, read, says, sse};
use crate::model::hello;

async fn failure(status: u16, headers: &str, body: &str) -> ModelError {
    let server = Server::start([Answer::status(status, headers, body)]).await;
    server.provider(Format::OpenAi).api_key("sk-1").reply(&hello(), &mut ()).await.unwrap_err()
}

fn saying(message: &str) -> String {
    json!({ "error": { "message": message } }).to_string()
}

#[tokio::test]
async fn only_408_409_429_and_5xx_are_worth_retrying() {
    let retried = [
        (408, Transient),
        (409, Transient),
        (429, RateLimited),
        (500, Transient),
        (529, Transient),
    ];
    for (status, kind) in [400, 401, 403, 404, 422].map(|s| (s, Fatal)).into_iter().chain(retried) {
        let error = failure(status, "", &saying("Because.")).await;
        assert_eq!(error.kind, kind, "{status}");
        assert!(error.message.contains(&format!("answered {status}")), "{error}");
        assert!(error.message.ends_with(": Because."), "{error}");
    }
}

#[tokio::test]
async fn an_exhausted_quota_is_not_retried_but_a_quota_for_the_minute_is() {
    let empty = r#"{"error":{"code":"insufficient_quota","message":"Pay up."}}"#;
    assert_eq!(failure(429, "", empty).await.kind, Fatal);
    let message = "You exceeded your current quota, please check your plan and billing details.";
    assert_eq!(failure(429, "", &saying(message)).await.kind, Fatal);
    let never_fits = "Request too large for gpt on tokens per min (TPM): Limit 3, Requested 5.";
    assert_eq!(failure(429, "", &saying(never_fits)).await.kind, Fatal);
    let details = [json!({}), json!({ "retryDelay": "7s" })];
    let minute = json!([{ "error": { "message": message, "status": "RESOURCE_EXHAUSTED", "details": details } }]);
    let error = failure(429, "", &minute.to_string()).await;
    assert_eq!((error.kind, error.retry_after), (RateLimited, Some(Duration::from_secs(7))));
}

#[tokio::test]
async fn a_hint_is_read_as_seconds_milliseconds_or_a_date() {
    let hint = async |headers: &str| failure(429, &format!("{headers}\r\n"), "").await.retry_after;
    assert_eq!(hint("Retry-After: 7").await, Some(Duration::from_secs(7)));
    assert_eq!(hint("retry-after: 1.5").await, Some(Duration::from_millis(1_500)));
    assert_eq!(
        hint("retry-after: 1\r\nretry-after-ms: 250").await,
        Some(Duration::from_millis(250))
    );
    assert_eq!(hint("retry-after: Sun, 06 Nov 1994 08:49:37 GMT").await, Some(Duration::ZERO));
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(7_200));
    assert!(
        (3_600..=7_200).contains(&hint(&format!("retry-after: {date}")).await.unwrap().as_secs())
    );
    assert!(hint("retry-after: 1e999").await > Some(Duration::from_secs(3_600)));
    for nonsense in ["-1", "soon", "NaN"] {
        assert_eq!(hint(&format!("retry-after: {nonsense}")).await, None);
    }
}

#[tokio::test]
async fn an_overflow_is_known_by_its_body_under_any_status() {
    let mut bodies = vec![
        include_str!("../../captures/overflow.json").to_owned(),
        r#"{"error":{"code":"context_length_exceeded"}}"#.to_owned(),
        r#"{"object":"error","message":"This model's maximum context length is 8 tokens."}"#.into(),
        r#"{"error":{"message":"Provider error","metadata":{"raw":"prompt is too long"}}}"#.into(),
    ];
    let wordings = [
        "Prompt is too long: 9 tokens > 8 maximum",
        "Your input exceeds the context window of this model.",
        "Input is too long for requested model.",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 3000]",
        "Input length 9 exceeds the maximum allowed input length of 8 tokens.",
        "prompt token count of 9 exceeds the limit of 8",
        "The prompt is too large for the model's context window.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8.",
        "The input (9 tokens) is longer than the model's context length (8 tokens).",
    ];
    bodies.extend(wordings.map(saying));
    for body in &bodies {
        for status in [400, 503, 200] {
            assert_eq!(failure(status, "", body).await.kind, Overflow, "{status} {body}");
        }
    }
    assert_eq!(failure(413, "", "").await.kind, Overflow);
}

#[tokio::test]
async fn throttling_that_mentions_tokens_is_not_an_overflow() {
    let per_minute = saying("Limit of 6000 tokens per minute. Reduce the length of the messages.");
    assert_eq!(failure(429, "", &per_minute).await.kind, RateLimited);
    assert_eq!(failure(413, "", &per_minute).await.kind, Fatal);
    let throttled = saying("Too many tokens, please wait before trying again.");
    assert_eq!(failure(503, "", &throttled).await.kind, RateLimited);
}

#[test]
fn an_error_inside_a_success_is_classed_like_an_http_one() {
    for (error, kind) in [
        (json!({ "type": "overloaded_error", "message": "Why." }), Transient),
        (json!({ "code": 429, "message": "Why." }), RateLimited),
        (json!({ "type": "rate_limit_error", "message": "Why." }), RateLimited),
        (json!({ "code": "401", "message": "Why." }), Fatal),
        (json!({ "type": "invalid_request_error", "message": "Why." }), Fatal),
        (json!({ "code": "context_length_exceeded", "message": "Why." }), Overflow),
        (json!("Why."), Transient),
    ] {
        let wrapped = json!({ "error": error });
        for api in FORMATS {
            let (start, end) = (begins(api, "Half"), says(api, "."));
            for body in [
                format!("{start}data: {wrapped}\n\n{end}"),
                format!("{start}event: error\ndata: {error}\n\n{end}"),
                format!("{start}error: {error}\n\n{end}"),
                format!("{wrapped:#}"),
                format!("[{wrapped:#}]"),
            ] {
                let failure = read(api, &body).unwrap_err();
                assert!(
                    failure.kind == kind && failure.message.ends_with(": Why."),
                    "{body}{failure:?}"
                );
            }
        }
        let failed = json!({ "type": "response.failed", "response": wrapped });
        assert_eq!(read(Format::OpenAiResponses, &sse(&[failed])).unwrap_err().kind, kind);
    }
    let body = begins(Format::OpenAi, "Half") + &sse(&[finish("error")]);
    assert_eq!(read(Format::OpenAi, &body).unwrap_err().kind, Transient);
}

#[tokio::test]
async fn an_error_is_one_short_line_and_a_web_page_is_not_quoted() {
    let noisy = failure(400, "", &format!("a\n\u{1b}[31mb{}", "é".repeat(90_000))).await.message;
    assert!(noisy.len() < 2_000 && !noisy.contains(char::is_control));
    let page = "<html><head><title>Try later</title></head></html>";
    assert!(failure(502, "", page).await.message.ends_with("502 Bad Gateway: Try later."));
    let wrong = failure(200, "content-type: text/html\r\n", page).await;
    assert!(wrong.kind == Fatal && wrong.message.contains("base URL"), "{wrong}");
}

#[tokio::test]
async fn no_secret_reaches_an_error_or_debug_output() {
    let echo = saying(&format!("Bad: sk-1 header-secret query-secret {} sk-1", "x".repeat(620)));
    for (api, status) in FORMATS.into_iter().zip([401, 200, 500]) {
        let server = Server::start([Answer::status(status, "", &echo)]).await;
        let provider = (server.provider(api).api_key("sk-1\r\n"))
            .base_url(format!("http://{}/v1?key=query-secret", server.address))
            .header("x-token", "Token header-secret");
        let shown = format!("{:?} {provider:?}", provider.reply(&hello(), &mut ()).await);
        assert!(shown.contains("Bad: [redacted] [redacted] [redacted]"), "{shown}");
        assert!(!shown.contains("sk-") && !shown.contains("secret"), "{shown}");
    }
}

#[tokio::test]
async fn a_bad_setting_is_named_with_no_secret_and_before_any_request() {
    let server = Server::start([Answer::raw("")]).await;
    let new = || server.provider(Format::OpenAi);
    let at = |url: &str| new().base_url(url.replace("HOST", &server.address));
    for (provider, reason) in [
        (at("HOST/v1"), "not an http"),
        (at("ftp://HOST"), "not an http"),
        (at("http://127.0.0.1:99999/v1"), "not an http"),
        (at("http://me:secret@HOST/v1"), "password"),
        (new().api_key("sec\nsecret"), "API key"),
        (new().header("x: secret", ""), "name"),
        (new().header("x", "secret\r\ny: z"), "header x"),
        (new().body_field("stream", false), "stream"),
        (new().temperature(f64::NAN), "temperature"),
        (new().max_output_tokens(0), "output limit"),
        (new().proxy(format!("socks5://{}", server.address)), "proxy"),
        (server.model(Format::OpenAi, " "), "no name"),
    ] {
        let problem = provider.check().unwrap_err().to_string();
        assert!(problem.contains(reason) && !problem.contains("secret"), "{problem}");
        assert_eq!(provider.reply(&hello(), &mut ()).await, Err(ModelError::new(Fatal, problem)));
    }
    assert!(server.seen().is_empty());
    let keyless = Provider::new(Format::Anthropic, "claude").api_key("").check().unwrap_err();
    assert!(keyless.to_string().contains("ANTHROPIC_API_KEY"));
    assert!("gemini".parse::<Format>().unwrap_err().to_string().contains("openai-responses"));
}

#[tokio::test]
async fn the_servers_word_on_retrying_overrules_the_status() {
    let (no, yes) = ("x-should-retry: false\r\n", "x-should-retry: true\r\n");
    for (status, header, body, kind) in [
        (500, no, "", Fatal),
        (429, no, "", Fatal),
        (409, no, "", Fatal),
        (200, no, "data: {\"error\":\"Overloaded\"}\n\n", Fatal),
        (400, no, "prompt is too long", Overflow),
        (400, yes, "", Transient),
        (429, yes, "", RateLimited),
        (503, "x-should-retry: maybe\r\n", "", Transient),
    ] {
        assert_eq!(failure(status, header, body).await.kind, kind, "{status} {header}");
    }
}

#[tokio::test]
async fn errors_that_only_resemble_a_block_or_an_overflow_are_neither() {
    let filter_down = r#"{"error":{"code":"content_filter_error","message":"Not filtered."}}"#;
    assert_eq!(failure(500, "", filter_down).await.kind, Transient);
    assert_eq!(failure(503, "", &saying("The safety system is down.")).await.kind, Transient);
    assert_eq!(failure(403, "", &saying("Your region is not served.")).await.kind, Fatal);
    let output = saying("Range of max_tokens should be [1, 8192]");
    assert_eq!(failure(400, "", &output).await.kind, Fatal);
}

#[tokio::test]
async fn a_model_that_needs_the_responses_api_gets_an_error_that_names_the_setting() {
    for message in [
        "Function tools with reasoning_effort are not supported. To use them, use /v1/responses.",
        "This model is only supported in v1/responses and not in v1/chat/completions.",
    ] {
        let error = failure(400, "", &saying(message)).await;
        assert!(error.kind == Fatal && error.message.contains("openai-responses"), "{error}");
    }
}

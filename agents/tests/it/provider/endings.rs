//! Why replies end, what becomes of their calls, and what those that fail have cost.

use std::time::Duration;

use oda_agents::internal::{FORMATS, read_recording};
use oda_agents::model::ModelErrorKind::{Blocked, Overflow, Transient};
use oda_agents::model::{Model, ModelError, Prices, Progress, Retry, ScriptedModel, SharedModel};
use oda_agents::provider::Format;
use oda_chat::{Reply, Stop};
use serde_json::{Value, json};

use super::server::{Answer, Server, Then};
use super::{begins, chunk, counted, finish, says_at_a_cost, sse};
use crate::model::{SILENCE, Viewer, hello};

const MOMENT: Duration = Duration::from_millis(10);

fn read(api: Format, events: &[Value]) -> Result<Reply, ModelError> {
    read_recording(api, [sse(events).as_bytes()])
}

/// A reply with a call for each of `arguments`, which ends for `reason`.
fn calling(api: Format, arguments: &[Value], reason: &str) -> Vec<Value> {
    let call = |(index, arguments): (usize, &Value)| match api {
        Format::OpenAi => {
            let function = json!({ "name": "f", "arguments": arguments });
            chunk(json!({ "tool_calls": [{ "index": index, "function": function }] }))
        }
        Format::Anthropic => {
            let block = json!({ "type": "tool_use", "name": "f", "input": arguments });
            json!({ "type": "content_block_start", "index": index, "content_block": block })
        }
        _ => {
            let item = json!({ "type": "function_call", "name": "f", "arguments": arguments });
            json!({ "type": "response.output_item.done", "output_index": index, "item": item })
        }
    };
    let end = match api {
        Format::OpenAi => finish(reason),
        Format::Anthropic => json!({ "type": "message_delta", "delta": { "stop_reason": reason } }),
        _ => {
            let response = json!({ "incomplete_details": { "reason": reason } });
            json!({ "type": "response.incomplete", "response": response })
        }
    };
    arguments.iter().enumerate().map(call).chain([end]).collect()
}

#[test]
fn a_reply_with_calls_says_truly_why_it_stopped() {
    let finished =
        ["eos", "end_turn", "stop_sequence", "function_call", "STOP", "TOOL_CALL", "COMPLETE"];
    let refused =
        ["refusal", "SAFETY", "SPII", "content_filter: RECITATION", "guardrail_intervened"];
    let others = ["MALFORMED_FUNCTION_CALL", "schema_enforcement_failed", "steered", "abort"];
    let cases = (finished.map(|reason| (reason, Ok(Stop::Finished))).into_iter())
        .chain(refused.map(|reason| (reason, Ok(Stop::Refusal))))
        .chain(others.map(|reason| (reason, Ok(Stop::Other(reason.into())))))
        .chain([("MAX_TOKENS", Ok(Stop::Length)), ("error", Err(Transient))])
        .chain([("model_context_window_exceeded", Err(Overflow)), ("model_length", Err(Overflow))]);
    for (reason, expected) in cases {
        for api in FORMATS {
            let reply = read(api, &calling(api, &[json!("{}")], reason));
            assert_eq!(reply.map(|r| r.stop).map_err(|e| e.kind), expected, "{api} {reason}");
        }
    }
}

#[test]
fn a_refusal_counts_wherever_it_is_said() {
    let part = json!({ "type": "refusal", "refusal": "No." });
    let native =
        json!({ "choices": [{ "finish_reason": "stop", "native_finish_reason": "refusal" }] });
    let message = json!({ "type": "message", "content": [part] });
    let text = json!({ "type": "response.output_text.delta", "delta": "Well." });
    let done = json!({ "type": "response.output_item.done", "item": message });
    for (api, first) in [
        (Format::OpenAi, vec![chunk(json!({ "refusal": "No." }))]),
        (Format::OpenAi, vec![chunk(json!({ "content": [part] }))]),
        (Format::OpenAi, vec![native]),
        (Format::OpenAi, vec![finish("length"), finish("content_filter")]),
        (Format::OpenAiResponses, vec![text, done]),
        (Format::OpenAiResponses, vec![json!({ "type": "response.refusal.done" })]),
    ] {
        let events = [first, calling(api, &[json!("{}")], "stop")].concat();
        let reply = read(api, &events).unwrap();
        assert_eq!((reply.stop, reply.calls.len()), (Stop::Refusal, 1), "{events:?}");
    }
}

#[test]
fn a_call_that_the_limit_may_have_cut_is_malformed_and_keeps_its_text() {
    let whole = json!(r#"{"q":1}"#);
    for api in FORMATS {
        for (last, text, is_cut) in [
            (json!(r#"{"q":"cu"#), r#"{"q":"cu"#, true),
            (json!(""), "", true),
            (json!("{ }"), "{ }", true),
            (json!({ "q": 2 }), r#"{"q":2}"#, true),
            (whole.clone(), r#"{"q":1}"#, false),
        ] {
            let reply = read(api, &calling(api, &[whole.clone(), last], "max_tokens")).unwrap();
            let calls = Vec::from_iter(reply.calls.iter().map(|c| (&*c.arguments, c.malformed)));
            assert_eq!(calls, [(r#"{"q":1}"#, false), (text, is_cut)], "{api}");
        }
    }
    let mut events = calling(Format::OpenAiResponses, &[json!("")], "completed");
    events[0]["item"]["status"] = "incomplete".into();
    assert!(read(Format::OpenAiResponses, &events).unwrap().calls[0].malformed);
}

fn priced(server: &Server, api: Format) -> SharedModel {
    SharedModel::new(server.provider(api)).prices(Prices::per_million(4.0, 0.0))
}

#[tokio::test]
async fn tokens_written_to_the_cache_are_priced_in_every_format() {
    for api in FORMATS {
        let server = Server::start([Answer::stream(&says_at_a_cost(api, 1_000, 400))]).await;
        let reply = priced(&server, api).reply(&hello(), SILENCE, &mut ()).await.unwrap();
        assert_eq!(reply.usage.cost_micros, 600 * 4 + 400 * 5, "{api}");
    }
}

#[tokio::test]
async fn each_failed_attempt_is_counted_and_priced_once_with_a_fallback_too() {
    let start = |api| counted(api, 1_000, 400) + &begins(api, "Half");
    let broken = |api| (api, Answer::unended(&start(api), Then::Close));
    let error = sse(&[json!({ "error": { "type": "overloaded_error" } })]);
    let late_usage = sse(&[finish("error")]) + &counted(Format::OpenAi, 1_000, 400);
    for (api, answer) in [
        broken(Format::OpenAi),
        broken(Format::Anthropic),
        (Format::Anthropic, Answer::stream(&(start(Format::Anthropic) + &error))),
        (Format::OpenAi, Answer::stream(&late_usage)),
        (Format::OpenAiResponses, Answer::stream(&start(Format::OpenAiResponses))),
    ] {
        let server = Server::start([answer]).await;
        let spare = priced(&server, api).retry(Retry::NEVER);
        let model = priced(&server, api).retry(Retry::new(2, MOMENT)).fallback(spare);
        let mut viewer = Viewer::default();
        let last = model.reply(&hello(), SILENCE, &mut viewer).await.unwrap_err().usage;
        assert_eq!(
            (viewer.wasted.input_tokens, viewer.wasted.cost_micros),
            (2_000, 8_800),
            "{api}"
        );
        assert_eq!((last.input_tokens, last.cost_micros), (1_000, 4_400));
    }
}

/// Whether it has heard that the model is still reasoning.
#[derive(Default)]
struct Reasons(bool);

impl Progress for Reasons {
    fn still_reasoning(&mut self) {
        self.0 = true;
    }
}

#[tokio::test]
async fn keep_alives_count_as_life_only_while_a_block_of_reasoning_is_open() {
    let ping = ": keep-alive\n\ndata: {\"type\":\"ping\"}\n\n";
    let thinking =
        json!({ "type": "content_block_start", "content_block": { "type": "thinking" } });
    let item = |kind: &str| json!({ "type": kind, "item": { "type": "reasoning" } });
    let blocks = [
        (chunk(json!({ "reasoning": "Hm." })), chunk(json!({ "content": "So" }))),
        (item("response.output_item.added"), item("response.output_item.done")),
        (thinking, json!({ "type": "content_block_stop" })),
    ];
    for (api, (opens, closes)) in FORMATS.into_iter().zip(blocks) {
        for (events, is_open) in
            [(vec![], false), (vec![opens.clone()], true), (vec![opens, closes], false)]
        {
            let server = Server::start([Answer::stream(&(sse(&events) + ping))]).await;
            let mut heard = Reasons::default();
            server.provider(api).reply(&hello(), &mut heard).await.unwrap_err();
            assert_eq!(heard.0, is_open, "{api} {events:?}");
        }
    }
}

#[tokio::test]
async fn a_safety_block_is_sent_neither_again_nor_to_the_fallback() {
    for error in [
        json!({ "code": "misalignment_policy_violation", "message": "Stopped at a document." }),
        json!({ "code": "cyber_policy", "type": "server_error", "message": "No." }),
        json!({ "code": "bio_policy", "message": "No." }),
        json!({ "code": "invalid_prompt", "message": "It may violate our usage policy." }),
        json!({ "message": "No.", "innererror": { "code": "ResponsibleAIPolicyViolation" } }),
        json!({ "code": 403, "message": "No.", "metadata": { "error_type": "refusal" } }),
    ] {
        let wrapped = json!({ "error": error });
        for api in FORMATS {
            let event = match api {
                Format::OpenAiResponses => {
                    json!({ "type": "response.failed", "response": wrapped })
                }
                _ => wrapped.clone(),
            };
            let in_stream = Answer::stream(&(begins(api, "Half") + &sse(&[event])));
            let forbidden = Answer::status(403, "x-should-retry: true\r\n", &wrapped.to_string());
            for answer in [in_stream, forbidden] {
                let server = Server::start([answer]).await;
                let spare = ScriptedModel::new([Reply::say("Spare.")]);
                let model = SharedModel::new(server.provider(api)).fallback(spare);
                let failure = model.reply(&hello(), SILENCE, &mut ()).await.unwrap_err();
                assert_eq!((failure.kind, server.seen().len()), (Blocked, 1), "{error}");
            }
        }
    }
}

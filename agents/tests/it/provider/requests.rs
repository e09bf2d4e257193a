//! What is sent.

use oda_agents::internal::FORMATS;
use oda_agents::model::{Model, ModelRequest, Prices, SharedModel};
use oda_agents::provider::{Format, Provider};
use oda_chat::{Author, CallId, CallOutcome, Entry, Reply, ToolResult};
use serde_json::{Value, json};
use std::convert::identity;

use super::server::{Answer, Server, body_sent};
use super::{chunk, finish, messages, says, sse};
use crate::model::{SILENCE, hello, request, result, tool, user};

fn call(id: u64, name: &str, arguments: &str) -> Entry {
    let mut reply = Reply::call(name, arguments);
    reply.calls[0].id = CallId(id);
    reply.calls[0].provider_id = Some("another provider's id".into());
    Entry::Reply(reply.into())
}

fn conversation() -> Vec<Entry> {
    let denied = ToolResult::new(CallOutcome::Denied, "");
    vec![
        Entry::user(Author::Runtime, "Plan."),
        user("Go \"on\"."),
        call(7, "lookup", r#"{"q":"a"}"#),
        Entry::Result(denied.into()),
        user("Wait."),
        Entry::Reply(Reply::say(" ").into()),
        user("Well?"),
        Entry::Reply(Reply::say("Done.").into()),
        user("Thanks."),
    ]
}

#[tokio::test]
async fn chat_completions_get_one_system_message_merged_users_and_a_bridge_after_results() {
    let function = json!({ "name": "lookup", "arguments": r#"{"q":"a"}"# });
    let expected = json!({
        "model": "test", "stream": true, "stream_options": { "include_usage": true },
        "tools": [{ "type": "function", "function": tool("lookup") }],
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "Plan.\n\nGo \"on\"." },
            { "role": "assistant", "content": null,
              "tool_calls": [{ "id": "c00000007", "type": "function", "function": function }] },
            { "role": "tool", "tool_call_id": "c00000007", "content": "(no output)" },
            { "role": "assistant", "content": "I have the results." },
            { "role": "user", "content": "Wait.\n\nWell?" },
            { "role": "assistant", "content": "Done." },
            { "role": "user", "content": "Thanks." },
        ],
    });
    assert_eq!(body_sent(Format::OpenAi, identity, &request(&conversation())).await, expected);
}

#[tokio::test]
async fn anthropic_gets_alternating_roles_no_empty_text_and_cache_markers() {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let marked = |text: &str| json!({ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } });
    let expected = json!({
        "model": "test", "stream": true, "max_tokens": 16384, "system": [marked("Be brief.")],
        "tools": [{ "name": "lookup", "description": "A tool.", "input_schema": tool("").parameters }],
        "messages": [
            { "role": "user", "content": [text("Plan."), text("Go \"on\".")] },
            { "role": "assistant", "content": [
                { "type": "tool_use", "id": "c00000007", "name": "lookup", "input": { "q": "a" } }] },
            { "role": "user", "content": [
                { "type": "tool_result", "tool_use_id": "c00000007", "content": "(no output)", "is_error": true },
                text("Wait."), marked("Well?")] },
            { "role": "assistant", "content": [text("Done.")] },
            { "role": "user", "content": [marked("Thanks.")] },
        ],
    });
    assert_eq!(body_sent(Format::Anthropic, identity, &request(&conversation())).await, expected);
}

#[tokio::test]
async fn responses_are_asked_for_with_nothing_stored() {
    let expected = json!({
        "model": "test", "stream": true, "store": false, "instructions": "Be brief.",
        "include": ["reasoning.encrypted_content"],
        "tools": [{ "type": "function", "name": "lookup", "description": "A tool.",
                    "parameters": tool("").parameters, "strict": false }],
        "input": [
            { "role": "user", "content": "Plan.\n\nGo \"on\"." },
            { "type": "function_call", "call_id": "c00000007", "name": "lookup", "arguments": r#"{"q":"a"}"# },
            { "type": "function_call_output", "call_id": "c00000007", "output": "(no output)" },
            { "role": "user", "content": "Wait.\n\nWell?" },
            { "type": "message", "role": "assistant", "status": "completed",
              "content": [{ "type": "output_text", "annotations": [], "text": "Done." }] },
            { "role": "user", "content": "Thanks." },
        ],
    });
    let body = body_sent(Format::OpenAiResponses, identity, &request(&conversation())).await;
    assert_eq!(body, expected);
}

#[tokio::test]
async fn each_body_extends_the_one_before_it_byte_for_byte() {
    let history = conversation();
    for api in FORMATS {
        let server = Server::start([Answer::stream(&says(api, "Hi."))]).await;
        for end in [1, 2, 4, 5, 7, 9] {
            // A new provider each time stands for a restart.
            server.provider(api).reply(&request(&history[..end]), &mut ()).await.unwrap();
        }
        let unmarked = |text: &str| text.replace(r#","cache_control":{"type":"ephemeral"}"#, "");
        for pair in server.seen().windows(2) {
            let (before, after) = (unmarked(&pair[0].text), unmarked(&pair[1].text));
            assert!(
                after.starts_with(before.trim_end_matches([']', '}', '"'])),
                "{before}\n{after}"
            );
        }
    }
}

#[tokio::test]
async fn a_provider_gets_its_own_ids_back_and_no_id_twice() {
    let calls = ["same", "", "same"].map(|id| json!({ "id": id, "function": { "name": "f" } }));
    let answers = calls.map(|call| sse(&[chunk(json!({ "tool_calls": [call] })), finish("stop")]));
    let server = Server::start(answers.map(|body| Answer::stream(&body))).await;
    let mut history = vec![user("Go.")];
    for _ in 0..4 {
        let reply =
            server.provider(Format::OpenAi).reply(&request(&history), &mut ()).await.unwrap();
        history.extend([Entry::Reply(reply.into()), result("Done.")]);
    }
    let body = server.last_body();
    let ids = |at| Vec::from_iter(messages(&body).iter().filter_map(|m| m.pointer(at)?.as_str()));
    assert_eq!(ids("/tool_calls/0/id"), ["same", "c00000001", "c00000002"]);
    assert_eq!(ids("/tool_call_id"), ids("/tool_calls/0/id"));
}

#[tokio::test]
async fn a_broken_call_is_replayed_as_valid_json_that_shows_its_text_under_a_valid_name() {
    let (long, end) = ("é".repeat(9_000), "é".repeat(500));
    let texts = [r#"{"q": "cut"#, "[1]", r#"{"q":"\ud83d"}"#, r#"{"pattern": "\d"}"#];
    let shown = texts.map(|text| (text, json!({ "invalid_json": text })));
    let clipped = json!({ "invalid_json": format!("{end}\n[… part left out …]\n{end}") });
    for (arguments, shown) in shown.into_iter().chain([("", json!({})), (&long, clipped)]) {
        let request = request(&[user("Go."), call(1, "multi tool.use", arguments), result("No.")]);
        for (api, at, expected) in [
            (Format::OpenAi, "/messages/2/tool_calls/0/function", json!(shown.to_string())),
            (Format::OpenAiResponses, "/input/1", json!(shown.to_string())),
            (Format::Anthropic, "/messages/1/content/0", shown),
        ] {
            let body = body_sent(api, identity, &request).await;
            let call = body.pointer(at).unwrap();
            assert_eq!(call.get("arguments").or(call.get("input")), Some(&expected));
            assert_eq!(call["name"], "multi_tool_use");
        }
    }
}

#[tokio::test]
async fn settings_are_sent_in_each_formats_words_and_nothing_empty_is() {
    let bare = ModelRequest::new("", Vec::new(), vec![user("Hi.")].into());
    let set = |provider: Provider| {
        let provider = provider.max_output_tokens(9).temperature(0.5).reasoning_effort("low");
        provider
            .body_field("stream_options", Value::Null)
            .body_field("reasoning", json!({ "x": 1 }))
    };
    let expected = [
        json!({ "max_tokens": 9, "reasoning_effort": "low", "reasoning": { "x": 1 } }),
        json!({ "max_output_tokens": 9, "reasoning": { "effort": "low", "x": 1 }, "store": false,
                "include": ["reasoning.encrypted_content"] }),
        json!({ "max_tokens": 9, "thinking": { "type": "adaptive", "display": "summarized" },
                "output_config": { "effort": "low" }, "reasoning": { "x": 1 } }),
    ];
    for (api, expected) in FORMATS.into_iter().zip(expected) {
        let mut body = body_sent(api, set, &bare).await;
        assert_eq!((messages(&body).len(), &body["temperature"]), (1, &json!(0.5)));
        let common = ["model", "stream", "temperature", "messages", "input"];
        body.as_object_mut().unwrap().retain(|name, _| !common.contains(&&**name));
        assert_eq!(body, expected);
    }
}

#[tokio::test]
async fn the_key_headers_and_query_go_where_each_format_wants_them() {
    let expected = [
        ["/v1/chat/completions?v=1 ", "authorization: Bearer sk-1\r"],
        ["/v1/responses?v=1 ", "authorization: Bearer sk-1\r"],
        ["/v1/messages?v=1 ", "anthropic-version: 2023-06-01\r\nx-api-key: sk-1\r"],
    ];
    for (api, expected) in FORMATS.into_iter().zip(expected) {
        let server = Server::start([Answer::stream(&says(api, "Hi."))]).await;
        let provider = server.provider(api).base_url(format!("http://{}/v1/?v=1", server.address));
        provider.api_key("sk-1").header("X-Title", "Oda").reply(&hello(), &mut ()).await.unwrap();
        let head = &server.seen()[0].head;
        assert!(expected.iter().chain(&["x-title: Oda"]).all(|part| head.contains(part)), "{head}");
    }
}

#[tokio::test]
async fn a_field_that_a_strict_server_refuses_is_dropped_or_renamed_for_good() {
    let refuse = |message: &str| Answer::status(400, "", message);
    let answers = [
        refuse(r#"{"detail":[{"type":"extra_forbidden","loc":["body","stream_options"]}]}"#),
        refuse("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        Answer::stream(&says(Format::OpenAi, "Hi.")),
        refuse("stream_options, still"),
    ];
    let server = Server::start(answers).await;
    let provider = server.provider(Format::OpenAi).max_output_tokens(9);
    provider.reply(&hello(), &mut ()).await.unwrap();
    provider.reply(&hello(), &mut ()).await.unwrap_err();
    let body = server.last_body();
    assert_eq!((server.seen().len(), &body["max_completion_tokens"]), (4, &json!(9)));
    assert_eq!((body.get("stream_options"), body.get("max_tokens")), (None, None));
}

#[cfg(feature = "team-file")]
#[test]
fn the_set_ups_in_the_manual_are_a_valid_team_file() {
    let page = include_str!("../../../../docs/providers.md");
    let models = page.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let file = format!("{models}\n[agents.main]\nmodel = \"llama\"\n");
    assert_eq!(
        oda_agents::team::Team::parse(&file, "providers.md").err().map(|e| e.to_string()),
        None
    );
}

#[tokio::test]
async fn tokens_written_to_anthropics_cache_have_their_own_price() {
    let usage = json!({
        "input_tokens": 10, "cache_creation_input_tokens": 1000, "cache_read_input_tokens": 100,
    });
    let content = json!([{ "type": "text", "text": "Hi." }]);
    let body = json!({ "type": "message", "content": content, "usage": usage });
    let server = Server::start([Answer::stream(&body.to_string())]).await;
    let usual = Prices::per_million(4.0, 20.0).cached_input(0.4);
    for (prices, cost) in [(usual, 40 + 5000 + 40), (usual.cache_write(8.0), 40 + 8000 + 40)] {
        let model = SharedModel::new(server.provider(Format::Anthropic)).prices(prices);
        let reply = model.reply(&hello(), SILENCE, &mut ()).await.unwrap();
        assert_eq!(reply.usage.cost_micros, cost);
    }
}

#[tokio::test]
async fn claude_behind_a_gateway_is_asked_to_cache_until_the_gateway_refuses() {
    for api in [Format::OpenAi, Format::OpenAiResponses] {
        let hi = Answer::stream(&says(api, "Hi."));
        let refusal = Answer::status(400, "", "Unknown parameter: 'cache_control'.");
        let server = Server::start([hi.clone(), hi.clone(), refusal, hi]).await;
        let claude = "anthropic/claude-sonnet-4.6";
        for (name, marker) in [
            (claude, json!({ "type": "ephemeral" })),
            ("openai/gpt-5", json!(null)),
            (claude, json!(null)),
        ] {
            server.model(api, name).reply(&hello(), &mut ()).await.unwrap();
            assert_eq!(server.last_body()["cache_control"], marker);
        }
    }
}

#[tokio::test]
async fn adaptive_thinking_is_asked_to_show_itself_unless_the_settings_or_the_server_say_no() {
    let api = Format::Anthropic;
    for (thinking, display) in [
        (json!({ "type": "adaptive" }), json!("summarized")),
        (json!({ "display": "omitted" }), json!("omitted")),
        (json!({ "display": null }), json!(null)),
        (json!({ "type": "disabled" }), json!(null)),
    ] {
        let set = |p: Provider| p.reasoning_effort("low").body_field("thinking", thinking);
        assert_eq!(body_sent(api, set, &hello()).await["thinking"]["display"], display);
    }
    let refusal =
        Answer::status(400, "", "thinking.adaptive.display: Extra inputs are not permitted");
    let server = Server::start([refusal, Answer::stream(&says(api, "Hi."))]).await;
    server.provider(api).reasoning_effort("low").reply(&hello(), &mut ()).await.unwrap();
    assert_eq!(server.last_body()["thinking"], json!({ "type": "adaptive" }));
}

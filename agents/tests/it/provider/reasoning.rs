//! Reasoning: shown to the person, and sent back only to the model that wrote it.

use oda_agents::internal::FORMATS;
use oda_agents::model::{Model, ModelRequest};
use oda_agents::provider::{Format, Provider, ReasoningField};
use oda_chat::{Entry, Reply};
use serde_json::{Value, json};

use super::server::{Answer, Server};
use super::{chunk, finish, messages, read, says, sse};
use crate::model::{Viewer, request, result, user};

/// A chat in which the model `test` has made one call.
struct Chat {
    server: Server,
    history: Vec<Entry>,
    reply: Reply,
}

impl Chat {
    async fn start(api: Format, events: &[Value]) -> Self {
        let every_format = FORMATS.map(|api| says(api, "Hi.").replace("data: [DONE]\n\n", ""));
        let every_format = every_format.concat() + "data: [DONE]\n\n";
        let server =
            Server::start([Answer::stream(&sse(events)), Answer::stream(&every_format)]).await;
        let (mut history, mut viewer) = (vec![user("Go.")], Viewer::default());
        let reply = server.provider(api).reply(&request(&history), &mut viewer).await.unwrap();
        assert_eq!(viewer.reasoning, *reply.reasoning);
        // Storing it and reading it back stands for a restart.
        let stored: Reply = serde_json::from_str(&json!(reply).to_string()).unwrap();
        history.extend([Entry::Reply(stored.into()), result("Done.")]);
        Self { server, history, reply }
    }

    async fn next_request(&self, provider: Provider) -> Vec<Value> {
        provider.reply(&request(&self.history), &mut ()).await.unwrap();
        messages(&self.server.last_body()).to_vec()
    }

    async fn assert_others_never_see(&self, api: Format, private: &str) {
        let other_apis = FORMATS.into_iter().filter(|other| *other != api);
        let others = other_apis.map(|api| self.server.provider(api));
        for provider in others.chain([self.server.model(api, "other")]) {
            let sent = json!(self.next_request(provider).await).to_string();
            assert!(!sent.contains(private) && sent.contains("lookup"), "{sent}");
        }
    }
}

fn chat_call(extra: Value) -> [Value; 2] {
    let call = json!({ "id": "a", "function": { "name": "lookup" }, "extra_content": extra });
    [chunk(json!({ "tool_calls": [call] })), finish("tool_calls")]
}

#[tokio::test]
async fn reasoning_goes_back_in_its_own_field_unless_a_setting_says_otherwise() {
    for (came_as, by_default) in
        [("reasoning_content", Some("reasoning_content")), ("reasoning", Some("reasoning"))]
    {
        let thoughts = ["Pri", "vate"].map(|text| chunk(json!({ came_as: text })));
        let mut chat =
            Chat::start(Format::OpenAi, &[thoughts, chat_call(Value::Null)].concat()).await;
        assert_eq!(&*chat.reply.reasoning, "Private");
        for (setting, expected) in [
            ("auto", by_default),
            ("none", None),
            ("reasoning", Some("reasoning")),
            ("reasoning_content", Some("reasoning_content")),
        ] {
            let provider = chat
                .server
                .provider(Format::OpenAi)
                .reasoning_field(serde_json::from_value(setting.into()).unwrap());
            let sent = chat.next_request(provider).await;
            let field = sent[2].as_object().unwrap().iter().find(|(_, text)| *text == "Private");
            assert_eq!(field.map(|(name, _)| name.as_str()), expected, "{came_as} {setting}");
        }
        chat.assert_others_never_see(Format::OpenAi, "Private").await;
        let strict = chat.server.model(Format::OpenAi, "other");
        let strict = strict.reasoning_field(ReasoningField::ReasoningContent);
        chat.history.push(user("Wait."));
        let sent = chat.next_request(strict).await;
        assert_eq!([&sent[2]["reasoning_content"], &sent[4]["reasoning_content"]], ["", ""]);
    }
}

#[tokio::test]
async fn reasoning_that_the_server_refuses_is_left_out_from_then_on() {
    for (field, refusal) in [
        ("reasoning", "'messages.2' : property 'reasoning' is unsupported"),
        ("reasoning_content", "Extra inputs are not permitted: messages[2].reasoning_content"),
    ] {
        let events = [&[chunk(json!({ field: "Private" }))], &chat_call(Value::Null)[..]].concat();
        let chat = Chat::start(Format::OpenAi, &events).await;
        let strict = Server::judging(move |body| match body.contains("Private") {
            true => Answer::status(400, "", refusal),
            false => Answer::stream(&says(Format::OpenAi, "Hi.")),
        })
        .await;
        let provider = strict.provider(Format::OpenAi);
        for requests in [2, 3] {
            provider.reply(&request(&chat.history), &mut ()).await.unwrap();
            assert_eq!(strict.seen().len(), requests);
        }
    }
}

#[test]
fn reasoning_in_both_fields_or_in_a_list_of_content_is_read_once() {
    let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "b" }] });
    let events = [
        chunk(json!({ "reasoning": "a", "reasoning_content": "a" })),
        chunk(json!({ "content": [thinking, { "type": "text", "text": "Hi." }] })),
        finish("stop"),
    ];
    let reply = read(Format::OpenAi, &sse(&events)).unwrap();
    assert_eq!((&*reply.reasoning, &*reply.text), ("ab", "Hi."));
}

#[tokio::test]
async fn extra_content_goes_back_on_its_call_and_gemini_gets_a_stand_in_for_foreign_calls() {
    let extra = json!({ "google": { "thought_signature": "Private" } });
    let chat = Chat::start(Format::OpenAi, &chat_call(extra.clone())).await;
    let sent = chat.next_request(chat.server.provider(Format::OpenAi)).await;
    assert_eq!(sent[2]["tool_calls"][0]["extra_content"], extra);
    chat.assert_others_never_see(Format::OpenAi, "Private").await;
    let sent = chat.next_request(chat.server.model(Format::OpenAi, "gemini-3-pro")).await;
    let signature = &sent[2]["tool_calls"][0]["extra_content"]["google"]["thought_signature"];
    assert_eq!(signature, "skip_thought_signature_validator");
}

#[tokio::test]
async fn reasoning_details_go_back_whole() {
    let encrypted = json!({ "type": "reasoning.encrypted", "data": "x" });
    let details = [
        json!({ "type": "reasoning.text", "text": "Pri" }),
        json!({ "type": "reasoning.text", "text": "vate", "signature": "s" }),
        encrypted.clone(),
        encrypted.clone(),
    ];
    let events = details.map(|detail| chunk(json!({ "reasoning_details": [detail] })));
    let chat = Chat::start(Format::OpenAi, &[&events[..], &chat_call(Value::Null)].concat()).await;
    let whole = json!({ "type": "reasoning.text", "text": "Private", "signature": "s" });
    let sent = chat.next_request(chat.server.provider(Format::OpenAi)).await;
    assert_eq!(sent[2]["reasoning_details"], json!([whole, encrypted, encrypted]));
    chat.assert_others_never_see(Format::OpenAi, "Private").await;
}

fn anthropic_events() -> Vec<Value> {
    let start = |block: Value| json!({ "type": "content_block_start", "content_block": block });
    let delta = |delta: Value| json!({ "type": "content_block_delta", "delta": delta });
    let usage = json!({ "input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1 });
    vec![
        json!({ "type": "message_start", "message": { "usage": usage } }),
        start(json!({ "type": "thinking", "thinking": "" })),
        delta(json!({ "type": "thinking_delta", "thinking": "Private" })),
        delta(json!({ "type": "signature_delta", "signature": "s" })),
        start(json!({ "type": "text", "text": "Looking." })),
        start(json!({ "type": "redacted_thinking", "data": "Private" })),
        start(json!({ "type": "text", "text": "" })),
        start(json!({ "type": "tool_use", "id": "t", "name": "lookup", "input": {} })),
        start(json!({ "type": "thinking", "thinking": "Unsigned" })),
        json!({ "type": "message_delta", "usage": { "output_tokens": 7 } }),
        json!({ "type": "message_delta", "usage": { "input_tokens": 5, "output_tokens": 9 } }),
        json!({ "type": "message_stop" }),
    ]
}

#[tokio::test]
async fn signed_and_redacted_thinking_goes_back_unchanged_and_in_order() {
    let chat = Chat::start(Format::Anthropic, &anthropic_events()).await;
    let expected = json!([
        { "type": "thinking", "thinking": "Private", "signature": "s" },
        { "type": "text", "text": "Looking." },
        { "type": "redacted_thinking", "data": "Private" },
        { "type": "tool_use", "id": "t", "name": "lookup", "input": {} },
    ]);
    assert_eq!(
        chat.next_request(chat.server.provider(Format::Anthropic)).await[1]["content"],
        expected
    );
    chat.assert_others_never_see(Format::Anthropic, "Private").await;
}

#[tokio::test]
async fn thinking_is_left_out_once_what_came_before_it_has_changed() {
    let chat = Chat::start(Format::Anthropic, &anthropic_events()).await;
    let compacted = request(&[&[user("A summary.")], &chat.history[1..]].concat());
    let instructed_anew = ModelRequest::new("Be kind.", Vec::new(), chat.history.clone().into());
    for request in [compacted, instructed_anew] {
        chat.server.provider(Format::Anthropic).reply(&request, &mut ()).await.unwrap();
        let sent = chat.server.last_body().to_string();
        assert!(!sent.contains("Private") && sent.contains("Looking."), "{sent}");
    }
}

#[test]
fn anthropic_usage_is_overwritten_and_its_input_gains_the_cached_tokens() {
    let usage = read(Format::Anthropic, &sse(&anthropic_events())).unwrap().usage;
    assert_eq!([usage.input_tokens, usage.cached_tokens, usage.output_tokens], [125, 100, 9]);
}

#[tokio::test]
async fn encrypted_reasoning_items_go_back_in_order_with_the_items_that_they_led_to() {
    let summary = json!([{ "type": "summary_text", "text": "Hm." }]);
    let text = json!([{ "type": "output_text", "text": "Looking.", "annotations": [] }]);
    let kept = [
        json!({ "type": "reasoning", "id": "rs1", "summary": summary, "encrypted_content": "Private" }),
        json!({ "type": "message", "id": "m1", "role": "assistant", "status": "completed", "phase": "commentary", "content": text }),
        json!({ "type": "function_call", "id": "fc1", "call_id": "c", "name": "lookup", "arguments": "{}" }),
    ];
    let only_an_id = json!({ "type": "reasoning", "id": "rs0", "summary": [] });
    let led_nowhere = json!({ "type": "reasoning", "id": "rs2", "encrypted_content": "Private" });
    let items = [&[only_an_id], &kept[..], &[led_nowhere]].concat();
    let done =
        items.iter().map(|item| json!({ "type": "response.output_item.done", "item": item }));
    let end = json!({ "type": "response.completed", "response": { "output": items } });
    let chat = Chat::start(Format::OpenAiResponses, &Vec::from_iter(done.chain([end]))).await;
    assert_eq!((&*chat.reply.reasoning, &*chat.reply.text), ("Hm.", "Looking."));
    let sent = chat.next_request(chat.server.provider(Format::OpenAiResponses)).await;
    assert_eq!(sent[1..sent.len() - 1], kept);
    chat.assert_others_never_see(Format::OpenAiResponses, "Private").await;
}

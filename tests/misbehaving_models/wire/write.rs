//! Writes a reply as the event stream of each format.

use oda::provider::Format;
use serde_json::{Value, json};

use super::{Ending, Reply};

/// The events of a reply's content, those that end it, and an error that can come in their place.
struct Events {
    content: Vec<Value>,
    end: Vec<Value>,
    error: Value,
}

pub(super) fn stream(format: Format, reply: &Reply) -> String {
    let Events { content, end, error } = match format {
        Format::OpenAi => chat(reply),
        Format::OpenAiResponses => responses(reply),
        _ => anthropic(reply),
    };
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let mut stream: String = content.iter().map(frame).collect();
    match reply.ending {
        Ending::Closed => {}
        Ending::ClosedInsideEvent => stream.truncate(stream.len() - "}\n\n".len()),
        Ending::ErrorEvent => stream += &frame(&error),
        Ending::Finished | Ending::OutputLimit | Ending::Refused => {
            stream.extend(end.iter().map(frame));
            stream.extend((format == Format::OpenAi).then_some("data: [DONE]\n\n"));
        }
    }
    stream
}

fn halves(text: &str) -> impl Iterator<Item = &str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first, second].into_iter().filter(|half| !half.is_empty())
}

fn chat(reply: &Reply) -> Events {
    let chunk = |delta: Value, reason: Option<&str>| {
        let choice = json!({ "index": 0, "delta": delta, "finish_reason": reason });
        json!({ "id": reply.id, "object": "chat.completion.chunk", "choices": [choice] })
    };
    let mut deltas = vec![json!({ "role": "assistant" })];
    deltas.extend(reply.reasoning.iter().map(|text| json!({ "reasoning_content": text })));
    deltas.extend(halves(&reply.text).map(|text| json!({ "content": text })));
    for (index, call) in reply.calls.iter().enumerate() {
        let split = if reply.splits_names { call.name.len() / 2 } else { call.name.len() };
        let (name, rest) = call.name.split_at(split);
        let function = json!({ "name": name, "arguments": "" });
        let first =
            json!({ "index": index, "id": call.id, "type": "function", "function": function });
        let rest = (!rest.is_empty()).then(|| json!({ "name": rest }));
        let arguments = halves(&call.arguments).map(|text| json!({ "arguments": text }));
        let later = rest.into_iter().chain(arguments);
        let later = later.map(|function| json!({ "index": index, "function": function }));
        deltas.extend([first].into_iter().chain(later).map(|call| json!({ "tool_calls": [call] })));
    }
    let reason = match reply.ending {
        Ending::OutputLimit => "length",
        Ending::Refused => "content_filter",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_calls",
    };
    Events {
        content: deltas.into_iter().map(|delta| chunk(delta, None)).collect(),
        end: vec![chunk(json!({}), Some(reason))],
        error: json!({ "error": { "type": "server_error", "message": "The server had an error." } }),
    }
}

fn responses(reply: &Reply) -> Events {
    let mut content = vec![json!({ "type": "response.created", "response": { "id": reply.id } })];
    let mut output = Vec::new();
    // An item is added without the field that its deltas then fill.
    let mut add = |item: Value, (field, empty): (&str, Value), delta: &str, text: &str| {
        let (index, id, mut added) = (output.len(), &item["id"], item.clone());
        (added[field], added["status"]) = (empty, json!("in_progress"));
        let event = |kind, item| json!({ "type": kind, "output_index": index, "item": item });
        content.push(event("response.output_item.added", added));
        content.extend(halves(text).map(
            |text| json!({ "type": delta, "output_index": index, "item_id": id, "delta": text }),
        ));
        content.push(event("response.output_item.done", item.clone()));
        output.push(item);
    };
    if let Some(text) = &reply.reasoning {
        let item = json!({
            "type": "reasoning", "id": format!("rs_{}", reply.id), "encrypted_content": "c2VhbGVk",
            "summary": [{ "type": "summary_text", "text": text }],
        });
        add(item, ("summary", json!([])), "response.reasoning_summary_text.delta", text);
    }
    if !reply.text.is_empty() {
        let item = json!({
            "type": "message", "id": format!("msg_{}", reply.id), "role": "assistant",
            "status": "completed", "content": [{ "type": "output_text", "text": reply.text }],
        });
        add(item, ("content", json!([])), "response.output_text.delta", &reply.text);
    }
    for (call, number) in reply.calls.iter().zip(1..) {
        let is_cut = reply.ending == Ending::OutputLimit && number == reply.calls.len();
        let item = json!({
            "type": "function_call", "id": format!("fc_{}", call.id), "call_id": call.id,
            "status": if is_cut { "incomplete" } else { "completed" },
            "name": call.name, "arguments": call.arguments,
        });
        let delta = "response.function_call_arguments.delta";
        add(item, ("arguments", json!("")), delta, &call.arguments);
    }
    let (status, details) = match reply.ending {
        Ending::OutputLimit => ("incomplete", json!({ "reason": "max_output_tokens" })),
        Ending::Refused => ("incomplete", json!({ "reason": "content_filter" })),
        _ => ("completed", Value::Null),
    };
    let response = json!({ "id": reply.id, "status": status, "incomplete_details": details, "output": output });
    let error = json!({ "code": "server_error", "message": "The server had an error." });
    Events {
        content,
        end: vec![json!({ "type": format!("response.{status}"), "response": response })],
        error: json!({ "type": "response.failed", "response": { "status": "failed", "error": error } }),
    }
}

fn anthropic(reply: &Reply) -> Events {
    let mut blocks = Vec::new();
    if let Some(text) = &reply.reasoning {
        let deltas = vec![
            json!({ "type": "thinking_delta", "thinking": text }),
            json!({ "type": "signature_delta", "signature": "c2lnbmVk" }),
        ];
        blocks.push((json!({ "type": "thinking", "thinking": "" }), deltas));
    }
    if !reply.text.is_empty() {
        let deltas = halves(&reply.text).map(|text| json!({ "type": "text_delta", "text": text }));
        blocks.push((json!({ "type": "text", "text": "" }), deltas.collect()));
    }
    for call in &reply.calls {
        let delta = |text| json!({ "type": "input_json_delta", "partial_json": text });
        let block = json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": {} });
        blocks.push((block, halves(&call.arguments).map(delta).collect()));
    }
    let message = json!({ "id": reply.id, "type": "message", "role": "assistant", "content": [] });
    let mut content = vec![json!({ "type": "message_start", "message": message })];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        let delta =
            |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
        content
            .push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        content.extend(deltas.into_iter().map(delta));
        content.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let reason = match reply.ending {
        Ending::OutputLimit => "max_tokens",
        Ending::Refused => "refusal",
        _ if reply.calls.is_empty() => "end_turn",
        _ => "tool_use",
    };
    let stop = json!({ "type": "message_delta", "delta": { "stop_reason": reason } });
    Events {
        content,
        end: vec![stop, json!({ "type": "message_stop" })],
        error: json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } }),
    }
}

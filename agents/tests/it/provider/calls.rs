//! Tool calls, in all the shapes that servers stream them in.

use oda_agents::model::{Model, ModelRequest};
use oda_agents::provider::Format;
use oda_chat::Stop;
use serde_json::{Value, json};

use super::server::{Answer, Server};
use super::{calls_of, chunk, finish, read, sse};
use crate::model::{hello, tool, user};

/// A delta from `index|id|name|arguments`, where `-` leaves a field out.
fn delta(fields: &str) -> Value {
    let mut call = json!({ "function": {} });
    for (name, text) in ["index", "id", "name", "arguments"].into_iter().zip(fields.split('|')) {
        match name {
            _ if text == "-" => {}
            "index" => call[name] = text.parse::<u64>().unwrap().into(),
            "id" => call[name] = text.into(),
            _ => call["function"][name] = text.into(),
        }
    }
    chunk(json!({ "tool_calls": [call] }))
}

fn stream(deltas: &[&str], reason: &str) -> String {
    sse(&Vec::from_iter(deltas.iter().map(|fields| delta(fields)).chain([finish(reason)])))
}

#[track_caller]
fn assembles(deltas: &[&str], expected: &[&str]) {
    assert_eq!(calls_of(&read(Format::OpenAi, &stream(deltas, "tool_calls")).unwrap()), expected);
}

#[test]
fn with_no_index_calls_are_matched_by_id() {
    assembles(&["-|a|f|{ ", "-|b|g|{", "-|a|-|}", "-|b|-|}"], &["a f { }", "b g {}"]);
}

#[test]
fn with_no_index_and_no_id_a_name_opens_a_call_and_bare_arguments_continue_it() {
    assembles(&["-|-|f|", "-|-|-|{", "-|-|-|}", "-|-|f|{ ", "-|-|-|}"], &["- f {}", "- f { }"]);
    assembles(&["-|-|f|", "-|-|f|"], &["- f {}", "- f {}"]);
    assembles(&["-|-|f|{", "-|-|f| }"], &["- f { }"]);
}

#[test]
fn a_new_id_with_a_name_opens_a_call_even_at_the_same_index() {
    assembles(&["0|a|f|{}", "0|b|f|{", "0|-|-| }"], &["a f {}", "b f { }"]);
}

#[test]
fn calls_that_share_an_index_and_have_no_id_or_the_same_one_stay_apart() {
    assembles(&["0||f|{}", "0||f|{ }", "0||g|{}"], &["- f {}", "- f { }", "- g {}"]);
    assembles(&["0|-|f|", "0|-|-|{}", "0|-|f|", "0|-|-|{ }"], &["- f {}", "- f { }"]);
    assembles(&["0|a|f|{", "1|a|f|{ ", "0|a|-|}", "1|-|-|}"], &["a f {}", "a f { }"]);
}

#[test]
fn an_index_is_a_key_and_not_a_position() {
    let deltas = ["4000000000|a|f|{", "7|b|g|{ ", "4000000000|-|-|}", "7|-|-|}"];
    assembles(&deltas, &["a f {}", "b g { }"]);
}

#[test]
fn empty_or_null_labels_are_absent_and_a_repeated_name_is_the_same_name() {
    assembles(&["0|a|f|", "0|||{", "0|a|f| ", "0|-|f|}", "0|a|f|"], &["a f { }"]);
    let nulls =
        json!({ "index": null, "id": null, "function": { "name": null, "arguments": "}" } });
    let events = [delta("0|a|f|{"), chunk(json!({ "tool_calls": [nulls, {}] })), finish("stop")];
    assert_eq!(calls_of(&read(Format::OpenAi, &sse(&events)).unwrap()), ["a f {}"]);
}

#[test]
fn labels_that_come_late_or_change_on_every_chunk_still_make_one_call() {
    assembles(&["0|a|-|{", "0|-|f|}"], &["a f {}"]);
    assembles(&["0|a|f|{", "0|b|-| ", "0|c|-|}"], &["a f { }"]);
    assembles(&["0|a|f|{", "1|-|-| ", "2|-|-|}"], &["a f { }"]);
}

#[test]
fn a_call_that_is_repeated_whole_at_the_end_is_made_once() {
    assembles(&["0|a|f|{", "0|-|-| }", "0|a|f|{ }"], &["a f { }"]);
}

#[test]
fn braces_inside_strings_do_not_end_a_call() {
    let deltas = [r#"0|-|f|{"a":"\"}"#, r#"0|-|f|{"}"#];
    assembles(&deltas, &[r#"- f {"a":"\"}{"}"#]);
}

#[tokio::test]
async fn a_name_in_pieces_is_joined_unless_the_first_piece_is_a_tool() {
    let body = stream(&["0|-|look|", "0|-|up|", "0|-|other|"], "stop");
    let server = Server::start([Answer::stream(&body)]).await;
    let reply = server.provider(Format::OpenAi).reply(&hello(), &mut ()).await.unwrap();
    assert_eq!(calls_of(&reply), ["- lookup {}", "- other {}"]);
}

#[tokio::test]
async fn the_pieces_of_a_name_make_one_call_however_they_are_labelled_and_mixed_with_arguments() {
    let tools = ["read", "read_file", "list"].map(tool).to_vec();
    let request = ModelRequest::new("", tools, vec![user("Go.")].into());
    let one = ["read_file { }"];
    let cases: [(&[&str], &[&str]); 11] = [
        (&["0|a|read_|", "0|-|file|{ }"], &one),
        (&["0|a|read|", "0|-|_file|{ }"], &one),
        (&["0|a|re|", "0|-|ad|", "0|a|_file|", "0|-|-|{ }"], &one),
        (&["0|a|read_|{", "0|-|file| }"], &one),
        (&["0|a|read_|{ }", "0|-|file|"], &one),
        (&["0|a|read_|", "0|b|file|{ }"], &one),
        (&["-|-|read_|", "-|-|file|{ }"], &one),
        (&["0|a|read|", "0|a|read_file|{ }"], &one),
        (&["0|a|read_|", "1|b|li|", "0|-|file|{ }", "1|-|st|{}"], &["read_file { }", "list {}"]),
        (&["0|-|read|", "0|-|read_file|{ }"], &["read {}", "read_file { }"]),
        (&["0|-|made_up|", "0|-|list|{ }"], &["made_up {}", "list { }"]),
    ];
    for (deltas, expected) in cases {
        let server = Server::start([Answer::stream(&stream(deltas, "stop"))]).await;
        let reply = server.provider(Format::OpenAi).reply(&request, &mut ()).await.unwrap();
        let calls = reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments));
        assert_eq!(Vec::from_iter(calls), expected, "{deltas:?}");
    }
    assembles(&["0|a|no_|", "0|-|such|{}"], &["a no_such {}"]);
}

#[test]
fn arguments_may_come_as_an_object_and_in_the_old_function_call_field() {
    let function = json!({ "name": "f", "arguments": { "q": [1] } });
    for delta in
        [json!({ "tool_calls": [{ "function": function }] }), json!({ "function_call": function })]
    {
        let reply = read(Format::OpenAi, &sse(&[chunk(delta), finish("stop")])).unwrap();
        assert_eq!(calls_of(&reply), [r#"- f {"q":[1]}"#]);
    }
}

#[test]
fn no_arguments_mean_an_empty_object_only_if_the_reply_ended_normally() {
    assembles(&["0|a|f|", "1|b|f|null", "2|c|f|-"], &["a f {}", "b f {}", "c f {}"]);
    let cut = read(Format::OpenAi, &stream(&["0|a|f|"], "length")).unwrap();
    assert_eq!((calls_of(&cut), cut.stop), (vec!["a f ".to_owned()], Stop::Length));
}

#[test]
fn the_content_decides_whether_there_are_calls_and_not_the_finish_reason() {
    let with_calls = read(Format::OpenAi, &stream(&["0|a|f|{}"], "stop")).unwrap();
    assert_eq!((with_calls.calls.len(), with_calls.stop), (1, Stop::Finished));
    let text = json!({ "choices": [{ "delta": { "content": "Hi." }, "finish_reason": "" }] });
    let without = read(Format::OpenAi, &sse(&[text.clone(), finish("tool_calls")])).unwrap();
    assert_eq!((without.calls.len(), without.stop), (0, Stop::Finished));
    assert!(read(Format::OpenAi, &sse(&[text])).is_err(), "an empty reason ends nothing");
}

#[test]
fn anthropic_calls_are_kept_apart_from_blocks_of_other_kinds() {
    let start = |index: u8, kind: &str, input: Value| {
        let block = json!({ "type": kind, "id": format!("t{index}"), "name": "f", "input": input });
        json!({ "type": "content_block_start", "index": index, "content_block": block })
    };
    let more = |index: u8, json: &str| {
        let delta = json!({ "type": "input_json_delta", "partial_json": json });
        json!({ "type": "content_block_delta", "index": index, "delta": delta })
    };
    let ending = |reason: &str| {
        sse(&[
            start(1, "tool_use", json!({})),
            more(1, "{ }"),
            start(2, "server_tool_use", json!({})),
            more(2, "{}"),
            start(3, "tool_use", json!({ "q": 1 })),
            start(4, "tool_use", json!({})),
            json!({ "type": "message_delta", "delta": { "stop_reason": reason } }),
        ])
    };
    let calls = |reason| calls_of(&read(Format::Anthropic, &ending(reason)).unwrap());
    assert_eq!(calls("tool_use"), ["t1 f { }", r#"t3 f {"q":1}"#, "t4 f {}"]);
    assert_eq!(calls("max_tokens")[2], "t4 f ");
}

#[test]
fn responses_calls_are_found_by_any_label_or_taken_from_the_final_response() {
    let item = |n: u8, arguments: &str| {
        let (id, call_id) = (format!("fc{n}"), format!("c{n}"));
        json!({ "type": "function_call", "id": id, "call_id": call_id, "name": "f", "arguments": arguments })
    };
    let more = "response.function_call_arguments.delta";
    let all = [item(0, "{}"), item(1, "{ }"), item(2, "{  }")];
    let events = [
        json!({ "type": "response.output_item.added", "output_index": 0, "item": item(0, "") }),
        json!({ "type": "response.output_item.added", "output_index": 1, "item": item(1, "") }),
        json!({ "type": more, "item_id": "fc0", "delta": "{}" }),
        json!({ "type": more, "output_index": 1, "item_id": "other", "delta": "{ }" }),
        json!({ "type": "response.output_item.done", "output_index": 0, "item": item(0, "") }),
        json!({ "type": "response.completed", "response": { "output": all } }),
    ];
    for events in [&events[..], &events[5..]] {
        let reply = read(Format::OpenAiResponses, &sse(events)).unwrap();
        assert_eq!(calls_of(&reply), ["c0 f {}", "c1 f { }", "c2 f {  }"]);
    }
}

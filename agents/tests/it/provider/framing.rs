//! How streams are framed, and how they end.

use oda_agents::internal::{FORMATS, read_recording};
use oda_agents::model::ModelErrorKind::{Fatal, Transient};
use oda_agents::provider::Format;
use oda_chat::Stop;
use serde_json::json;

use super::{begins, chunk, finish, read, says, sse};

#[test]
fn chunks_with_no_content_are_skipped_and_usage_after_the_finish_is_read() {
    let usage = json!({ "prompt_tokens": 9, "completion_tokens": 2.0, "total_tokens": "15", "prompt_cache_hit_tokens": 4 });
    let events = [
        json!({ "choices": [], "error": null, "usage": null }),
        json!({ "choices": null }),
        json!({ "choices": [{}] }),
        json!({ "choices": [{ "delta": null }] }),
        chunk(json!({ "content": null, "tool_calls": null, "refusal": "", "new": [1] })),
        json!({ "choices": [{ "delta": { "content": "Hi." }, "finish_reason": "stop" }] }),
        json!({ "usage": usage }),
    ];
    let reply = read(Format::OpenAi, &sse(&events)).unwrap();
    let usage = [reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens];
    assert_eq!((&*reply.text, reply.stop, usage), ("Hi.", Stop::Finished, [9, 4, 6]));
}

#[test]
fn keep_alives_unknown_events_and_line_ends_change_nothing() {
    let noise = ": hi\n\ndata:\n\ndata: : keep-alive {}\n\ndata: ping\n\ndata: null\n\nid: 1\nretry: 5\n\
        event: new\ndata: {\"type\":\"new\",\"delta\":[7],\"index\":\"x\"}\n\nevent: ping\ndata: a}\n\n";
    for api in FORMATS {
        let body = format!("\u{feff}{}{noise}{}", begins(api, "é例"), says(api, "🙂"));
        for body in [
            body.replace('\n', "\r\n"),
            body.replace('\n', "\r"),
            body.replace("data: ", "data:"),
            body.replace("\n\n", "\n").trim_end().to_owned(),
            body.replace("{\"", "{\n: inside\ndata: \"").replace("alive {}", ""),
            body,
        ] {
            assert_eq!(&*read(api, &body).unwrap().text, "é例🙂", "{body}");
        }
    }
}

#[test]
fn a_character_escaped_in_two_deltas_is_rejoined_and_half_of_one_is_replaced() {
    for api in FORMATS {
        let body = begins(api, "aHIGH") + &begins(api, "LOW \\ud83d") + &says(api, " LOW");
        let body = body.replace("HIGH", "\\ud83d").replace("LOW", "\\ude42");
        assert!(read(api, &body).unwrap().text.starts_with("a🙂 \\ud83d \u{fffd}"));
    }
}

#[test]
fn either_ending_suffices_and_with_neither_the_reply_is_cut_off() {
    let stopped = json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } });
    assert!(
        read(Format::OpenAi, &(begins(Format::OpenAi, "Hi") + &sse(&[finish("stop")]))).is_ok()
    );
    assert!(read(Format::Anthropic, &(begins(Format::Anthropic, "Hi") + &sse(&[stopped]))).is_ok());
    for api in FORMATS {
        assert!(read(api, &says(api, "Hi")).is_ok());
        for body in [&*begins(api, "Hi"), "", "data: [DONE]\n\n", "OK", "{}"] {
            assert_eq!(read(api, body).unwrap_err().kind, Transient, "{body}");
        }
    }
}

#[test]
fn a_garbled_event_fails_the_reply_and_is_not_passed_over() {
    for api in FORMATS {
        for garbled in ["{\"choices\":[{\"delta\"", "{not json}", "ntent\":\"lost\"}}]}"] {
            let body = format!("{}data: {garbled}\n\n{}", begins(api, "a"), says(api, "c"));
            assert_eq!(read(api, &body).unwrap_err().kind, Transient, "{body}");
        }
    }
}

#[test]
fn a_limit_a_refusal_and_an_unknown_reason_are_shown_as_such() {
    let other = Stop::Other("pause_turn".into());
    for (chat, anthropic, responses, stop) in [
        ("length", "max_tokens", "max_output_tokens", Stop::Length),
        ("content_filter", "refusal", "content_filter", Stop::Refusal),
        ("pause_turn", "pause_turn", "pause_turn", other),
    ] {
        let incomplete = json!({ "incomplete_details": { "reason": responses } });
        let endings = [
            sse(&[finish(chat), finish("stop")]),
            sse(&[json!({ "type": "response.incomplete", "response": incomplete })]),
            sse(&[json!({ "type": "message_delta", "delta": { "stop_reason": anthropic } })]),
        ];
        for (api, ending) in FORMATS.into_iter().zip(endings) {
            assert_eq!(read(api, &(begins(api, "Hi") + &ending)).unwrap().stop, stop);
        }
    }
    let chat = sse(&[chunk(json!({ "refusal": "No." })), finish("stop")]);
    let responses = says(Format::OpenAiResponses, "No.").replace("output_text", "refusal");
    for reply in [read(Format::OpenAi, &chat), read(Format::OpenAiResponses, &responses)] {
        assert_eq!(reply.map(|reply| (reply.text, reply.stop)), Ok(("No.".into(), Stop::Refusal)));
    }
}

#[test]
fn a_server_that_does_not_stream_is_understood() {
    let text = |kind: &str| json!([{ "type": kind, "text": "Hi." }]);
    let bodies = [
        json!({ "object": "chat.completion", "choices": [{ "message": { "content": "Hi." } }] }),
        json!({ "status": "completed", "error": null, "output": [{ "type": "message", "content": text("output_text") }] }),
        json!({ "type": "message", "content": text("text"), "stop_reason": "end_turn" }),
    ];
    for (api, body) in FORMATS.into_iter().zip(bodies) {
        assert_eq!(&*read(api, &format!("{body}")).unwrap().text, "Hi.");
        assert_eq!(&*read(api, &format!("\n\n{body:#}\n")).unwrap().text, "Hi.");
    }
}

#[test]
fn an_endless_line_reply_or_list_of_calls_is_cut_off_with_a_reason() {
    let refused = |api: Format, piece: &str, reason: &str| {
        let error = read_recording(api, std::iter::repeat(piece.as_bytes())).unwrap_err();
        assert!(error.kind == Fatal && error.message.contains(reason), "{error}");
    };
    let filler = "x".repeat(1 << 20);
    refused(Format::OpenAi, &filler, "event of more than 16 MiB");
    refused(Format::OpenAi, &format!("data: {{\"{filler}\n"), "event of more than 16 MiB");
    let parts = format!("data: {{\"choices\":[{}{{}}]}}\n", "{},".repeat(300_000));
    refused(Format::OpenAi, &parts, "too many parts");
    let call = chunk(json!({ "tool_calls": [{ "function": { "name": "f" } }] }));
    refused(Format::OpenAi, &sse(&[call]), "more than 1024 calls");
    for api in FORMATS {
        refused(api, &begins(api, &filler), "reply of more than 8 MiB");
    }
}

#[test]
fn a_chunk_that_starts_and_ends_like_the_one_before_is_still_read_whole() {
    let call = |index: u8, arguments: &str| {
        format!(r#""tool_calls":[{{"index":{index},"function":{{"arguments":{arguments}}}}}]"#)
    };
    let deltas = [
        r#""content":"a""#.to_owned(),
        r#""content":"\"b\n""#.to_owned(),
        r#""content":"c","reasoning":"d""#.to_owned(),
        r#""reasoning":"e""#.to_owned(),
        r#""reasoning":"f""#.to_owned(),
        r#""content":"g""#.to_owned(),
        r#""content":[{"text":"h"}]"#.to_owned(),
        r#""tool_calls":[{"index":0,"id":"x","function":{"name":"one"}},{"index":1,"id":"y","function":{"name":"two"}}]"#.to_owned(),
        call(0, r#""{\"n\"""#),
        call(0, r#"":1""#),
        call(1, r#""{\"n\":""#),
        call(1, r#""2}""#),
        call(0, r#""}""#),
    ];
    let events =
        deltas.map(|delta| format!("data: {{\"choices\":[{{\"delta\":{{{delta}}}}}]}}\n\n"));
    let reply = super::read(Format::OpenAi, &(events.concat() + "data: [DONE]\n\n")).unwrap();
    assert_eq!((&*reply.text, &*reply.reasoning), ("a\"b\ncgh", "def"));
    assert_eq!(super::calls_of(&reply), [r#"x one {"n":1}"#, r#"y two {"n":2}"#]);
}

//! Streams recorded from llama.cpp's server, each split at every byte.

use oda_agents::internal::read_recording;
use oda_agents::provider::Format;
use oda_chat::{Reply, Stop};

use super::read;

fn text(name: &str) -> String {
    let path = format!("{}/tests/captures/{name}.sse", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

fn counts(reply: &Reply) -> [u64; 3] {
    [reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens]
}

const FORMATS: [(Format, &str); 3] = [
    (Format::OpenAi, "chat"),
    (Format::OpenAiResponses, "responses"),
    (Format::Anthropic, "anthropic"),
];

#[test]
fn recorded_text_is_read_with_its_usage() {
    for ((api, name), cached) in FORMATS.into_iter().zip([0, 20, 20]) {
        let reply = read(api, &text(&format!("{name}-text"))).unwrap();
        assert_eq!(&*reply.text, "The capital of France is Paris.");
        assert_eq!((counts(&reply), reply.stop), ([21, cached, 8], Stop::Finished));
    }
}

#[test]
fn a_recorded_call_is_read_whole() {
    for ((api, name), cached) in FORMATS.into_iter().zip([1, 158, 158]) {
        let reply = read(api, &text(&format!("{name}-tool"))).unwrap();
        let [call] = &reply.calls[..] else { panic!("{reply:?}") };
        assert_eq!(&*call.name, "exit_plan_mode");
        assert_eq!(&*call.arguments, r#"{"plan": "fix_typo_in_README.md"}"#);
        assert!(call.provider_id.is_some() && reply.text.is_empty());
        assert_eq!(counts(&reply), [159, cached, 43]);
    }
}

#[test]
fn a_recorded_answer_to_a_tool_result_is_read() {
    for (api, name) in FORMATS {
        let reply = read(api, &text(&format!("{name}-after-tool"))).unwrap();
        assert_eq!(&*reply.text, "<tool_response>\nPlan approved.\n</tool_response>");
        assert_eq!(counts(&reply), [220, 183, 16]);
    }
}

#[test]
fn recorded_arguments_that_were_cut_off_stay_so_even_when_reported_as_complete() {
    for ((api, name), stop) in FORMATS.into_iter().zip([Stop::Length, Stop::Finished]) {
        let reply = read(api, &text(&format!("{name}-tool-truncated"))).unwrap();
        assert_eq!((&*reply.calls[0].arguments, reply.stop), (r#"{"plan": "fix_typo"#, stop));
    }
}

#[test]
fn a_recording_cut_at_any_byte_is_an_error_or_the_whole_reply() {
    for (api, name) in FORMATS {
        let body = text(&format!("{name}-tool"));
        let whole = read_recording(api, [body.as_bytes()]).unwrap();
        for end in 0..body.len() {
            if let Ok(reply) = read_recording(api, [&body.as_bytes()[..end]]) {
                assert_eq!(reply.calls, whole.calls, "{name} cut at {end}");
            }
        }
    }
}

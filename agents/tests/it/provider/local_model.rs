//! All three formats against llama.cpp's server, which `.ci/outside/local-model` starts.

use oda_agents::internal::FORMATS;
use oda_agents::model::{ModelErrorKind, ModelRequest, SharedModel};
use oda_agents::provider::{Format, Provider};
use oda_chat::{Entry, File, Stop, ToolSpec};
use serde_json::{Value, json};

use crate::model::{SILENCE, Viewer, png, result, user, user_with, with_files};

fn model(api: Format, output_tokens: u64) -> SharedModel {
    let url = std::env::var("ODA_LOCAL_MODEL_URL").expect("ODA_LOCAL_MODEL_URL is not set");
    Provider::new(api, "smol").base_url(url).max_output_tokens(output_tokens).images(true).into()
}

fn ask(tools: &[ToolSpec], history: &[Entry]) -> ModelRequest {
    ModelRequest::new("You are a helpful assistant.", tools.to_vec(), history.to_vec().into())
}

#[tokio::test]
#[ignore = "needs a local model"]
async fn text_is_streamed_and_counted_even_beside_an_image_that_the_server_refuses() {
    let image = vec![File::new("a.png", "image/png", png(1, 1))];
    let plain = ask(&[], &[user("What is the capital of France?")]);
    let with_image = with_files(&[user_with("Hello.", &image)], image.clone());
    for api in FORMATS {
        let mut viewer = Viewer::default();
        let reply = model(api, 20).reply(&plain, SILENCE, &mut viewer).await.unwrap();
        assert!(reply.text.contains("Paris") && reply.stop == Stop::Finished, "{api}: {reply:?}");
        assert!(viewer.deltas.len() > 1 && viewer.deltas.concat() == *reply.text);
        assert!(reply.usage.input_tokens > 0 && reply.usage.output_tokens > 0);
        assert!(!model(api, 3).reply(&with_image, SILENCE, &mut ()).await.unwrap().text.is_empty());
    }
}

#[tokio::test]
#[ignore = "needs a local model"]
async fn a_call_is_made_and_the_chat_goes_on_in_every_format() {
    let plan = json!({ "plan": { "type": "string" } });
    let tools = [ToolSpec::new(
        "exit_plan_mode",
        "Submit the plan for approval",
        json!({ "type": "object", "properties": plan, "required": ["plan"] }),
    )];
    let task = user("Call exit_plan_mode with a one-sentence plan to fix a typo in README.md.");
    for maker in FORMATS {
        let mut history = vec![task.clone()];
        let reply =
            model(maker, 100).reply(&ask(&tools, &history), SILENCE, &mut ()).await.unwrap();
        let [call] = &reply.calls[..] else { panic!("{maker}: {reply:?}") };
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
        assert!(&*call.name == "exit_plan_mode" && arguments["plan"].is_string());
        let read_before = reply.usage.input_tokens;
        let said = Entry::Reply(oda_chat::Reply::say("Fixed.").into());
        history.extend([
            Entry::Reply(reply.into()),
            result("Approved."),
            user("Go."),
            said,
            user("Thanks."),
        ]);
        for api in FORMATS {
            let next = model(api, 3).reply(&ask(&tools, &history), SILENCE, &mut ()).await.unwrap();
            assert!(next.usage.input_tokens > read_before, "{api}");
        }
    }
}

#[tokio::test]
#[ignore = "needs a local model"]
async fn an_overflow_is_recognised_and_a_summary_is_written() {
    let long = ask(&[], &[user(&"one two three ".repeat(3_000))]);
    for api in FORMATS {
        let error = model(api, 20).reply(&long, SILENCE, &mut ()).await.unwrap_err();
        assert_eq!(error.kind, ModelErrorKind::Overflow, "{api}: {error}");
    }
    let short = ask(&[], &[user("Please fix the typo in README.md.")]);
    let cut = model(Format::OpenAi, 2).summarise(&short, 1, SILENCE, &mut ()).await.unwrap_err();
    assert!(cut.message.contains("output limit") && cut.usage.output_tokens > 0, "{cut}");
    let (summary, usage) =
        model(Format::OpenAi, 300).summarise(&short, 1, SILENCE, &mut ()).await.unwrap();
    assert!(!summary.is_empty() && usage.output_tokens > 0);
}

//! Files, in each provider's form.

use base64::prelude::{BASE64_STANDARD, Engine};
use oda_agents::internal::FORMATS;
use oda_agents::model::{Model, ModelRequest, SharedModel};
use oda_agents::provider::{Format, Provider};
use oda_chat::{Entry, File, Reply, ToolResult};
use serde_json::{Value, json};
use std::convert::identity;

use super::messages;
use super::server::{Answer, Server, body_sent};
use crate::model::{PDF, png, user, user_with, with_files};

fn files() -> Vec<File> {
    vec![
        File::new("a.txt", "text/plain", "\u{feff}one\r\ntwo"),
        File::new("b.png", "image/png", png(1, 1)),
        File::new("c.pdf", "application/pdf", PDF),
    ]
}

fn from_person() -> ModelRequest {
    with_files(&[user_with("", &files())], files())
}

fn from_tool(files: Vec<File>) -> ModelRequest {
    let attachments = files.iter().map(|file| file.attachment().clone()).collect();
    let mut result = ToolResult::default();
    result.attachments = attachments;
    let result = Entry::Result(result.into());
    with_files(&[user("Go."), Entry::Reply(Reply::call("lookup", "{}").into()), result], files)
}

fn sighted(provider: Provider) -> Provider {
    provider.images(true).pdfs(true)
}

fn parts(api: Format) -> Value {
    let text = "<file name=\"a.txt\">\none\ntwo\n</file>";
    let (image, pdf) = (BASE64_STANDARD.encode(png(1, 1)), BASE64_STANDARD.encode(PDF));
    let image_url = format!("data:image/png;base64,{image}");
    let pdf_url = format!("data:application/pdf;base64,{pdf}");
    match api {
        Format::OpenAi => json!([
            { "type": "text", "text": text },
            { "type": "image_url", "image_url": { "url": image_url } },
            { "type": "file", "file": { "filename": "c.pdf", "file_data": pdf_url } },
        ]),
        Format::Anthropic => json!([
            { "type": "text", "text": text },
            { "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": image } },
            { "type": "document", "source": { "type": "base64", "media_type": "application/pdf", "data": pdf } },
        ]),
        _ => json!([
            { "type": "input_text", "text": text },
            { "type": "input_image", "detail": "auto", "image_url": image_url },
            { "type": "input_file", "filename": "c.pdf", "file_data": pdf_url },
        ]),
    }
}

#[tokio::test]
async fn text_images_and_pdfs_are_sent_in_each_providers_form() {
    for api in FORMATS {
        let body = body_sent(api, sighted, &from_person()).await;
        let mut content = messages(&body).last().unwrap()["content"].clone();
        content[2].as_object_mut().unwrap().remove("cache_control");
        assert_eq!(content, parts(api));
    }
}

#[tokio::test]
async fn a_tools_files_go_in_its_result_or_straight_after_it() {
    let request = from_tool(files());
    let body = body_sent(Format::Anthropic, sighted, &request).await;
    assert_eq!(body["messages"][2]["content"][0]["content"], parts(Format::Anthropic));
    let body = body_sent(Format::OpenAiResponses, sighted, &request).await;
    assert_eq!(body["input"][2]["output"], parts(Format::OpenAiResponses));

    let body = body_sent(Format::OpenAi, sighted, &request).await;
    let [.., result, bridge, files] = messages(&body) else { panic!("{body}") };
    assert!(result["content"].as_str().unwrap().contains("one\ntwo"));
    assert_eq!([&bridge["role"], &files["role"]], ["assistant", "user"]);
    let expected = parts(Format::OpenAi);
    assert_eq!([&files["content"][1], &files["content"][3]], [&expected[1], &expected[2]]);
}

#[tokio::test]
async fn what_the_model_cannot_take_becomes_a_short_note() {
    let mislabelled = File::new("d.jpg", "image/jpeg", png(1, 1));
    let lost = with_files(&[user_with("Look.", &files())], Vec::new());
    for api in FORMATS {
        for (body, note) in [
            (body_sent(api, identity, &from_person()).await, "not set to take images"),
            (
                body_sent(api, sighted, &from_tool(vec![mislabelled.clone()])).await,
                "holds image/png",
            ),
            (body_sent(api, sighted, &lost).await, "no longer stored"),
        ] {
            let body = body.to_string();
            assert!(body.contains(note) && !body.contains("base64"), "{body}");
        }
    }
}

#[tokio::test]
async fn a_passing_fault_or_a_pointer_to_documentation_costs_no_image() {
    for (status, message) in [(503, "The image service is down."), (401, "See the documentation.")]
    {
        let server = Server::start([Answer::status(status, "", message)]).await;
        sighted(server.provider(Format::OpenAi)).reply(&from_person(), &mut ()).await.unwrap_err();
        assert_eq!(server.seen().len(), 1);
    }
}

#[test]
fn only_a_vendors_own_server_takes_images_by_default_and_within_its_limit() {
    let small = File::new("a.png", "image/png", png(1, 1));
    let large = File::new("a.png", "image/png", [png(1, 1), vec![0; 4 << 20]].concat());
    let takes = |provider, file| SharedModel::new(provider).check_file(file).is_ok();
    assert!(takes(Provider::new(Format::OpenAi, "m"), &large));
    assert!(takes(Provider::new(Format::Anthropic, "m"), &small));
    assert!(!takes(Provider::new(Format::Anthropic, "m"), &large));
    assert!(!takes(Provider::new(Format::OpenAi, "m").base_url("http://127.0.0.1/v1"), &small));
}

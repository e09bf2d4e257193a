//! A history that grows a step at a time, and keeps what has been encoded of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use oda_agents::internal::{Blobs, FORMATS, Setup, model_request};
use oda_agents::model::{Model, ModelRequest};
use oda_agents::provider::{Format, Provider};
use oda_chat::{ChatId, Digest, Entry, File, History, Reply};
use parking_lot::Mutex;
use serde_json::json;

use super::server::{Answer, Server};
use super::{chunk, finish, says, sse};
use crate::model::{png, result, tool, user, user_with};

fn text(random: &mut Rng) -> String {
    let words = [
        "fn a() {\n",
        "\t\"quoted\" ",
        "C:\\dir ",
        "日本語",
        "🦀",
        "\u{1}\u{1f}",
        "\r\n",
        " plain ",
    ];
    let count = random.choice([1, 3, 60, 900]).unwrap();
    (0..count).map(|_| random.choice(words).unwrap()).chain(["."]).collect()
}

/// A reply with reasoning, text and a call.
fn answer(api: Format, random: &mut Rng) -> Answer {
    let (thought, said) = (text(random), text(random));
    let (id, arguments) = (format!("call_{}", random.u8(..9)), json!({ "q": text(random) }));
    let block = |index, block| {
        [
            json!({ "type": "content_block_start", "index": index, "content_block": block }),
            json!({ "type": "content_block_stop", "index": index }),
        ]
    };
    let item = |index, item| json!({ "type": "response.output_item.done", "output_index": index, "item": item });
    let function = json!({ "name": "lookup", "arguments": arguments.to_string() });
    let events = match api {
        Format::OpenAi => vec![
            chunk(json!({ "reasoning_content": thought, "content": said })),
            chunk(json!({ "tool_calls": [{ "index": 0, "id": id, "function": function }] })),
            finish("tool_calls"),
        ],
        Format::Anthropic => [
            block(0, json!({ "type": "redacted_thinking", "data": thought })),
            block(1, json!({ "type": "tool_use", "id": id, "name": "lookup", "input": arguments })),
        ]
        .concat(),
        _ => vec![
            item(
                0,
                json!({ "type": "reasoning", "id": "r", "summary": [], "encrypted_content": thought }),
            ),
            item(
                1,
                json!({ "type": "function_call", "call_id": id, "name": "lookup", "arguments": function["arguments"] }),
            ),
        ],
    };
    Answer::stream(&(sse(&events) + &says(api, &said)))
}

#[derive(Default)]
struct Pictures {
    files: Mutex<Vec<File>>,
    reads: AtomicUsize,
}

impl Pictures {
    fn add(&self, width: u32) -> Entry {
        let file = File::new(format!("{width}.png"), "image/png", png(width, 1));
        self.files.lock().push(file.clone());
        user_with("Look.", &[file])
    }
}

#[async_trait]
impl Blobs for Pictures {
    async fn read(&self, _: ChatId, digest: Digest) -> std::io::Result<Bytes> {
        self.reads.fetch_add(1, Relaxed);
        let files = self.files.lock();
        Ok(files.iter().find(|it| it.attachment().digest == digest).unwrap().content().clone())
    }
}

/// A history as a chat keeps it, beside its plain entries.
#[derive(Default)]
struct Chat {
    history: History,
    entries: Vec<Entry>,
    pictures: Arc<Pictures>,
}

impl Chat {
    fn push(&mut self, entry: Entry) {
        self.entries.push(entry.clone());
        self.history.push(entry);
    }

    fn request(&self, history: History) -> ModelRequest {
        let setup = Arc::new(Setup::new("Be brief.", vec![tool("lookup")]));
        model_request(Arc::default(), setup, history, self.pictures.clone())
    }

    async fn ask(&self, model: &Provider) -> Reply {
        model.reply(&self.request(self.history.clone()), &mut ()).await.unwrap()
    }

    async fn step(&mut self, model: &Provider) {
        let reply = self.ask(model).await;
        self.push(Entry::Reply(reply.into()));
    }
}

#[tokio::test]
async fn a_request_that_goes_on_from_the_last_is_the_one_that_would_be_written_afresh() {
    for (seed, api) in (0..9).zip(FORMATS.into_iter().cycle()) {
        let (mut random, answers) = (Rng::with_seed(seed), Mutex::new(Rng::with_seed(seed)));
        let server = Server::judging(move |_| answer(api, &mut answers.lock())).await;
        let models = ["usual", "other"].map(|name| server.model(api, name).images(true));
        let (mut chat, mut resumed) = (Chat::default(), 0);
        chat.push(user(&text(&mut random)));
        for step in 1..16 {
            let model = &models[usize::from(random.u8(..10) == 0)];
            model.reply(&chat.request(chat.entries.clone().into()), &mut ()).await.unwrap();
            let reply = chat.ask(model).await;
            let seen = server.seen();
            assert_eq!(seen[seen.len() - 1].text, seen[seen.len() - 2].text, "{seed}, step {step}");
            resumed += usize::from(chat.history.outline() != chat.entries);

            match random.u8(..10) {
                0 => chat.push(Entry::Reply(Reply::say(" ").into())),
                1 => chat.push(user(&text(&mut random))),
                _ => {
                    let (calls, output) = (reply.calls.len(), result(&text(&mut random)));
                    assert_eq!(calls, 1);
                    chat.push(Entry::Reply(reply.and_call("lookup", "{}").into()));
                    chat.push(output.clone());
                    chat.push(output);
                }
            }
            match random.u8(..6) {
                0 => chat.push(chat.pictures.add(step)),
                1 => chat.push(user(&text(&mut random))),
                _ => {}
            }
            assert_eq!(json!(chat.history), json!(chat.entries), "{seed}, step {step}");
            assert_eq!(*chat.history, chat.entries, "{seed}, step {step}");
        }
        assert!(resumed > 8, "{seed}");
    }
}

#[tokio::test]
async fn a_text_is_held_once_and_a_picture_is_read_once() {
    for api in FORMATS {
        let server = Server::start([Answer::stream(&says(api, &"An answer.\n".repeat(99)))]).await;
        let (model, mut chat) = (server.provider(api).images(true), Chat::default());
        for step in 1..=5 {
            chat.push(user(&"A line.\n".repeat(2_000)));
            chat.push(chat.pictures.add(step));
            chat.step(&model).await;
        }
        assert_eq!(chat.pictures.reads.load(Relaxed), 5);
        let (_newest, sent) = chat.history.outline().split_last().unwrap();
        assert_eq!(String::from_iter(sent.iter().map(Entry::text)), "Look.".repeat(5));
    }
}

#[tokio::test]
async fn a_picture_that_was_taken_at_first_is_left_out_once_it_is_refused() {
    let api = Format::OpenAi;
    let server =
        Server::judging(move |body| match body.contains("Again.") && body.contains("base64") {
            true => Answer::status(400, "", r#"{"error":{"message":"Invalid image."}}"#),
            false => Answer::stream(&says(api, "Hi.")),
        })
        .await;
    let (model, mut chat) = (server.provider(api).images(true), Chat::default());
    chat.push(chat.pictures.add(1));
    for (message, requests) in
        [(&*"A line.\n".repeat(2_000), 1), ("Again.", 3), ("More.", 4), ("More.", 5)]
    {
        chat.push(user(message));
        chat.step(&model).await;
        assert_eq!(server.seen().len(), requests);
    }
    assert!(server.seen()[4].text.contains("its server refused the file"));
}

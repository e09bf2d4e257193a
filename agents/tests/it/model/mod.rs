//! Scripted models, and all that a `SharedModel` adds to a model.

mod capacity;
mod demo;
mod files;
mod limits;
mod retries;
mod scripted;
pub(crate) mod spans;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use oda_agents::ChatInfo;
use oda_agents::internal::{Blobs, Setup, model_request};
use oda_agents::model::{ModelError, ModelRequest, Progress, Wait};
use oda_chat::{Author, CallOutcome, ChatId, Digest, Entry, File, ToolResult, ToolSpec, Usage};
use serde_json::json;

pub(crate) const SILENCE: Duration = Duration::from_secs(300);

pub(crate) fn user(text: &str) -> Entry {
    Entry::user(Author::Person, text)
}

pub(crate) fn user_with(text: &str, files: &[File]) -> Entry {
    let attachments = files.iter().map(|file| file.attachment().clone()).collect();
    let mut entry = Entry::user(Author::Person, text);
    if let Entry::User { attachments: files, .. } = &mut entry {
        *files = attachments;
    }
    entry
}

pub(crate) fn result(text: &str) -> Entry {
    Entry::Result(Arc::new(ToolResult::new(CallOutcome::Done, text)))
}

pub(crate) fn tool(name: &str) -> ToolSpec {
    let parameters = json!({ "type": "object", "properties": { "q": { "type": "string" } } });
    ToolSpec::new(name, "A tool.", parameters)
}

pub(crate) fn request(history: &[Entry]) -> ModelRequest {
    with_files(history, Vec::new())
}

pub(crate) fn with_files(history: &[Entry], files: Vec<File>) -> ModelRequest {
    let setup = Arc::new(Setup::new("Be brief.", vec![tool("lookup")]));
    model_request(Arc::default(), setup, history.to_vec().into(), Arc::new(Stored(files)))
}

pub(crate) fn chat(set: impl FnOnce(&mut ChatInfo)) -> ChatInfo {
    let mut chat = ChatInfo::default();
    set(&mut chat);
    chat
}

pub(crate) fn hello() -> ModelRequest {
    request(&[user("Hello.")])
}

pub(crate) fn of_user(owner: &str, mut request: ModelRequest) -> ModelRequest {
    request.chat = Arc::new(chat(|chat| chat.owner = owner.into()));
    request
}

/// As much of a PNG as is looked at.
pub(crate) fn png(width: u32, height: u32) -> Vec<u8> {
    let header = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR";
    [&header[..], &width.to_be_bytes(), &height.to_be_bytes(), b"\x08\x02\0\0\0....IEND"].concat()
}

pub(crate) const PDF: &[u8] = b"%PDF-1.4\n%%EOF\n";

struct Stored(Vec<File>);

#[async_trait]
impl Blobs for Stored {
    async fn read(&self, _: ChatId, digest: Digest) -> std::io::Result<Bytes> {
        let file = self.0.iter().find(|file| file.attachment().digest == digest);
        Ok(file.ok_or(std::io::ErrorKind::NotFound)?.content().clone())
    }
}

/// What a person would see of a reply.
#[derive(Default)]
pub(crate) struct Viewer {
    pub(crate) deltas: Vec<String>,
    pub(crate) reasoning: String,
    pub(crate) retries: Vec<(String, Duration)>,
    pub(crate) notices: Vec<String>,
    /// Each change of what it waits for.
    pub(crate) waits: Vec<Option<Wait>>,
    /// What the attempts that were retried used.
    pub(crate) wasted: Usage,
}

impl Progress for Viewer {
    fn text(&mut self, delta: &str) {
        self.deltas.push(delta.to_owned());
    }

    fn reasoning(&mut self, delta: &str) {
        self.reasoning += delta;
    }

    fn notice(&mut self, text: &str) {
        self.notices.push(text.to_owned());
    }

    fn waiting(&mut self, wait: Option<Wait>) {
        if self.waits.last().copied().flatten() != wait {
            self.waits.push(wait);
        }
    }

    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        self.deltas.clear();
        self.wasted += error.usage;
        self.retries.push((error.message.clone(), delay));
    }
}

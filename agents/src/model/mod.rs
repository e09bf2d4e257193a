//! Models: the trait, and the handle through which chats share one.

pub(crate) mod capacity;
mod demo;
mod error;
pub(crate) mod media;
pub(crate) mod request;
mod scripted;
mod shared;

use std::time::Duration;

use async_trait::async_trait;
use oda_chat::{Digest, Reply, Usage};

pub use capacity::Wait;
pub use demo::DemoModel;
pub use error::{ModelError, ModelErrorKind};
pub use media::Media;
pub use request::ModelRequest;
pub(crate) use request::Setup;
pub use scripted::ScriptedModel;
pub use shared::{Prices, Retry, SharedModel};

/// Something that answers a conversation.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The name by which a person picks it.
    fn name(&self) -> &str;

    /// Whose API it speaks, as traces name it in `gen_ai.provider.name`.
    fn provider(&self) -> &str {
        "oda"
    }

    /// Records its server and its settings on the span of a call.
    #[doc(hidden)]
    fn describe(&self, _span: &tracing::Span) {}

    /// A hash of what its server keeps limits by. Models with the same one slow down together.
    #[doc(hidden)]
    fn capacity_key(&self) -> Option<Digest> {
        None
    }

    /// The files that it can read. By default, only text.
    fn media(&self) -> Media {
        Media::TEXT
    }

    /// Makes one attempt at a reply, telling `progress` of its text as it comes. Retrying is the
    /// caller's job, and dropping the future cancels the attempt.
    async fn reply(
        &self,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError>;
}

/// Hears of a reply while it is being written.
pub trait Progress: Send {
    /// More of the reply's text.
    fn text(&mut self, _delta: &str) {}

    /// More of the model's reasoning.
    fn reasoning(&mut self, _delta: &str) {}

    /// Something else of substance arrived, such as part of a call, so the model is not silent.
    fn alive(&mut self) {}

    /// A keep-alive arrived while the model reasons. These put off a timeout, but not for ever.
    fn still_reasoning(&mut self) {}

    /// What the attempt has used so far. It is counted if the attempt then fails or times out.
    fn used(&mut self, _usage: Usage) {}

    /// The server's id for the reply and its name for the model, for traces. Either may be empty.
    fn identified(&mut self, _id: &str, _model: &str) {}

    /// So many of the input tokens were written to the provider's cache, at a price of their own.
    fn wrote_cache(&mut self, _tokens: u64) {}

    /// Something that the person should know, such as that a picture was left out. The model is
    /// not shown it.
    fn notice(&mut self, _text: &str) {}

    /// The attempt failed and all that it streamed is void. The next starts after `delay`.
    fn retrying(&mut self, _error: &ModelError, _delay: Duration) {}

    /// Why the request has not been sent yet. It is said again every few seconds, until `None` ends the wait.
    fn waiting(&mut self, _wait: Option<Wait>) {}

    /// The attempt waits for a connection or for memory, which is not the model's silence.
    #[doc(hidden)]
    fn queued(&mut self) {}

    /// That wait is over. An error says that the request must not be sent after all.
    #[doc(hidden)]
    fn dequeued(&mut self) -> Result<(), ModelError> {
        Ok(())
    }
}

/// Listens to nothing.
impl Progress for () {}

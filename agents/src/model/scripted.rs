//! A model that says what a test tells it to.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use oda_chat::{Reply, Text};
use parking_lot::Mutex;

use super::{Media, Model, ModelError, ModelErrorKind, ModelRequest, Progress};

type Script = dyn Fn(&ModelRequest) -> Result<Reply, ModelError> + Send + Sync;

/// A model for testing agents. Its clones share one script and one record.
///
/// ```
/// # mod oda { pub use {oda_agents::model, oda_chat::Reply}; }
/// use oda::Reply;
/// use oda::model::ScriptedModel;
///
/// let model = ScriptedModel::new([
///     Reply::call("lookup", r#"{"order": 1042}"#),
///     Reply::say("It was shipped on Monday."),
/// ])
/// .recording();
/// // Give `model.clone()` to an agent, run it, and then look at `model.requests()`.
/// ```
#[derive(Clone)]
#[must_use]
pub struct ScriptedModel {
    name: Text,
    script: Arc<Script>,
    media: Media,
    pace: Option<Duration>,
    seen: Option<Arc<Mutex<Vec<ModelRequest>>>>,
}

impl ScriptedModel {
    /// Gives `replies` in order, whichever chat asks, and fails every request after the last.
    pub fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::from_results(replies.into_iter().map(Ok))
    }

    /// Like [`ScriptedModel::new`], with failed attempts among the replies.
    pub fn from_results(results: impl IntoIterator<Item = Result<Reply, ModelError>>) -> Self {
        let results: Mutex<VecDeque<_>> = Mutex::new(results.into_iter().collect());
        Self::from_fn(move |_| {
            results.lock().pop_front().unwrap_or_else(|| {
                let message = "The scripted model has no more replies.";
                Err(ModelError::new(ModelErrorKind::Fatal, message))
            })
        })
    }

    /// Works each reply out from its request, which suits many chats at once and restarts.
    pub fn from_fn(
        script: impl Fn(&ModelRequest) -> Result<Reply, ModelError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: "scripted".into(),
            script: Arc::new(script),
            media: Media::ALL,
            pace: None,
            seen: None,
        }
    }

    /// Names it something other than `scripted`.
    pub fn named(mut self, name: impl Into<Text>) -> Self {
        self.name = name.into();
        self
    }

    /// Makes it refuse images and PDFs, as many real models do.
    pub fn text_only(mut self) -> Self {
        self.media = Media::TEXT;
        self
    }

    /// Streams its text a word at a time, with `pause` before each, and not all at once.
    pub fn paced(mut self, pause: Duration) -> Self {
        self.pace = Some(pause);
        self
    }

    /// Keeps every request, for [`ScriptedModel::requests`].
    pub fn recording(mut self) -> Self {
        self.seen.get_or_insert_default();
        self
    }

    /// The requests that it has been sent, oldest first.
    ///
    /// # Panics
    /// Unless it is [`recording`](ScriptedModel::recording).
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.seen.as_ref().expect("`recording` makes a scripted model keep requests").lock().clone()
    }
}

#[async_trait]
impl Model for ScriptedModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn media(&self) -> Media {
        self.media
    }

    async fn reply(
        &self,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        if let Some(seen) = &self.seen {
            seen.lock().push(request.clone());
        }
        let reply = (self.script)(request)?;
        if !reply.reasoning.is_empty() {
            progress.reasoning(&reply.reasoning);
        }
        match self.pace {
            None if reply.text.is_empty() => {}
            None => progress.text(&reply.text),
            Some(pause) => {
                for word in reply.text.split_inclusive(' ') {
                    tokio::time::sleep(pause).await;
                    progress.text(word);
                }
            }
        }
        Ok(reply)
    }
}

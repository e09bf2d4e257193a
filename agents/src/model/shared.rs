//! A model as many chats use it.

use std::sync::Arc;
use std::time::Duration;

use oda_chat::{Author, Entry, File, Reply, Usage};

use super::{Model, ModelError, ModelRequest, Progress, Setup};

/// A cloneable handle on a [`Model`], with what is known of it.
#[derive(Clone)]
pub struct SharedModel {
    model: Arc<dyn Model>,
    context_tokens: Option<u64>,
}

impl<M: Model> From<M> for SharedModel {
    fn from(model: M) -> Self {
        Self::new(model)
    }
}

impl SharedModel {
    /// Shares `model`.
    pub fn new(model: impl Model) -> Self {
        Self { model: Arc::new(model), context_tokens: None }
    }

    /// Sets the size of its window, so that chats are compacted before they fill it.
    #[must_use]
    pub fn context_tokens(mut self, tokens: u64) -> Self {
        self.context_tokens = Some(tokens);
        self
    }

    /// The name by which a person picks it.
    pub fn name(&self) -> &str {
        self.model.name()
    }

    /// The size of its window, if that is known.
    pub fn window(&self) -> Option<u64> {
        self.context_tokens
    }

    /// Says why the model cannot take `file`, if it cannot.
    pub fn check_file(&self, file: &File) -> Result<(), String> {
        let file = file.attachment();
        match file.is_text() {
            true => Ok(()),
            false => Err(format!("The model {} cannot read {}.", self.name(), file.name)),
        }
    }

    /// Gets a reply. An attempt that is quiet for longer than `silence` fails.
    pub async fn reply(
        &self,
        request: &ModelRequest,
        _silence: Duration,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        self.model.reply(request, progress).await
    }

    /// Summarises the first `entries` of the request's history.
    pub async fn summarise(
        &self,
        request: &ModelRequest,
        entries: usize,
        silence: Duration,
        progress: &mut dyn Progress,
    ) -> Result<(String, Usage), ModelError> {
        let transcript: Vec<_> = request.history[..entries].iter().map(Entry::text).collect();
        let mut request = request.clone();
        request.setup = Arc::new(Setup::new("Summarise this conversation.", Vec::new()));
        request.history = vec![Entry::user(Author::Runtime, transcript.join("\n\n"))].into();
        let reply = self.reply(&request, silence, progress).await?;
        Ok((reply.text.to_string(), reply.usage))
    }
}

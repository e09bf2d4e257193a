//! The handle on one chat or helper.

use bytes::Bytes;
use oda_chat::{Action, ChatId, ChatView, Digest, Draft, Pause, Record, Text, ToolSpec};

use super::store::helper_alone;
use crate::protocol::{OperationKind, Response};
use crate::{Error, Runtime, Subscription};

/// A chat, or one of its helpers. It holds nothing in memory, and outlives unloading.
///
/// When a call that changes the chat returns `Ok`, the change is on disk.
#[derive(Debug, Clone)]
pub struct Chat {
    pub(super) runtime: Runtime,
    pub(super) id: ChatId,
}

impl Chat {
    /// Its id, which [`Runtime::chat`] takes.
    pub fn id(&self) -> ChatId {
        self.id
    }

    /// A handle for one call under an idempotency key, as [`Runtime::once`].
    #[must_use]
    pub fn once(&self, key: impl Into<Text>) -> Self {
        Self { runtime: self.runtime.once(key), id: self.id }
    }

    /// Ties this handle's idempotency key to `content`, for work that takes several calls. It fails
    /// if the key was used for anything else.
    #[doc(hidden)]
    pub async fn reserve_key(&self, content: Digest) -> Result<(), Error> {
        self.runtime.act(self.id, Action::Reserve(content.to_string().into())).await.map(drop)
    }

    /// Sends a message or a command, and gives a command's one line of reply. It does not wait for
    /// the agent: [`Chat::paused`] does.
    pub async fn send(&self, message: impl Into<Draft>) -> Result<Option<Text>, Error> {
        self.runtime.act(self.id, Action::Send(message.into())).await
    }

    /// Tells the model something, marked as the application's words, without starting a turn.
    pub async fn add_context(&self, text: impl Into<Text>) -> Result<(), Error> {
        self.runtime.act(self.id, Action::AddContext(text.into())).await.map(drop)
    }

    /// Replaces the tools that the caller carries out itself. A call of one pauses the chat as
    /// [`Pause::Deferred`] until [`Runtime::finish_call`]. None can shadow one of the agent's.
    pub async fn declare_tools(&self, tools: Vec<ToolSpec>) -> Result<(), Error> {
        self.runtime.act(self.id, Action::DeclareTools(tools)).await.map(drop)
    }

    /// Cancels the turn and every helper, and returns the messages that were waiting. For a helper,
    /// stops that one and tells its caller.
    pub async fn cancel(&self) -> Result<(), Error> {
        if self.id.is_helper() {
            self.runtime.store()?.authorized_tree(self.id, self.runtime.user()).await?;
        }
        self.runtime.act(self.id, Action::Cancel).await.map(drop)
    }

    /// Waits until the chat needs someone, or it and all its helpers have finished.
    pub async fn paused(&self) -> Result<Pause, Error> {
        match self.runtime.send(self.id, OperationKind::AwaitPause).await? {
            Response::Pause(pause) => Ok(pause),
            _ => unreachable!("a wait is answered with a pause"),
        }
    }

    /// How it stands now. While the store refuses writes, that is as its log leaves it.
    pub async fn view(&self) -> Result<ChatView, Error> {
        if self.id.is_helper() || self.runtime.health().is_err() {
            let store = self.runtime.store()?;
            store.authorized_tree(self.id, self.runtime.user()).await?;
            return store.view(self.id).await;
        }
        match self.runtime.send(self.id, OperationKind::View).await? {
            Response::View(view) => Ok(*view),
            _ => unreachable!("a view is answered with one"),
        }
    }

    /// Up to `limit` events after the one numbered `after`. It is empty only at the log's end.
    pub async fn events(&self, after: u64, limit: usize) -> Result<Vec<Record>, Error> {
        let store = self.runtime.store()?;
        if self.runtime.user().is_some() {
            store.authorized_tree(self.id.root(), self.runtime.user()).await?;
        }
        let page = store.events(self.id, after, limit).await?;
        // Any event shows that the log exists.
        let exists = !page.is_empty()
            || match self.id.is_helper() {
                true => !store.events(self.id, 0, 1).await?.is_empty(),
                false => {
                    self.runtime.user().is_some()
                        || store.authorized_tree(self.id, None).await.map(|_| true)?
                }
            };
        if exists { Ok(page) } else { Err(Error::no_such_chat()) }
    }

    /// Follows the chat from the event after the one numbered `after`: first what is stored, then
    /// live, with no gap and no repeat.
    pub async fn subscribe(&self, after: u64) -> Result<Subscription, Error> {
        Subscription::start(self.clone(), after).await
    }

    /// Its view, and a [subscription](Chat::subscribe) to all that follows it. For a loaded chat
    /// that is quiet, this reads nothing from the store.
    pub async fn view_and_subscribe(&self) -> Result<(ChatView, Subscription), Error> {
        Subscription::from_view(self).await
    }

    /// The content of one of its attachments or long outputs.
    pub async fn content(&self, digest: Digest) -> Result<Bytes, Error> {
        let store = self.runtime.store()?;
        store.authorized_tree(self.id, self.runtime.user()).await?;
        store.content(self.id, digest).await
    }

    /// Makes an idle copy of the chat as it was at the last point between steps that is not past
    /// `seq`. It keeps the mode settled there, and nothing that was answered `always`.
    pub async fn fork(&self, seq: Option<u64>) -> Result<Chat, Error> {
        Ok(self.runtime.chat(self.runtime.fork(self.id, seq).await?.id))
    }

    /// [Forks](Chat::fork) it and gives the copy's view. A repeat under an idempotency key gets the
    /// view that the first call got.
    #[doc(hidden)]
    pub async fn fork_and_view(&self, seq: Option<u64>) -> Result<ChatView, Error> {
        self.runtime.first_view(self.runtime.fork(self.id, seq).await?).await
    }

    /// Stops the chat and removes it, with its helpers and attachments.
    pub async fn delete(&self) -> Result<(), Error> {
        if self.id.is_helper() {
            self.runtime.store()?.authorized_tree(self.id, self.runtime.user()).await?;
            return Err(helper_alone());
        }
        // It is admitted while the store refuses writes, since it may be what ends that.
        let (services, delete) =
            (self.runtime.services(), OperationKind::Delete { idle_before_ms: None });
        let _permit = self.runtime.counted(services.admission.admit(0, services.limits()))?;
        self.runtime.counted(self.runtime.send(self.id, delete).await).map(drop)
    }
}

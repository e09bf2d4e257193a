//! What models and tools are told of the chat that they work for.

use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use oda_chat::{ChatId, Digest, Opening, Text};

/// The lasting facts of a chat. A helper inherits all but its id and agent.
///
/// To test a tool or a model alone, start from the default and set the fields that matter.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ChatInfo {
    /// The chat or helper. [`ChatId::root`] gives the chat that a person sees.
    pub id: ChatId,
    /// The agent that runs it.
    pub agent: Text,
    /// The user who opened the chat.
    pub owner: Text,
    /// What the host stored when it opened the chat; null if nothing.
    pub metadata: serde_json::Value,
    /// The folder that its workspace tools are confined to.
    pub workspace: Option<PathBuf>,
}

/// The facts of the chat `id`, which began with `opening`.
pub fn chat_info(id: ChatId, opening: &Opening) -> ChatInfo {
    ChatInfo {
        id,
        agent: opening.agent.clone(),
        owner: opening.owner.clone(),
        metadata: opening.metadata.clone(),
        workspace: opening.workspace.as_deref().map(Into::into),
    }
}

/// Reads the content that a chat keeps outside its log.
#[async_trait]
pub trait Blobs: Send + Sync {
    /// The content with this hash, if `chat` may read it.
    async fn read(&self, chat: ChatId, digest: Digest) -> std::io::Result<Bytes>;
}

/// No content at all.
#[async_trait]
impl Blobs for () {
    async fn read(&self, _: ChatId, _: Digest) -> std::io::Result<Bytes> {
        Err(std::io::ErrorKind::NotFound.into())
    }
}

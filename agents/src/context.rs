//! What models and tools are told of the chat that they work for.

use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use oda_chat::{ChatId, Digest, Text};

/// The lasting facts of a chat. A helper inherits all but its id and agent.
#[derive(Debug, Clone, Default)]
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

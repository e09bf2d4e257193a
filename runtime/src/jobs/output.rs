//! Reading what a chat keeps outside its log, and the tool that pages through long output.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use oda_agents::internal::Blobs;
use oda_agents::tool::{Tool, ToolContext, tool_with_context};
use oda_chat::{ChatId, Digest, READ_OUTPUT};
use oda_persistence::Backend;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::storage::encoding::tree_id;

pub(crate) struct StoredBlobs(pub(crate) Arc<dyn Backend>);

#[async_trait]
impl Blobs for StoredBlobs {
    async fn read(&self, chat: ChatId, digest: Digest) -> io::Result<Bytes> {
        let found = self.0.blob(tree_id(chat), digest.0).await.map_err(io::Error::other)?;
        found.ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    id: String,
    /// In bytes.
    offset: Option<usize>,
}

/// `read_output`, whose pages fit in a result of `limit_bytes`.
pub(crate) fn pager(blobs: Arc<dyn Blobs>, limit_bytes: usize) -> Arc<dyn Tool> {
    const NOTE_BYTES: usize = 100;
    let page_bytes = limit_bytes.saturating_sub(NOTE_BYTES).max(char::MAX.len_utf8());
    let read = move |Wanted { id, offset }, context: ToolContext| {
        let blobs = blobs.clone();
        async move {
            let unknown = "No stored output has that id; copy it from the result that was cut.";
            let bytes = blobs
                .read(context.chat.id, id.parse().map_err(|_| unknown)?)
                .await
                .map_err(|_| unknown)?;
            let whole = str::from_utf8(&bytes).map_err(|_| unknown)?;
            let start = whole.floor_char_boundary(offset.unwrap_or(0));
            let end = whole.floor_char_boundary(start + page_bytes);
            let next = if end < whole.len() {
                format!("read on at offset {end}")
            } else {
                "the end".into()
            };
            Ok::<_, &str>(format!("{}\n[{} bytes in all; {next}]", &whole[start..end], whole.len()))
        }
    };
    let description = "Read on in a result that was cut for its length.";
    Arc::new(tool_with_context(READ_OUTPUT, description, read).read_only().idempotent())
}

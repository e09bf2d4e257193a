//! Lists that come in pages.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct Paging {
    /// The `next` of the page before.
    cursor: Option<String>,
    /// The most items to give: 100 unless set, and never more than 1,000.
    limit: Option<usize>,
}

impl Paging {
    pub(super) fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref().filter(|cursor| !cursor.is_empty())
    }

    pub(super) fn limit(&self) -> usize {
        self.limit.unwrap_or(100)
    }
}

/// The ids of a page's damaged chats. Why they cannot be read is for the log.
pub(super) fn damaged(chats: Vec<(oda::ChatId, oda::Error)>) -> Vec<oda::ChatId> {
    let logged = |(chat, error)| {
        tracing::error!(%chat, %error, "a chat cannot be listed");
        chat
    };
    chats.into_iter().map(logged).collect()
}

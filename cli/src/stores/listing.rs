//! Going through the chats of one store, the damaged ones too.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use oda::{ChatId, ChatSummary, Error, Store};

const PAGE: usize = 200;

fn unreadable(chat: ChatId, error: &Error) -> anyhow::Error {
    anyhow!("Chat {chat}: {error}")
}

/// Visits the chats that are, or may be, of a workspace, newest first, until `visit` gives
/// something. Each comes with its summary, or the reason why it has none.
pub(super) async fn find_map<T>(
    store: &Store,
    workspace: Option<&str>,
    mut visit: impl AsyncFnMut(ChatId, Result<ChatSummary>) -> Option<T>,
) -> Result<Option<T>> {
    let wants = |chat: &ChatSummary| workspace.is_none() || chat.workspace.as_deref() == workspace;
    let mut cursor = None;
    loop {
        let page = store.chats(None, cursor.as_deref(), PAGE).await?;
        let mut chats = BTreeMap::from_iter(page.items.into_iter().map(|it| (it.id, Ok(it))));
        chats.extend(
            page.damaged.iter().map(|(chat, error)| (*chat, Err(unreadable(*chat, error)))),
        );
        for (chat, summary) in chats.into_iter().rev() {
            let is_wanted = match &summary {
                Ok(summary) => wants(summary),
                Err(_) => store.view(chat).await.map_or(true, |view| wants(&view)),
            };
            if is_wanted && let Some(found) = visit(chat, summary).await {
                return Ok(Some(found));
            }
        }
        let Some(next) = page.next else { return Ok(None) };
        cursor = Some(next);
    }
}

pub(super) async fn is_attended(store: &Store, chat: ChatId) -> Result<bool> {
    Ok(store.view(chat).await.map_err(|error| unreadable(chat, &error))?.attended)
}

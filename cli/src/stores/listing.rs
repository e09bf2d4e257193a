//! Going through the chats of one store, the damaged ones too.

use std::cmp::Reverse;
use std::collections::VecDeque;

use anyhow::{Result, anyhow};
use oda::{ChatId, ChatSummary, Error, Store};

const PAGE: usize = 200;

/// The chats that are, or may be, of a workspace, newest first.
pub(super) struct Listing<'a> {
    store: Store,
    workspace: Option<&'a str>,
    /// The rest of a page.
    chats: VecDeque<(ChatId, Result<ChatSummary, Error>)>,
    cursor: Option<String>,
    is_last_page: bool,
}

fn unreadable(chat: ChatId, error: &Error) -> anyhow::Error {
    anyhow!("Chat {chat}: {error}")
}

impl<'a> Listing<'a> {
    pub(super) fn new(store: Store, workspace: Option<&'a str>) -> Self {
        Self { store, workspace, chats: VecDeque::new(), cursor: None, is_last_page: false }
    }

    /// The next chat, with its summary or the reason why it has none.
    pub(super) async fn next(&mut self) -> Result<Option<(ChatId, Result<ChatSummary>)>> {
        loop {
            while let Some((chat, summary)) = self.chats.pop_front() {
                let is_wanted = match &summary {
                    Ok(summary) => self.wants(summary),
                    Err(_) => self.store.view(chat).await.map_or(true, |view| self.wants(&view)),
                };
                if is_wanted {
                    return Ok(Some((chat, summary.map_err(|error| unreadable(chat, &error)))));
                }
            }
            if self.is_last_page {
                return Ok(None);
            }
            let page = self.store.chats(None, self.cursor.as_deref(), PAGE).await?;
            self.chats.extend(page.items.into_iter().map(|summary| (summary.id, Ok(summary))));
            self.chats.extend(page.damaged.into_iter().map(|(chat, error)| (chat, Err(error))));
            self.chats.make_contiguous().sort_by_key(|(chat, _)| Reverse(*chat));
            (self.is_last_page, self.cursor) = (page.next.is_none(), page.next);
        }
    }

    fn wants(&self, summary: &ChatSummary) -> bool {
        self.workspace.is_none() || summary.workspace.as_deref() == self.workspace
    }

    pub(super) async fn is_attended(&self, chat: ChatId) -> Result<bool> {
        Ok(self.store.view(chat).await.map_err(|error| unreadable(chat, &error))?.attended)
    }
}

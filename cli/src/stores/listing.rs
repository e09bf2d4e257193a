//! Going through the chats of one store, the damaged ones too.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use oda::store::{Inventory, TreeId};
use oda::{Archive, ChatId, ChatSummary};

const PAGE: usize = 200;

/// The chats that are, or may be, of a workspace, newest first.
pub(super) struct Listing<'a> {
    store: Arc<dyn Inventory>,
    archive: Archive,
    workspace: Option<&'a str>,
    last: Option<TreeId>,
    /// The rest of a page, and the summaries that could be read of it.
    trees: VecDeque<TreeId>,
    summaries: Vec<ChatSummary>,
}

fn root(tree: TreeId) -> ChatId {
    ChatId::from_parts(tree.0, 0)
}

fn unreadable(chat: ChatId, error: impl Into<oda::Error>) -> anyhow::Error {
    anyhow!("Chat {chat}: {}", error.into())
}

impl<'a> Listing<'a> {
    pub(super) fn new(store: Arc<dyn Inventory>, workspace: Option<&'a str>) -> Self {
        let archive = Archive::new(store.clone());
        Self {
            store,
            archive,
            workspace,
            last: None,
            trees: VecDeque::new(),
            summaries: Vec::new(),
        }
    }

    /// The next chat, with its summary or the reason why it has none.
    pub(super) async fn next(&mut self) -> Result<Option<(ChatId, Result<ChatSummary>)>> {
        loop {
            if self.trees.is_empty() {
                let cursor = self.last.map(|last| root(last).to_string());
                self.trees = self.store.tree_ids(self.last, PAGE).await?.into();
                self.summaries = self.archive.chats(None, cursor.as_deref(), PAGE).await?.items;
            }
            let Some(tree) = self.trees.pop_front() else { return Ok(None) };
            self.last = Some(tree);
            if let Some(summary) = self.summary(tree).await.transpose() {
                return Ok(Some((root(tree), summary)));
            }
        }
    }

    /// None if the chat is gone, or of another workspace.
    async fn summary(&self, tree: TreeId) -> Result<Option<ChatSummary>> {
        let chat = root(tree);
        let is_wanted = |summary: &ChatSummary| {
            self.workspace.is_none() || summary.workspace.as_deref() == self.workspace
        };
        if let Some(summary) = self.summaries.iter().find(|summary| summary.id == chat) {
            return Ok(is_wanted(summary).then(|| summary.clone()));
        }
        match (self.store.tree(tree).await, self.archive.view(chat).await) {
            (Ok(None), _) => Ok(None),
            (_, Ok(view)) if !is_wanted(&view.summary) => Ok(None),
            (Err(error), _) => Err(unreadable(chat, error)),
            (_, Err(error)) => Err(unreadable(chat, error)),
            (_, Ok(view)) => Ok(Some(view.summary)),
        }
    }

    pub(super) async fn is_attended(&self, chat: ChatId) -> Result<bool> {
        Ok(self.archive.view(chat).await.map_err(|error| unreadable(chat, error))?.attended)
    }
}

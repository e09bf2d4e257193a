//! Reading stored chats without loading them.

use std::sync::Arc;

use bytes::Bytes;
use oda_chat::{ChatId, ChatSummary, ChatView, Digest, Record, Request};
use oda_persistence::{Store, StoredTree};

use crate::stored::{decode, log_id, request_key, root_id, summary, tree_id};
use crate::{Error, ErrorKind, recovery};

/// The most items that one page holds, whatever was asked for.
const LARGEST_PAGE: usize = 1_000;

/// Part of a list.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// Reads a store. It runs nothing and needs no team, so it suits a store that is open read-only.
#[derive(Clone)]
pub struct Archive {
    store: Arc<dyn Store>,
}

fn parse_cursor<T: std::str::FromStr>(cursor: Option<&str>) -> Result<Option<T>, Error> {
    let wrong = |_| ErrorKind::Invalid.because("The cursor is not one that a page gave.");
    cursor.map(|cursor| cursor.parse().map_err(wrong)).transpose()
}

impl Archive {
    /// Reads `store`.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store }
    }

    /// Chats, newest first: one owner's, or everyone's. One that cannot be read is left out.
    pub async fn chats(
        &self,
        owner: Option<&str>,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<ChatSummary>, Error> {
        let (before, limit) = (parse_cursor(cursor)?.map(tree_id), limit.clamp(1, LARGEST_PAGE));
        let mut trees = self.store.trees(owner, before, limit + 1).await?;
        let next = (trees.len() > limit).then(|| root_id(trees[limit - 1].id).to_string());
        trees.truncate(limit);
        let read = |tree| {
            summary(tree)
                .inspect_err(|error| tracing::error!(%error, "a chat cannot be listed"))
                .ok()
        };
        Ok(Page { items: trees.iter().filter_map(read).collect(), next })
    }

    /// Open requests, those of the oldest chat first: one decider's, or everyone's.
    pub async fn requests(
        &self,
        decider: Option<&str>,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<Request>, Error> {
        let (after, limit) = (parse_cursor(cursor)?.map(request_key), limit.clamp(1, LARGEST_PAGE));
        let stored = self.store.requests(decider, after, limit + 1).await?;
        let items = stored
            .iter()
            .take(limit)
            .map(|request| decode(root_id(request.key.log.tree), &request.body));
        let items: Vec<Request> = items.collect::<Result<_, _>>()?;
        let next = items.last().filter(|_| stored.len() > limit).map(|last| last.id.to_string());
        Ok(Page { items, next })
    }

    /// A chat or helper as its log leaves it. A pending switch is in no log, so none shows.
    pub async fn view(&self, chat: ChatId) -> Result<ChatView, Error> {
        Ok(recovery::fold(&*self.store, chat).await?.0.view())
    }

    /// Up to `limit` events after the one numbered `after`. It is empty only at the log's end.
    pub async fn events(
        &self,
        chat: ChatId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Record>, Error> {
        let records = self.store.read(log_id(chat), after, limit.clamp(1, LARGEST_PAGE)).await?;
        records.iter().map(|bytes| decode(chat, bytes)).collect()
    }

    /// The content of one of a chat's attachments or long outputs.
    pub async fn content(&self, chat: ChatId, digest: Digest) -> Result<Bytes, Error> {
        let found = self.store.blob(tree_id(chat), digest.0).await?;
        found.ok_or_else(|| ErrorKind::NotFound.because("The chat has no such content."))
    }

    /// The tree of `chat`, if that chat or helper exists and `user`, if given, owns it.
    pub(crate) async fn reach(
        &self,
        chat: ChatId,
        user: Option<&str>,
    ) -> Result<StoredTree, Error> {
        let tree = self.store.tree(tree_id(chat)).await?;
        let tree = tree
            .filter(|tree| user.is_none_or(|user| user == &*tree.owner))
            .ok_or_else(Error::no_such_chat)?;
        if chat.is_helper() && self.store.read(log_id(chat), 0, 1).await?.count() == 0 {
            return Err(Error::no_such_chat());
        }
        Ok(tree)
    }
}

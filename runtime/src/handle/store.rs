//! The handle on a store: opening it, and reading chats without loading them.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use oda_chat::{ChatId, ChatSummary, ChatView, Digest, Event, Record, Request, Right, authorize};
use oda_persistence::{Inventory, Listed, RedbStore, StoreError, StoredTree};

use crate::storage::encoding::{
    decode, decode_record, log_id, request_id, request_key, root_id, summary, tree_id,
};
use crate::storage::recovery;
use crate::{Error, ErrorKind};

/// The most items that one page holds, whatever was asked for.
const LARGEST_PAGE: usize = 1_000;

/// A page ends with the item that takes it past this size.
const PAGE_BYTES: usize = 4 << 20;
/// How many items are read at once, so that little is read beyond that size.
const ITEMS_AT_ONCE: usize = 64;

/// Part of a list.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
    /// The chats whose items belong in this page but cannot be read, each with the reason.
    pub damaged: Vec<(ChatId, Error)>,
}

/// Where chats are kept: a folder, or a PostgreSQL database.
///
/// It runs nothing and needs no team, so it suits reports, backups and migrations. Clones are cheap.
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<dyn Inventory>,
    /// The same with its path, if it is a folder.
    pub(crate) folder: Option<(Arc<RedbStore>, Arc<Path>)>,
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

#[cfg(feature = "testing")]
#[doc(hidden)]
impl<T: Inventory> From<Arc<T>> for Store {
    fn from(backend: Arc<T>) -> Self {
        Self { backend, folder: None }
    }
}

/// Reads up to `limit` stored items, and says whether more follow. `read` is given the key of the
/// last item so far, and how many to read.
async fn read_page<S, K, F>(
    limit: usize,
    mut cursor: Option<K>,
    read: impl Fn(Option<K>, usize) -> F,
    key_and_size: impl Fn(&S) -> (K, usize),
) -> Result<(Vec<S>, bool), Error>
where
    F: Future<Output = Result<Vec<S>, StoreError>>,
{
    let (limit, mut items, mut bytes) = (limit.clamp(1, LARGEST_PAGE), Vec::new(), 0);
    loop {
        let wanted = ITEMS_AT_ONCE.min(limit + 1 - items.len());
        let found = read(cursor.take(), wanted).await?;
        let is_last = found.len() < wanted;
        for item in found {
            if items.len() == limit || bytes >= PAGE_BYTES {
                return Ok((items, true));
            }
            let (key, size) = key_and_size(&item);
            (cursor, bytes) = (Some(key), bytes + size);
            items.push(item);
        }
        if is_last {
            return Ok((items, false));
        }
    }
}

impl<T> Page<T> {
    fn new(read: impl Iterator<Item = Result<T, (ChatId, Error)>>, next: Option<String>) -> Self {
        let mut page = Self { items: Vec::new(), next, damaged: Vec::new() };
        for item in read {
            match item {
                Ok(item) => page.items.push(item),
                Err(damaged) => page.damaged.push(damaged),
            }
        }
        page
    }
}

pub(super) fn helper_alone() -> Error {
    ErrorKind::Invalid.because("A helper is deleted only with its chat.")
}

fn id_of(listed: &Listed) -> ChatId {
    root_id(listed.as_ref().map_or_else(|(id, _)| *id, |tree| tree.id))
}

fn parse_cursor<T: std::str::FromStr>(cursor: Option<&str>) -> Result<Option<T>, Error> {
    let wrong = |_| ErrorKind::Invalid.because("The cursor is not one that a page gave.");
    cursor.map(|cursor| cursor.parse().map_err(wrong)).transpose()
}

impl Store {
    /// Opens the store in `folder`, which is created if need be. It blocks. One process at a time
    /// can open a folder in this way.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self::in_folder(RedbStore::open(&folder)?, folder.as_ref()))
    }

    /// Opens the store in `folder` as it is now, even while a runtime writes it. It blocks. The
    /// writer cannot reuse space until this handle is closed or dropped.
    pub fn open_read_only(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self::in_folder(RedbStore::open_read_only(&folder)?, folder.as_ref()))
    }

    /// Joins the database at `postgres://USER:PASSWORD@HOST:PORT/DATABASE` as one of its nodes.
    ///
    /// Needs the Cargo feature `postgres`.
    #[cfg(feature = "postgres")]
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let backend = Arc::new(oda_persistence::PostgresStore::connect(url).await?);
        Ok(Self { backend, folder: None })
    }

    /// Connects to the database for reading only. It is no node, and leaves the tables in the format
    /// that they have.
    ///
    /// Needs the Cargo feature `postgres`.
    #[cfg(feature = "postgres")]
    pub async fn connect_read_only(url: &str) -> Result<Self, Error> {
        let backend = Arc::new(oda_persistence::PostgresStore::connect_read_only(url).await?);
        oda_persistence::check_not_partial(&*backend).await?;
        Ok(Self { backend, folder: None })
    }

    fn in_folder(store: RedbStore, folder: &Path) -> Self {
        let store = Arc::new(store);
        Self { backend: store.clone(), folder: Some((store, folder.into())) }
    }

    /// Finishes its writes and lets go of its files or connections, for all its clones.
    pub async fn close(&self) {
        self.backend.close().await;
    }

    /// Chats, newest first: one owner's, or everyone's.
    pub async fn chats(
        &self,
        owner: Option<&str>,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<ChatSummary>, Error> {
        let size = |tree: &StoredTree| {
            tree.head.summary.len()
                + tree.requests.iter().map(|request| request.body.len()).sum::<usize>()
        };
        let (trees, has_more) = read_page(
            limit,
            parse_cursor(cursor)?.map(tree_id),
            |before, count| self.backend.trees(owner, before, count),
            |listed| (tree_id(id_of(listed)), listed.as_ref().map_or(0, size)),
        )
        .await?;
        let next = trees.last().filter(|_| has_more).map(|last| id_of(last).to_string());
        let read = trees.into_iter().map(|listed| {
            let chat = id_of(&listed);
            let tree = listed.map_err(|(_, error)| Error::from(error));
            tree.and_then(|tree| summary(&tree)).map_err(|error| (chat, error))
        });
        let mut page = Page::new(read, next);
        // The store names a damaged chat to everyone if it no longer knows whose it is.
        for (chat, error) in std::mem::take(&mut page.damaged) {
            let found = recovery::owner(&*self.backend, chat).await.ok().flatten();
            if owner.zip(found).is_none_or(|(owner, found)| owner == &*found) {
                page.damaged.push((chat, error));
            }
        }
        Ok(page)
    }

    /// Open requests, those of the oldest chat first: one decider's, or everyone's.
    pub async fn requests(
        &self,
        decider: Option<&str>,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<Request>, Error> {
        let (stored, has_more) = read_page(
            limit,
            parse_cursor(cursor)?.map(request_key),
            |after, count| self.backend.requests(decider, after, count),
            |request| (request.key, request.body.len()),
        )
        .await?;
        let next = stored.last().filter(|_| has_more).map(|last| request_id(last.key).to_string());
        let read = stored.iter().map(|request| {
            let chat = root_id(request.key.log.tree);
            decode(chat, &request.body).map_err(|error| (chat, error))
        });
        Ok(Page::new(read, next))
    }

    /// A chat or helper as its log leaves it. A pending switch is in no log, so none shows.
    pub async fn view(&self, chat: ChatId) -> Result<ChatView, Error> {
        Ok(recovery::fold(&*self.backend, chat).await?.0.view())
    }

    /// Up to `limit` events after the one numbered `after`. It is empty only at the log's end.
    pub async fn events(
        &self,
        chat: ChatId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Record>, Error> {
        self.events_within(chat, after, limit, PAGE_BYTES).await
    }

    /// [`Store::events`], which end with the one that takes them past `most_bytes`.
    pub(super) async fn events_within(
        &self,
        chat: ChatId,
        after: u64,
        limit: usize,
        most_bytes: usize,
    ) -> Result<Vec<Record>, Error> {
        let records = self.backend.read(log_id(chat), after, limit.clamp(1, LARGEST_PAGE)).await?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        for stored in records.iter() {
            let mut record = decode_record(chat, stored)?;
            if record.event.lacks_text()
                && let Event::MessageReturned { message, text, .. } = &mut record.event
            {
                *text = recovery::message_text(&*self.backend, chat, *message).await?;
                bytes += text.len();
            }
            page.push(record);
            bytes += stored.len();
            if bytes >= most_bytes {
                break;
            }
        }
        Ok(page)
    }

    /// The content of one of a chat's attachments or long outputs.
    pub async fn content(&self, chat: ChatId, digest: Digest) -> Result<Bytes, Error> {
        let found = self.backend.blob(tree_id(chat), digest.0).await?;
        found.ok_or_else(|| ErrorKind::NotFound.because("The chat has no such content."))
    }

    /// The tree of `chat`, if that chat or helper exists and `user`, if given, owns it.
    pub(crate) async fn authorized_tree(
        &self,
        chat: ChatId,
        user: Option<&str>,
    ) -> Result<StoredTree, Error> {
        let tree = self.backend.tree(tree_id(chat)).await?;
        let tree = tree.ok_or_else(Error::no_such_chat)?;
        authorize(user, &tree.owner, Right::Use)?;
        if chat.is_helper() && self.backend.read(log_id(chat), 0, 1).await?.count() == 0 {
            return Err(Error::no_such_chat());
        }
        Ok(tree)
    }
}

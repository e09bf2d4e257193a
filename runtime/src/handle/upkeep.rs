//! Looking after a store: checking, copying and compacting it, and deleting from it.

use std::path::Path;

use oda_chat::{ChatId, Digest};
use oda_persistence::{
    CopyError, LogId, RedbStore, StoreError, TreeId, check_not_partial, copy_store, sentence,
};

use super::store::helper_alone;
use crate::storage::encoding::root_id;
use crate::storage::recovery;
use crate::{Error, ErrorKind, Store};

/// What [`Store::verify`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// How many chats were read.
    pub chats: u64,
    /// How many events were read, helpers' included.
    pub events: u64,
    /// The chats that cannot be read whole, each with the reason.
    pub damaged: Vec<(ChatId, Error)>,
    /// Damage that was not traced to one chat.
    pub problems: Vec<String>,
}

impl Verification {
    /// Whether nothing is wrong.
    pub fn is_sound(&self) -> bool {
        self.damaged.is_empty() && self.problems.is_empty()
    }
}

fn damage(tree: TreeId, why: &str) -> (ChatId, Error) {
    let chat = root_id(tree);
    (chat, ErrorKind::Damaged.because(sentence(format!("Chat {chat} is damaged: {why}"))))
}

/// What [`Store::copy_to`] copied and compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// Chats.
    pub chats: u64,
    /// Events, helpers' included.
    pub events: u64,
    /// Open requests.
    pub requests: u64,
}

impl Store {
    /// Removes a chat without loading it, so that none of its unfinished work runs. It fails as
    /// [`ErrorKind::Locked`] if another node holds the chat, and does nothing if there is none.
    pub async fn delete(&self, chat: ChatId) -> Result<(), Error> {
        if chat.is_helper() {
            return Err(helper_alone());
        }
        recovery::delete(&*self.backend, chat).await
    }

    /// Reads everything, and checks it against its checksums and indexes. Writes can go on.
    pub async fn verify(&self) -> Result<Verification, Error> {
        check_not_partial(&*self.backend).await?;
        let Some((folder, _)) = &self.folder else { return self.read_everything().await };
        let found = folder.verify().await?;
        Ok(Verification {
            chats: found.trees,
            events: found.records,
            damaged: found.damaged.into_iter().map(|(tree, why)| damage(tree, &why)).collect(),
            problems: found.problems,
        })
    }

    /// Writes the store as it is at one moment into `folder`, which must be new or empty, and then
    /// opens as a store. Writes to a folder can go on; a database must have no other node.
    /// A chat that is damaged reads as damaged in the copy too.
    pub async fn backup(&self, folder: impl AsRef<Path>) -> Result<(), Error> {
        let folder = folder.as_ref();
        check_not_partial(&*self.backend).await?;
        if let Some((own, _)) = &self.folder {
            return Ok(own.backup(folder).await?);
        }
        self.check_alone("Back it up with pg_dump, or stop them first.").await?;
        let copy = Self::open(folder)?;
        let copied = self.copy_to(&copy).await;
        copy.close().await;
        copied.map(drop)
    }

    /// Backs up the store in `folder` into `copy` when it is too damaged to open. It blocks. If the
    /// journal, with the last moments' writes, had to be left out, it gives the reason.
    pub fn salvage(
        folder: impl AsRef<Path>,
        copy: impl AsRef<Path>,
    ) -> Result<Option<Error>, Error> {
        Ok(RedbStore::salvage(folder, copy)?.map(Error::from))
    }

    /// Copies everything into `target`, and then compares the two byte for byte. No runtime may use
    /// either. The target must be empty, or hold an earlier try at this copy, which is then finished.
    pub async fn copy_to(&self, target: &Self) -> Result<Copied, Error> {
        for store in [self, target] {
            store
                .check_alone("Stop them first. One that was killed counts for 8 seconds more.")
                .await?;
        }
        match copy_store(&*self.backend, &*target.backend).await {
            Ok(all) => Ok(Copied { chats: all.trees, events: all.records, requests: all.requests }),
            Err(CopyError::Backend(error @ StoreError::PartialCopy)) => Err(error.into()),
            Err(error @ CopyError::Differs(_)) => Err(ErrorKind::Conflict.because(sentence(error))),
            Err(error) => Err(ErrorKind::Unavailable.because(sentence(format!(
                "The copy is incomplete, and no runtime starts on it. Copying again resumes it. It \
                 stopped because {error}"
            )))),
        }
    }

    /// Rewrites the store in `folder`, which nothing may be writing, without its free space or any
    /// trace of deleted chats. It blocks, and needs room for the new copy.
    pub fn compact(folder: impl AsRef<Path>) -> Result<(), Error> {
        Ok(RedbStore::compact(folder)?)
    }

    async fn check_alone(&self, advice: &str) -> Result<(), Error> {
        match self.backend.peers() {
            Some(peers) if !peers.others().await?.is_empty() => {
                Err(ErrorKind::Locked
                    .because(format!("Other nodes are using this database. {advice}")))
            }
            _ => Ok(()),
        }
    }

    async fn read_everything(&self) -> Result<Verification, Error> {
        const PAGE: usize = 1_000;
        let (mut found, mut before) = (Verification::default(), None);
        loop {
            let page = self.backend.tree_ids(before, PAGE).await?;
            let Some(&last) = page.last() else { return Ok(found) };
            before = Some(last);
            for tree in page {
                found.chats += 1;
                match self.read_tree(tree).await {
                    Ok(events) => found.events += events,
                    Err(StoreError::Damaged(why)) => found.damaged.push(damage(tree, &why)),
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }

    /// Gives how many records the tree has.
    async fn read_tree(&self, tree: TreeId) -> Result<u64, StoreError> {
        let store = &self.backend;
        let (contents, mut records) = (store.contents(tree).await?, 0);
        for number in contents.numbers {
            let (log, mut read) = (LogId { tree, number }, 0);
            store.snapshot(log).await?;
            while let more @ 1.. = store.read(log, read, usize::MAX).await?.count() {
                read += more;
            }
            records += read;
        }
        for digest in contents.blobs {
            let content = store.blob(tree, digest).await?;
            let is_whole = content.is_some_and(|content| Digest::of(&content).0 == digest);
            // A chat may be deleted while it is read.
            if !is_whole && store.tree(tree).await?.is_some() {
                let why = "an attachment or output is missing or altered";
                return Err(StoreError::Damaged(why.into()));
            }
        }
        Ok(records)
    }
}

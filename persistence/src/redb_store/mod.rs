//! The embedded store. `docs/storage.md` describes its files and invariants.

mod blobs;
mod claims;
mod codec;
mod disk;
mod entry;
mod fault;
mod folder;
mod journal;
mod overlay;
mod readers;
mod search;
mod segments;
mod settle;
mod shared;
#[cfg(feature = "testing")]
pub(crate) mod simulated;
mod tables;
mod threads;
mod upkeep;
mod view;
mod writer;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::entry::INLINE_BLOB_BYTES;
use self::fault::contain;
use self::folder::Folder;
use self::readers::Readers;
use self::shared::Shared;
use self::threads::Threads;
pub use self::upkeep::Verification;
use self::view::View;
use self::writer::{Change, Command, GenerationSize, Reply, Write, Writer};
use crate::{
    Append, Backend, Claim, Contents, Digest, Epoch, Inventory, Listed, LogId, Records, RequestKey,
    Snapshot, StoreError, StoredRequest, StoredTree, TreeId, Usage,
};

/// A [`Backend`] in a folder on this machine, written by one process at a time.
///
/// Dropping it closes it, and blocks until that is done.
pub struct RedbStore {
    shared: Arc<Shared>,
    engine: Engine,
    readers: Readers,
}

enum Engine {
    Threads(Arc<Threads>),
    /// Everything happens in the call that asks for it. `None` once closed.
    #[cfg(feature = "testing")]
    Inline(Mutex<Option<Box<Writer>>>),
    ReadOnly(Mutex<Option<redb::ReadOnlyDatabase>>),
}

impl RedbStore {
    /// Opens the store in `dir`, making the folder and an empty store if there are none. It blocks.
    ///
    /// A store that is locked, of a newer format or too damaged to open is left untouched.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        let folder = Box::new(Folder::open(dir.as_ref())?);
        Self::with_threads(Writer::open(folder, GenerationSize::default())?)
    }

    /// Opens the store in `dir` for reading, even while another process writes it. It blocks.
    ///
    /// The handle shows the store as it was at this call, and the writer cannot reuse that space
    /// until the handle is closed. A store whose writer crashed is recovered first.
    pub fn open_read_only(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        let (database, view) = upkeep::observe(dir.as_ref())?;
        Ok(Self::new(Arc::new(Shared::new(view)), Engine::ReadOnly(Mutex::new(Some(database)))))
    }

    /// Rewrites the store in `dir`, which nothing may be writing, without its free space or any
    /// trace of deleted trees. It blocks, and needs room for the new copy.
    pub fn compact(dir: impl AsRef<Path>) -> Result<(), StoreError> {
        upkeep::compact(dir.as_ref())
    }

    /// Writes the store as it is at one moment into `dir`, a new or empty folder. Writes go on.
    pub async fn backup(&self, dir: impl AsRef<Path>) -> Result<(), StoreError> {
        let dir = dir.as_ref().to_owned();
        self.offload(move |shared| upkeep::backup(&shared.view, &dir)).await
    }

    /// Reads everything, checking each row's checksum, each log for gaps, and the indexes.
    pub async fn verify(&self) -> Result<Verification, StoreError> {
        self.look(upkeep::verify).await
    }

    fn with_threads(writer: Writer) -> Result<Self, StoreError> {
        let shared = writer.shared.clone();
        Ok(Self::new(shared, Engine::Threads(Arc::new(Threads::start(writer)?))))
    }

    fn new(shared: Arc<Shared>, engine: Engine) -> Self {
        Self { shared, engine, readers: Readers::new() }
    }

    /// Runs work that may wait for the disk.
    async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        #[cfg(feature = "testing")]
        if let Engine::Inline(_) = self.engine {
            return contain(|| work(&self.shared));
        }
        let shared = self.shared.clone();
        let task = self.readers.run(move || contain(|| work(&shared)));
        task.await.map_err(|_| StoreError::closed())?.inspect_err(|_| {
            let _ = self.send(Command::Wake);
        })
    }

    async fn look<T: Send + 'static>(
        &self,
        read: impl FnOnce(&View) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.offload(|shared| shared.noting(read(&shared.view))).await
    }

    fn send(&self, command: Command) -> Result<(), StoreError> {
        match &self.engine {
            Engine::Threads(threads) => threads.send(command),
            #[cfg(feature = "testing")]
            Engine::Inline(writer) => {
                simulated::run(writer.lock().as_mut().ok_or_else(StoreError::closed)?, command);
            }
            Engine::ReadOnly(_) => return Err(read_only()),
        }
        Ok(())
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply))?;
        answer.await.map_err(|_| StoreError::closed())?
    }

    async fn write(&self, change: Change) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        let large = change.contents().filter(|(_, bytes)| bytes.len() > INLINE_BLOB_BYTES);
        let large: Vec<_> = large.map(|(digest, bytes)| (digest, bytes.clone())).collect();
        let mut pins = Vec::new();
        if !large.is_empty() {
            if let Engine::ReadOnly(_) = self.engine {
                return Err(read_only());
            }
            pins = self.offload(move |shared| shared.stage(&large)).await?;
        }
        self.ask(|reply| Command::Write(Write { change, pins, reply })).await
    }

    async fn write_one(&self, change: Change) -> Result<(), StoreError> {
        self.write(change).await?.into_iter().collect()
    }
}

fn read_only() -> StoreError {
    StoreError::Unavailable("it was opened for reading only".into())
}

impl fmt::Debug for RedbStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RedbStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl Backend for RedbStore {
    async fn append(&self, batch: Vec<Append>) -> Vec<Result<(), StoreError>> {
        let count = batch.len();
        self.write(Change::Append(batch)).await.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn claim(&self, tree: TreeId) -> Result<Claim, StoreError> {
        self.ask(|reply| Command::Claim(tree, reply)).await
    }

    fn release(&self, tree: TreeId, epoch: Epoch) {
        // A store that takes no commands has no claims.
        let _ = self.send(Command::Release(tree, epoch));
    }

    async fn due(&self, now_ms: u64, limit: usize) -> Result<Vec<TreeId>, StoreError> {
        self.ask(|reply| Command::Due { now_ms, limit, reply }).await
    }

    async fn delete(&self, tree: TreeId, epoch: Epoch) -> Result<(), StoreError> {
        self.write_one(Change::Delete(tree, epoch)).await
    }

    async fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError> {
        self.look(move |view| view.read(log, after, limit)).await
    }

    async fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        self.look(move |view| view.snapshot(log)).await
    }

    async fn blob(&self, tree: TreeId, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.look(move |view| view.blob(tree, &digest)).await
    }

    async fn share_blob(&self, digest: Digest, bytes: Bytes) -> Result<(), StoreError> {
        self.write_one(Change::Share(digest, bytes)).await
    }

    async fn tree(&self, tree: TreeId) -> Result<Option<StoredTree>, StoreError> {
        self.look(move |view| view.tree(tree)).await
    }

    async fn find(&self, owner: &str, key: &str) -> Result<Option<TreeId>, StoreError> {
        let (owner, key) = (owner.to_owned(), key.to_owned());
        self.look(move |view| view.find(&owner, &key)).await
    }

    async fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let owner = owner.map(str::to_owned);
        self.look(move |view| view.trees(owner.as_deref(), before, limit)).await
    }

    async fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError> {
        let decider = decider.map(str::to_owned);
        self.look(move |view| view.requests(decider.as_deref(), after, limit)).await
    }

    async fn waiting(&self) -> Result<u64, StoreError> {
        Ok(self.shared.view.0.read().active.progress.waiting)
    }

    async fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        let owner = owner.to_owned();
        self.look(move |view| view.totals(&owner)).await
    }

    fn health(&self) -> Result<(), StoreError> {
        #[cfg(feature = "testing")]
        if let Engine::Inline(_) = self.engine {
            self.send(Command::Wake)?;
        }
        self.shared.health()
    }

    async fn close(&self) {
        match &self.engine {
            Engine::Threads(threads) => {
                let threads = threads.clone();
                let _ = tokio::task::spawn_blocking(move || threads.stop()).await;
            }
            #[cfg(feature = "testing")]
            Engine::Inline(writer) => writer.lock().take().into_iter().for_each(|it| it.close()),
            Engine::ReadOnly(database) => {
                self.shared.close();
                database.lock().take();
            }
        }
    }
}

#[async_trait]
impl Inventory for RedbStore {
    async fn tree_ids(
        &self,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError> {
        self.look(move |view| view.tree_ids(before, limit)).await
    }

    async fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        self.look(move |view| view.contents(tree)).await
    }

    async fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        self.look(View::shared_blobs).await
    }

    async fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError> {
        self.look(View::spenders).await
    }
}

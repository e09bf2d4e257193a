//! The store's handle, which sends writes to the writer and reads to the read pool.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinError;

use super::fault::bug;

use super::read::pool::{Pace, ReadPool};
use super::read::view::View;
use super::upkeep::verify::{Verification, verify};
use super::upkeep::{copy, read_only};
use super::write::engine::Engine;
use super::write::threads::Threads;
use super::write::writer::{Change, Command, Outcomes, Reply, Write, Writer};
use crate::{
    Append, Backend, Claim, Contents, Digest, Epoch, Inventory, Listed, LogId, Records, RequestKey,
    Snapshot, StoreError, StoredRequest, StoredTree, TreeId, Usage,
};

/// Content travels in the journal, and so costs no sync of its own, until a write has brought this
/// much. More would take as much memory again, and would be written twice.
const INLINE_BYTES: usize = 4 << 20;
/// Content up to this size always does.
const SMALL_BYTES: usize = 16 << 10;

/// A [`Backend`] in a folder on this machine, written by one process at a time.
///
/// Dropping it closes it, and blocks until that is done.
pub struct RedbStore {
    engine: Arc<Engine>,
    driver: Driver,
    pool: ReadPool,
    pace: Arc<Pace>,
}

/// What runs the writer.
enum Driver {
    Threads(Arc<Threads>),
    /// Everything happens in the call that asks for it. `None` once closed.
    #[cfg(feature = "testing")]
    Inline(Mutex<Option<Box<Writer>>>),
    ReadOnly(Mutex<Option<redb::ReadOnlyDatabase>>),
}

impl RedbStore {
    /// Opens the store in `dir`, making the folder and an empty store if there are none. It blocks.
    ///
    /// A store that is locked, of a newer format or too damaged to open is left untouched. One of
    /// an older format keeps that format until the first write.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::with_threads(Writer::in_folder(dir.as_ref())?)
    }

    /// Opens the store in `dir` for reading, even while another process writes it. It blocks.
    ///
    /// The handle shows the store as it was at this call, and the writer cannot reuse that space
    /// until the handle is closed. A store whose writer crashed is recovered first.
    pub fn open_read_only(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        let (database, engine) = read_only::open(dir.as_ref())?;
        Ok(Self::new(Arc::new(engine), Driver::ReadOnly(Mutex::new(Some(database)))))
    }

    /// Rewrites the store in `dir`, which nothing may be writing, without its free space or any
    /// trace of deleted trees. It blocks, and needs room for the new copy.
    pub fn compact(dir: impl AsRef<Path>) -> Result<(), StoreError> {
        copy::compact(dir.as_ref())
    }

    /// Writes the store as it is at one moment into `dir`, a new or empty folder. Writes go on.
    /// A tree that is damaged reads as damaged in the copy too.
    pub async fn backup(&self, dir: impl AsRef<Path>) -> Result<(), StoreError> {
        let dir = dir.as_ref().to_owned();
        self.offload(move |engine| copy::backup(&engine.view, &dir)).await
    }

    /// Backs up the store in `from`, which is too damaged to open, and which nothing may be writing.
    /// It blocks. If the journal, with the last moments' writes, was left out, it gives the reason.
    pub fn salvage(
        from: impl AsRef<Path>,
        dir: impl AsRef<Path>,
    ) -> Result<Option<StoreError>, StoreError> {
        copy::salvage(from.as_ref(), dir.as_ref())
    }

    /// Reads everything, checking each row's checksum, each log for gaps, and the indexes.
    pub async fn verify(&self) -> Result<Verification, StoreError> {
        self.offload(verify).await
    }

    /// A store with no threads, for the simulated disk.
    #[cfg(feature = "testing")]
    pub(crate) fn inline(writer: Writer) -> Self {
        Self::new(writer.engine.clone(), Driver::Inline(Mutex::new(Some(Box::new(writer)))))
    }

    pub(crate) fn with_threads(writer: Writer) -> Result<Self, StoreError> {
        let engine = writer.engine.clone();
        Ok(Self::new(engine, Driver::Threads(Arc::new(Threads::start(writer)?))))
    }

    fn new(engine: Arc<Engine>, driver: Driver) -> Self {
        Self { engine, driver, pool: ReadPool::new(), pace: Arc::default() }
    }

    /// Runs work that may wait for the disk.
    async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        #[cfg(feature = "testing")]
        if let Driver::Inline(_) = self.driver {
            return work(&self.engine);
        }
        let engine = self.engine.clone();
        let task = self.pool.run(move || work(&engine));
        let lost = |error: JoinError| if error.is_panic() { bug() } else { StoreError::closed() };
        task.await.map_err(lost)?.inspect_err(|_| {
            let _ = self.send(Command::Wake);
        })
    }

    async fn query<T: Send + 'static>(
        &self,
        read: impl Fn(&View) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.offload(|engine| engine.check_read(engine.read(read))).await
    }

    /// A query about one tree or owner, which is tried on the caller's thread while those are quick.
    async fn look_up<T: Send + 'static>(
        &self,
        read: impl Fn(&View) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        if matches!(self.driver, Driver::Threads(_)) && self.pace.is_quick() {
            tokio::task::coop::consume_budget().await;
            let read = AssertUnwindSafe(|| self.pace.time(|| read(&self.engine.view)));
            if let Ok(Ok(found)) = catch_unwind(read) {
                return Ok(found);
            }
        }
        let pace = self.pace.clone();
        self.query(move |view| pace.time(|| read(view))).await
    }

    fn send(&self, command: Command) -> Result<(), StoreError> {
        match &self.driver {
            Driver::Threads(threads) => threads.send(command),
            #[cfg(feature = "testing")]
            Driver::Inline(writer) => {
                // What the threads do around a command. But a frozen memtable stays until the next
                // one is full, so that reads meet all three layers, and only some deletions are erased at once.
                let mut writer = writer.lock();
                let writer = writer.as_mut().ok_or_else(StoreError::closed)?;
                writer.recover();
                let erases = matches!(
                    command,
                    Command::Write(Write { change: Change::Delete(TreeId(0..4), _), .. })
                );
                writer.run([command]);
                if erases && writer.start_erasure() {
                    writer.engine.erase();
                }
                writer.rotate(false);
            }
            Driver::ReadOnly(_) => return Err(StoreError::read_only()),
        }
        Ok(())
    }

    async fn command<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply))?;
        answer.await.map_err(|_| self.engine.health().err().unwrap_or_else(StoreError::closed))?
    }

    /// Commits `change`, after storing those of its `contents` that do not fit in the journal.
    async fn write(
        &self,
        change: Change,
        mut contents: Vec<(Digest, Bytes)>,
    ) -> Result<Outcomes, StoreError> {
        let mut room = INLINE_BYTES;
        contents.retain(|(_, bytes)| {
            let left = room.checked_sub(bytes.len());
            room = left.unwrap_or(room);
            left.is_none() && bytes.len() > SMALL_BYTES
        });
        let mut staged = Vec::new();
        if !contents.is_empty() && !matches!(self.driver, Driver::ReadOnly(_)) {
            staged = self.offload(move |engine| engine.stage(&contents)).await?;
        }
        self.command(|reply| Command::Write(Write { change, staged, reply })).await
    }
}

impl fmt::Debug for RedbStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RedbStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl Backend for RedbStore {
    async fn append(&self, batch: Vec<Append>) -> Vec<Result<(), StoreError>> {
        let (count, blobs) = (batch.len(), batch.iter().flat_map(|append| &append.blobs));
        let contents = blobs.filter_map(|blob| Some((blob.digest, blob.bytes.clone()?))).collect();
        self.write(Change::Append(batch), contents)
            .await
            .unwrap_or_else(|why| vec![Err(why); count])
    }

    async fn claim(&self, tree: TreeId) -> Result<Claim, StoreError> {
        self.command(|reply| Command::Claim(tree, reply)).await
    }

    fn release(&self, tree: TreeId, epoch: Epoch) {
        // A store that takes no commands has no claims.
        let _ = self.send(Command::Release(tree, epoch));
    }

    async fn due(&self, now_ms: u64, limit: usize) -> Result<Vec<TreeId>, StoreError> {
        self.command(|reply| Command::Due { now_ms, limit, reply }).await
    }

    async fn delete(&self, tree: TreeId, epoch: Epoch) -> Result<(), StoreError> {
        self.write(Change::Delete(tree, epoch), Vec::new()).await?.into_iter().collect()
    }

    async fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError> {
        self.look_up(move |view| view.read(log, after, limit)).await
    }

    async fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        self.look_up(move |view| view.snapshot(log)).await
    }

    async fn blob(&self, tree: TreeId, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.query(move |view| view.blob(tree, &digest)).await
    }

    async fn share_blob(&self, digest: Digest, bytes: Bytes) -> Result<(), StoreError> {
        // A runtime shares its blobs as it starts, and must start on a full disk for chats to be deleted.
        let is_stored = move |view: &View| {
            Ok(view.is_shared(&digest)? && view.blob(TreeId::default(), &digest)?.is_some())
        };
        if self.query(is_stored).await == Ok(true) {
            return Ok(());
        }
        let change = Change::Share(digest, bytes.clone());
        self.write(change, vec![(digest, bytes)]).await?.into_iter().collect()
    }

    async fn tree(&self, tree: TreeId) -> Result<Option<StoredTree>, StoreError> {
        self.look_up(move |view| view.tree(tree)).await
    }

    async fn indexed_owner(&self, tree: TreeId) -> Result<Option<Arc<str>>, StoreError> {
        self.query(move |view| view.indexed_owner(tree)).await
    }

    async fn find(&self, owner: &str, key: &str) -> Result<Option<TreeId>, StoreError> {
        let (owner, key) = (owner.to_owned(), key.to_owned());
        self.look_up(move |view| view.find(&owner, &key)).await
    }

    async fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let owner = owner.map(str::to_owned);
        self.query(move |view| view.trees(owner.as_deref(), before, limit)).await
    }

    async fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError> {
        let decider = decider.map(str::to_owned);
        self.query(move |view| view.requests(decider.as_deref(), after, limit)).await
    }

    async fn waiting(&self) -> Result<u64, StoreError> {
        Ok(self.engine.view.0.read().active.watermark.waiting)
    }

    async fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        let owner = owner.to_owned();
        self.look_up(move |view| view.totals(&owner)).await
    }

    async fn stored_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        let owner = owner.to_owned();
        self.look_up(move |view| view.stored_bytes(&owner)).await
    }

    fn health(&self) -> Result<(), StoreError> {
        #[cfg(feature = "testing")]
        if let Driver::Inline(_) = self.driver {
            self.send(Command::Wake)?;
        }
        self.engine.health()
    }

    async fn close(&self) {
        match &self.driver {
            Driver::Threads(threads) => {
                let threads = threads.clone();
                let _ = tokio::task::spawn_blocking(move || threads.stop()).await;
            }
            #[cfg(feature = "testing")]
            Driver::Inline(writer) => {
                if let Some(writer) = writer.lock().take() {
                    writer.close();
                }
            }
            Driver::ReadOnly(database) => {
                self.engine.close();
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
        self.query(move |view| view.tree_ids(before, limit)).await
    }

    async fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        self.query(move |view| view.contents(tree)).await
    }

    async fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        self.query(View::shared_blobs).await
    }

    async fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError> {
        self.query(View::spenders).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_of_our_own_in_a_read_is_reported_as_a_bug_and_not_as_damage() {
        let dir = tempfile::tempdir().unwrap();
        let store = RedbStore::open(&dir).unwrap();
        assert_eq!(store.query::<()>(|_| panic!("a bug of ours")).await, Err(bug()));
        assert!(store.verify().await.unwrap().is_sound());
    }
}

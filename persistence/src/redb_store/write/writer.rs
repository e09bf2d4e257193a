//! The one writer: it gathers commands into a commit, bounds the memtable, and recovers.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::claims::{Claims, GroupCommit};
use super::engine::Engine;
use super::erasure::Schedule;
use crate::redb_store::files::disk::{DatabaseFile, Disk, FORMAT};
use crate::redb_store::files::folder::Folder;
use crate::redb_store::files::reserve::Reserve;
use crate::redb_store::journal::Journal;
use crate::redb_store::journal::entry;
use crate::redb_store::tables::blobs::Pin;
use crate::{Append, Claim, Digest, Epoch, StoreError, TreeId};

pub(crate) type Reply<T> = oneshot::Sender<Result<T, StoreError>>;
pub(crate) type Outcomes = Vec<Result<(), StoreError>>;

pub(crate) enum Command {
    Write(Write),
    Claim(TreeId, Reply<Claim>),
    Release(TreeId, Epoch),
    Due {
        now_ms: u64,
        limit: usize,
        reply: Reply<Vec<TreeId>>,
    },
    /// Wakes the writer, so that it notices a failure and starts to recover.
    Wake,
}

/// Changes that are answered together, each with its own outcome.
pub(crate) struct Write {
    pub(crate) change: Change,
    /// The content that was stored ahead of it.
    pub(crate) staged: Vec<(Digest, Arc<Pin>)>,
    pub(crate) reply: Reply<Outcomes>,
}

pub(crate) enum Change {
    Append(Vec<Append>),
    Delete(TreeId, Epoch),
    Share(Digest, Bytes),
}

/// How much a memtable may hold before it is moved to the tables. The more trees one commit
/// writes, the longer each takes to finish, and a finished tree is the cheapest to move. A fixed
/// 4 MiB measured 40% more CPU for 1,000 busy chats, and a fixed 32 MiB 28% more memory for parking.
#[derive(Clone, Copy)]
pub(crate) struct MemtableSize {
    pub(crate) least_bytes: usize,
    pub(crate) bytes_per_append: usize,
    pub(crate) most_bytes: usize,
}

impl Default for MemtableSize {
    fn default() -> Self {
        Self { least_bytes: 2 << 20, bytes_per_append: 32 << 10, most_bytes: 32 << 20 }
    }
}

pub(crate) struct Writer {
    pub(crate) engine: Arc<Engine>,
    disk: Arc<dyn Disk>,
    /// `None` after it has failed.
    journal: Option<Journal>,
    /// Whether the journal has had a deletion, and so may hold what was deleted.
    has_deleted: bool,
    erasure: Schedule,
    claims: Claims,
    size: MemtableSize,
    groups: u64,
    /// The most changes that one commit has had lately. It halves with each memtable.
    widest_group: usize,
}

impl Writer {
    /// Opens the store in `dir`, making an empty one if there is none.
    pub(crate) fn in_folder(dir: &Path) -> Result<Self, StoreError> {
        let folder = Folder::open(dir)?;
        let format = folder.format;
        Self::open(Arc::new(folder), format, MemtableSize::default())
    }

    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        format: u32,
        size: MemtableSize,
    ) -> Result<Self, StoreError> {
        let engine = Arc::new(Engine::load(&disk, format)?);
        let (journal, has_deleted, erasure, claims, groups, widest_group) = Default::default();
        let mut writer = Self {
            engine,
            disk,
            journal,
            has_deleted,
            erasure,
            claims,
            size,
            groups,
            widest_group,
        };
        // On a full disk the store still opens, for reading and deleting.
        if let Err(error) = writer.restart() {
            let retried = if writer.lend_reserve() { writer.restart() } else { Err(error) };
            match (retried, writer.take_reserve_back()) {
                (Err(error), _) => return Err(error),
                (Ok(()), Err(error)) => writer.engine.fail(&error),
                (Ok(()), Ok(())) => writer.engine.resume(),
            }
        }
        writer.engine.grow_reserve();
        Ok(writer)
    }

    fn lend_reserve(&self) -> bool {
        self.disk.reserve().is_some_and(Reserve::lend)
    }

    fn take_reserve_back(&self) -> Result<(), StoreError> {
        self.disk.reserve().map_or(Ok(()), Reserve::take_back)
    }

    /// Moves everything acknowledged to the tables and starts a new journal, so that nothing
    /// depends on what a failed write or sync left in the old one.
    fn restart(&mut self) -> Result<(), StoreError> {
        self.journal = None;
        self.engine.reopen()?;
        let watermark = self.engine.seal()?;
        let journal = Journal::create(&*self.disk, watermark.entry)?;
        self.engine.unseal(watermark)?;
        (self.journal, self.has_deleted) = (Some(journal), false);
        tracing::debug!(after = watermark.entry, "started a new journal");
        Ok(())
    }

    /// Tries to end a failure, if there is one.
    pub(crate) fn recover(&mut self) {
        if self.engine.health().is_err() {
            tracing::debug!("trying to recover from a failure");
            match self.take_reserve_back().and_then(|()| self.restart()) {
                Ok(()) => self.engine.resume(),
                Err(error) => self.engine.fail(&error),
            }
            self.engine.grow_reserve();
            // Reads go on while writes cannot. If this fails, they report it.
            let _ = self.engine.reopen();
        }
    }

    pub(crate) fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        let view = &self.engine.view;
        let mut writes = Vec::new();
        for command in commands {
            match command {
                Command::Write(write) => writes.push(write),
                Command::Claim(tree, reply) => {
                    let claim = self.engine.read(|view| self.claims.claim(view, tree));
                    let claim = self.engine.check_read(claim);
                    if let Err(Ok(Claim::Held(epoch))) = reply.send(claim) {
                        self.claims.release(view, tree, epoch);
                    }
                }
                Command::Wake => {}
                Command::Release(tree, epoch) => self.claims.release(view, tree, epoch),
                Command::Due { now_ms, limit, reply } => {
                    let due = self.engine.read(|view| self.claims.due(view, now_ms, limit));
                    let _ = reply.send(self.engine.check_read(due));
                }
            }
        }
        if !writes.is_empty() {
            self.write(writes);
        }
    }

    fn write(&mut self, writes: Vec<Write>) {
        let (mut replies, mut changes, mut staged) = (Vec::new(), Vec::new(), Vec::new());
        for write in writes {
            let deletion = if let Change::Delete(tree, epoch) = write.change {
                Some((tree, epoch))
            } else {
                None
            };
            replies.push((write.reply, deletion));
            changes.push(write.change);
            staged.extend(write.staged);
        }
        match self.engine.health().and_then(|()| self.write_group(changes, staged)) {
            Ok(answers) => {
                replies
                    .into_iter()
                    .zip(answers)
                    .for_each(|((reply, _), it)| drop(reply.send(Ok(it))));
            }
            Err(error) => {
                let mut deletions = Vec::new();
                for (reply, deletion) in replies {
                    match deletion.filter(|_| self.disk.reserve().is_some()) {
                        Some((tree, epoch)) => deletions.push((reply, Change::Delete(tree, epoch))),
                        None => drop(reply.send(Err(error.clone()))),
                    }
                }
                if !deletions.is_empty() {
                    self.delete_with_reserve(deletions);
                }
            }
        }
    }

    /// Deletes while other writes are refused. The space is freed at once, and if that makes up for
    /// what was borrowed, the store takes writes again.
    fn delete_with_reserve(&mut self, deletions: Vec<(Reply<Outcomes>, Change)>) {
        let (replies, changes): (Vec<_>, Vec<_>) = deletions.into_iter().unzip();
        self.lend_reserve();
        let answers = self.restart().and_then(|()| self.write_group(changes, Vec::new()));
        if answers.is_ok() && self.restart().is_ok() {
            self.engine.erase();
        }
        self.recover();
        for (index, reply) in replies.into_iter().enumerate() {
            let _ = reply.send(answers.as_ref().map(|it| it[index].clone()).map_err(Clone::clone));
        }
    }

    fn write_group(
        &mut self,
        changes: Vec<Change>,
        staged: Vec<(Digest, Arc<Pin>)>,
    ) -> Result<Vec<Outcomes>, StoreError> {
        let watermark = self.engine.view.0.read().active.watermark;
        self.groups += 1;
        let mut group = GroupCommit::new(self.groups, watermark.waiting);
        (group.entry.staged, group.pins) = staged.into_iter().unzip();
        let answers =
            Vec::from_iter(changes.into_iter().map(|change| self.add(&mut group, change)));
        self.widest_group = self.widest_group.max(answers.iter().map(Vec::len).sum());
        self.has_deleted |= !group.deleted.is_empty();
        let committed = self.commit(&mut group, watermark.entry + 1);
        match &committed {
            Ok(()) => self.claims.committed(&group),
            Err(_) => self.claims.abandoned(&self.engine.view, &group),
        }
        let check = |outcomes: Outcomes| {
            outcomes.into_iter().map(|it| self.engine.check_read(it)).collect()
        };
        let answers = answers.into_iter().map(check).collect();
        committed.map(|()| answers)
    }

    fn add(&mut self, group: &mut GroupCommit, change: Change) -> Outcomes {
        let (engine, claims) = (&self.engine, &mut self.claims);
        match change {
            Change::Append(batch) => {
                group.entry.reserve(&batch);
                batch
                    .into_iter()
                    .map(|it| engine.read(|view| claims.append(view, group, &it)))
                    .collect()
            }
            Change::Delete(tree, epoch) => {
                vec![engine.read(|view| claims.delete(view, group, tree, epoch))]
            }
            Change::Share(digest, bytes) => {
                group.entry.share(digest, &bytes);
                vec![Ok(())]
            }
        }
    }

    /// Makes the group durable, and only then shows it to readers.
    fn commit(&mut self, group: &mut GroupCommit, number: u64) -> Result<(), StoreError> {
        if group.entry.is_empty() {
            return Ok(());
        }
        // Only a commit raises the format: earlier versions can read whatever else is done.
        if self.engine.view.0.read().format < FORMAT {
            self.engine.count_stored()?;
            self.disk.raise_format().inspect_err(|error| self.engine.fail(error))?;
            self.engine.view.0.write().format = FORMAT;
        }
        let bytes = std::mem::take(&mut group.entry).finish(group.waiting);
        self.commit_journal(Some((number, &bytes)))?;
        let active = &mut self.engine.view.0.write().active;
        active.pins.append(&mut group.pins);
        entry::apply(active, number, &bytes).expect("an entry reads as it was written");
        Ok(())
    }

    fn commit_journal(&mut self, entry: Option<(u64, &[u8])>) -> Result<(), StoreError> {
        let checkpointed = self.checkpointed();
        let journal = self.journal.as_mut().ok_or_else(StoreError::closed)?;
        self.disk.yield_to_readers();
        journal.commit(entry, checkpointed).inspect_err(|error| self.engine.fail(error))
    }

    /// The last entry that the tables are known to hold.
    fn checkpointed(&self) -> u64 {
        self.engine.view.0.read().stored.as_ref().map_or(0, |stored| stored.watermark.entry)
    }

    /// Freezes the active memtable if it is full or `aged`, and says whether it did.
    pub(crate) fn rotate(&mut self, aged: bool) -> bool {
        let MemtableSize { least_bytes, bytes_per_append, most_bytes } = self.size;
        let limit = (self.widest_group * bytes_per_append).clamp(least_bytes, most_bytes);
        let (bytes, limit, busy) = {
            let layers = self.engine.view.0.read();
            // Where trees are short-lived, waiting longer leaves a smaller share of them unfinished.
            // It measured 6% less disk for parked chats.
            let limit = if layers.active.is_mostly_new() { 2 * limit } else { limit };
            (layers.active.weight(), limit, layers.frozen.is_some())
        };
        if bytes == 0 || (bytes < limit && !aged) || self.engine.health().is_err() {
            return false;
        }
        if busy && (bytes < limit || self.engine.await_checkpoint().is_err()) {
            return false;
        }
        self.engine.freeze();
        self.widest_group /= 2;
        true
    }

    /// Whether the tables hold everything and the journal nothing.
    fn is_quiet(&self) -> bool {
        let newest = self.engine.view.0.read().active.watermark.entry;
        self.journal.as_ref().is_some_and(|it| it.is_trimmed(newest))
    }

    fn needs_erasure(&self) -> bool {
        self.has_deleted || self.engine.is_unerased()
    }

    /// Whether it has nothing to do until a command comes.
    pub(crate) fn is_idle(&self) -> bool {
        self.engine.health().is_ok() && self.is_quiet() && !self.needs_erasure()
    }

    pub(crate) fn start_erasure_if_due(&mut self) -> bool {
        self.erasure.is_due(self.needs_erasure(), self.is_quiet()) && self.start_erasure()
    }

    /// Rids the journal of what was deleted, and says whether [`Engine::erase`] should follow.
    pub(crate) fn start_erasure(&mut self) -> bool {
        if self.has_deleted
            && self.engine.health().is_ok()
            && let Err(error) = self.restart()
        {
            self.engine.fail(&error);
        }
        self.engine.health().is_ok()
    }

    /// Removes checkpointed entries when no commit has come to do it.
    pub(crate) fn trim(&mut self) {
        let checkpointed = self.checkpointed();
        if self.engine.health().is_ok()
            && self.journal.as_ref().is_some_and(|journal| !journal.is_trimmed(checkpointed))
        {
            // A failure shows in the store's health.
            let _ = self.commit_journal(None);
        }
    }

    /// Leaves everything in the tables, and nothing that was deleted. If that fails, the next
    /// opening does it.
    pub(crate) fn close(mut self) {
        self.journal = None;
        let sealed = self.engine.reopen().and_then(|()| self.engine.seal());
        if let Err(error) = sealed.and_then(|_| self.disk.empty_journal()) {
            tracing::warn!(%error, "the store closed with its journal still in use");
        } else if let Some(reserve) = self.disk.reserve().filter(|_| self.engine.health().is_ok())
            && let Ok(Ok(tables)) = self.disk.file(DatabaseFile::Trees).map(|file| file.len())
        {
            // Each terminal chat has a small store of its own.
            reserve.remove_if_larger(tables);
        }
        self.engine.erase();
        self.engine.close();
    }
}

//! The one writer: it gathers commands into a commit, bounds the memtable, and recovers.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::claims::{Claims, GroupCommit};
use super::engine::Engine;
use crate::redb_store::files::disk::{Disk, FORMAT};
use crate::redb_store::files::folder::Folder;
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
    pub(crate) pins: Vec<Arc<Pin>>,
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
    disk: Box<dyn Disk>,
    /// `None` after it has failed.
    journal: Option<Journal>,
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
        Self::open(Box::new(folder), format, MemtableSize::default())
    }

    pub(crate) fn open(
        disk: Box<dyn Disk>,
        format: u32,
        size: MemtableSize,
    ) -> Result<Self, StoreError> {
        let engine = Arc::new(Engine::load(&*disk, format)?);
        let claims = Claims::default();
        let mut writer =
            Self { engine, disk, journal: None, claims, size, groups: 0, widest_group: 0 };
        writer.restart()?;
        Ok(writer)
    }

    /// Moves everything acknowledged to the tables and starts a new journal, so that nothing
    /// depends on what a failed write or sync left in the old one.
    fn restart(&mut self) -> Result<(), StoreError> {
        self.journal = None;
        self.engine.reopen(&*self.disk)?;
        let watermark = self.engine.seal()?;
        let journal = Journal::create(&*self.disk, watermark.entry)?;
        self.engine.unseal(watermark)?;
        self.journal = Some(journal);
        tracing::debug!(after = watermark.entry, "started a new journal");
        Ok(())
    }

    /// Tries to end a failure, if there is one.
    pub(crate) fn recover(&mut self) {
        if self.engine.health().is_err() {
            tracing::debug!("trying to recover from a failure");
            match self.restart() {
                Ok(()) => self.engine.resume(),
                Err(error) => self.engine.fail(&error),
            }
            // Reads go on while writes cannot. If this fails, they report it.
            let _ = self.engine.reopen(&*self.disk);
        }
    }

    pub(crate) fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        let view = &self.engine.view;
        let mut writes = Vec::new();
        for command in commands {
            match command {
                Command::Write(write) => writes.push(write),
                Command::Claim(tree, reply) => {
                    let claim = self.engine.check_read(self.claims.claim(view, tree));
                    if let Err(Ok(Claim::Held(epoch))) = reply.send(claim) {
                        self.claims.release(view, tree, epoch);
                    }
                }
                Command::Wake => {}
                Command::Release(tree, epoch) => self.claims.release(view, tree, epoch),
                Command::Due { now_ms, limit, reply } => {
                    let _ =
                        reply.send(self.engine.check_read(self.claims.due(view, now_ms, limit)));
                }
            }
        }
        if !writes.is_empty() {
            self.write(writes);
        }
    }

    fn write(&mut self, writes: Vec<Write>) {
        if let Err(error) = self.engine.health() {
            for write in writes {
                let _ = write.reply.send(Err(error.clone()));
            }
            return;
        }
        let watermark = self.engine.view.0.read().active.watermark;
        self.groups += 1;
        let mut group = GroupCommit::new(self.groups, watermark.waiting);
        let mut answers = Vec::with_capacity(writes.len());
        for write in writes {
            answers.push((write.reply, self.add(&mut group, write.change)));
            group.pins.extend(write.pins);
        }
        let width = answers.iter().map(|(_, outcomes)| outcomes.len()).sum();
        self.widest_group = self.widest_group.max(width);
        let committed = self.commit(&mut group, watermark.entry + 1);
        match &committed {
            Ok(()) => self.claims.committed(&group),
            Err(_) => self.claims.abandoned(&self.engine.view, &group),
        }
        for (reply, outcomes) in answers {
            let outcomes = outcomes.into_iter().map(|it| self.engine.check_read(it)).collect();
            let _ = reply.send(committed.clone().map(|()| outcomes));
        }
    }

    fn add(&mut self, group: &mut GroupCommit, change: Change) -> Outcomes {
        let view = &self.engine.view;
        match change {
            Change::Append(batch) => {
                batch.into_iter().map(|append| self.claims.append(view, group, &append)).collect()
            }
            Change::Delete(tree, epoch) => vec![self.claims.delete(view, group, tree, epoch)],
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
        // Writes wait for the tables only once they are well ahead of them.
        if busy && (bytes < limit + limit / 2 || self.engine.await_checkpoint().is_err()) {
            return false;
        }
        self.engine.freeze();
        self.widest_group /= 2;
        true
    }

    /// Whether the tables hold everything and the journal nothing.
    pub(crate) fn is_idle(&self) -> bool {
        let newest = self.engine.view.0.read().active.watermark.entry;
        self.engine.health().is_ok()
            && self.journal.as_ref().is_some_and(|it| it.is_trimmed(newest))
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

    /// Leaves everything in the tables. If that fails, the journal still has it.
    pub(crate) fn close(mut self) {
        self.journal = None;
        let sealed = self.engine.reopen(&*self.disk).and_then(|()| self.engine.seal());
        if let Err(error) = sealed.and_then(|_| self.disk.empty_journal()) {
            tracing::warn!(%error, "the store closed with its journal still in use");
        }
        self.engine.close();
    }
}

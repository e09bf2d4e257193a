//! The one writer: it gathers commands into a commit, bounds the overlay, and recovers.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::blobs::Pin;
use super::claims::{Claims, Round};
use super::disk::Disk;
use super::entry::{self, Entry};
use super::fault::contain;
use super::journal::Journal;
use super::shared::Shared;
use crate::{Append, Claim, Digest, Epoch, StoreError, TreeId};

pub(super) type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Command {
    Write(Write),
    Claim(TreeId, Reply<Claim>),
    Release(TreeId, Epoch),
    Due {
        now_ms: u64,
        limit: usize,
        reply: Reply<Vec<TreeId>>,
    },
    /// Has the writer look at the store's health.
    Wake,
}

/// Changes that are answered together, each with its own outcome.
pub(super) struct Write {
    pub(super) change: Change,
    pub(super) pins: Vec<Arc<Pin>>,
    pub(super) reply: Reply<Vec<Result<(), StoreError>>>,
}

pub(super) enum Change {
    Append(Vec<Append>),
    Delete(TreeId, Epoch),
    Share(Digest, Bytes),
}

impl Change {
    /// The content of the blobs that it brings.
    pub(super) fn contents(&self) -> impl Iterator<Item = (Digest, &Bytes)> {
        let (batch, shared) = match self {
            Self::Append(batch) => (&batch[..], None),
            Self::Delete(..) => (&[][..], None),
            Self::Share(digest, bytes) => (&[][..], Some((*digest, bytes))),
        };
        let blobs = batch.iter().flat_map(|append| &append.blobs);
        blobs.filter_map(|blob| Some((blob.digest, blob.bytes.as_ref()?))).chain(shared)
    }
}

/// How much a generation may hold before it is moved to the tables. The more trees one commit
/// writes, the longer each takes to finish, and a finished tree is the cheapest to move.
#[derive(Clone, Copy)]
pub(crate) struct GenerationSize {
    pub(crate) least_bytes: usize,
    pub(crate) bytes_per_append: usize,
    pub(crate) most_bytes: usize,
}

impl Default for GenerationSize {
    fn default() -> Self {
        Self { least_bytes: 2 << 20, bytes_per_append: 32 << 10, most_bytes: 32 << 20 }
    }
}

pub(super) struct Writer {
    pub(super) shared: Arc<Shared>,
    disk: Box<dyn Disk>,
    /// `None` after it has failed.
    journal: Option<Journal>,
    claims: Claims,
    size: GenerationSize,
    rounds: u64,
    /// The most changes that one commit has had lately. It halves with each generation.
    widest_round: usize,
}

impl Writer {
    pub(super) fn open(disk: Box<dyn Disk>, size: GenerationSize) -> Result<Self, StoreError> {
        let shared = Arc::new(Shared::load(&*disk)?);
        let claims = Claims::default();
        let mut writer =
            Self { shared, disk, journal: None, claims, size, rounds: 0, widest_round: 0 };
        writer.restart()?;
        Ok(writer)
    }

    /// Moves everything acknowledged to the tables and starts a new journal, so that nothing
    /// depends on what a failed write or sync left in the old one.
    fn restart(&mut self) -> Result<(), StoreError> {
        self.journal = None;
        self.shared.reopen(&*self.disk)?;
        let progress = self.shared.seal()?;
        let journal = contain(|| Journal::create(&*self.disk, progress.entry))?;
        self.shared.unseal(progress)?;
        self.journal = Some(journal);
        Ok(())
    }

    /// Tries to end a failure, if there is one.
    pub(super) fn recover(&mut self) {
        if self.shared.health().is_err() {
            match self.restart() {
                Ok(()) => self.shared.resume(),
                Err(error) => self.shared.fail(&error),
            }
            // Reads go on while writes cannot. If this fails, they report it.
            let _ = self.shared.reopen(&*self.disk);
        }
    }

    pub(super) fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        let view = &self.shared.view;
        let mut writes = Vec::new();
        for command in commands {
            match command {
                Command::Write(write) => writes.push(write),
                Command::Claim(tree, reply) => {
                    let claim = self.shared.noting(self.claims.claim(view, tree));
                    if let Err(Ok(Claim::Held(epoch))) = reply.send(claim) {
                        self.claims.release(view, tree, epoch);
                    }
                }
                Command::Wake => {}
                Command::Release(tree, epoch) => self.claims.release(view, tree, epoch),
                Command::Due { now_ms, limit, reply } => {
                    let _ = reply.send(self.shared.noting(self.claims.due(view, now_ms, limit)));
                }
            }
        }
        if !writes.is_empty() {
            self.write(writes);
        }
    }

    fn write(&mut self, writes: Vec<Write>) {
        if let Err(error) = self.shared.health() {
            for write in writes {
                let _ = write.reply.send(Err(error.clone()));
            }
            return;
        }
        let room = writes.iter().map(|write| match &write.change {
            Change::Append(batch) => batch.iter().map(Append::weight).sum(),
            Change::Delete(..) | Change::Share(..) => 64,
        });
        let progress = self.shared.view.0.read().active.progress;
        self.rounds += 1;
        let mut round = Round::new(self.rounds, Entry::with_capacity(room.sum()), progress.waiting);
        let (mut answers, mut pins) = (Vec::with_capacity(writes.len()), Vec::new());
        for write in writes {
            answers.push((write.reply, self.admit(&mut round, write.change)));
            pins.extend(write.pins);
        }
        let width = answers.iter().map(|(_, outcomes)| outcomes.len()).sum();
        self.widest_round = self.widest_round.max(width);
        let committed = self.commit(&mut round, progress.entry + 1, pins);
        match &committed {
            Ok(()) => self.claims.committed(&round),
            Err(_) => self.claims.abandoned(&self.shared.view, &round),
        }
        for (reply, outcomes) in answers {
            let outcomes = outcomes.into_iter().map(|it| self.shared.noting(it)).collect();
            let _ = reply.send(committed.clone().map(|()| outcomes));
        }
    }

    fn admit(&mut self, round: &mut Round, change: Change) -> Vec<Result<(), StoreError>> {
        let view = &self.shared.view;
        match change {
            Change::Append(batch) => {
                batch.into_iter().map(|append| self.claims.append(view, round, &append)).collect()
            }
            Change::Delete(tree, epoch) => vec![self.claims.delete(view, round, tree, epoch)],
            Change::Share(digest, bytes) => {
                round.entry.share(&digest, &bytes);
                vec![Ok(())]
            }
        }
    }

    /// Makes the round durable, and only then shows it to readers.
    fn commit(
        &mut self,
        round: &mut Round,
        number: u64,
        pins: Vec<Arc<Pin>>,
    ) -> Result<(), StoreError> {
        if round.entry.is_empty() {
            return Ok(());
        }
        let bytes = std::mem::replace(&mut round.entry, Entry::with_capacity(0));
        let bytes = bytes.finish(round.waiting);
        self.commit_journal(Some((number, &bytes)))?;
        let active = &mut self.shared.view.0.write().active;
        active.pins.extend(pins);
        entry::apply(active, number, &bytes).expect("an entry reads as it was written");
        Ok(())
    }

    fn commit_journal(&mut self, entry: Option<(u64, &[u8])>) -> Result<(), StoreError> {
        let settled = self.settled();
        let journal = self.journal.as_mut().ok_or_else(StoreError::closed)?;
        self.disk.yield_to_readers();
        contain(|| journal.commit(entry, settled)).inspect_err(|error| self.shared.fail(error))
    }

    /// The last entry that the tables are known to hold.
    fn settled(&self) -> u64 {
        self.shared.view.0.read().stored.as_ref().map_or(0, |stored| stored.progress.entry)
    }

    /// Freezes the active generation if it is full or `aged`, and says whether it did.
    pub(super) fn rotate(&mut self, aged: bool) -> bool {
        let GenerationSize { least_bytes, bytes_per_append, most_bytes } = self.size;
        let limit = (self.widest_round * bytes_per_append).clamp(least_bytes, most_bytes);
        let (bytes, limit, busy) = {
            let layers = self.shared.view.0.read();
            // Where trees are short-lived, waiting longer leaves a smaller share of them unfinished.
            let limit = if layers.active.is_mostly_new() { 2 * limit } else { limit };
            (layers.active.weight(), limit, layers.frozen.is_some())
        };
        if bytes == 0 || (bytes < limit && !aged) || self.shared.health().is_err() {
            return false;
        }
        // Writes wait for the tables only once they are well ahead of them.
        if busy && (bytes < limit + limit / 2 || self.shared.await_tables().is_err()) {
            return false;
        }
        self.shared.freeze();
        self.widest_round /= 2;
        true
    }

    /// Whether the tables hold everything and the journal nothing.
    pub(super) fn is_at_rest(&self) -> bool {
        let newest = self.shared.view.0.read().active.progress.entry;
        self.shared.health().is_ok()
            && self.journal.as_ref().is_some_and(|it| it.is_trimmed(newest))
    }

    /// Removes settled entries when no commit has come to do it.
    pub(super) fn trim(&mut self) {
        let settled = self.settled();
        if self.shared.health().is_ok()
            && self.journal.as_ref().is_some_and(|journal| !journal.is_trimmed(settled))
        {
            // A failure shows in the store's health.
            let _ = self.commit_journal(None);
        }
    }

    /// Leaves everything in the tables. If that fails, the journal still has it.
    pub(super) fn close(mut self) {
        self.journal = None;
        let sealed = self.shared.reopen(&*self.disk).and_then(|()| self.shared.seal());
        if let Err(error) = sealed.and_then(|_| self.disk.empty_journal()) {
            tracing::warn!(%error, "the store closed with its journal still in use");
        }
        self.shared.close();
    }
}

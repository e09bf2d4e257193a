//! Commit, then act: the one place that keeps this order.

use std::sync::Arc;

use oda_chat::{ChatId, Effect, Event, Job, Output, Record, Standing, Text, Tree};
use oda_persistence::{Append, Blob, Epoch, Head, NewTree, Records};

use crate::staged::Staged;
use crate::stored::{encode, tree_id};

/// A log is snapshotted at most once in this many events, and after each compaction.
const SNAPSHOT_EVERY: u64 = 1_024;

/// Something that the outside world may notice.
#[derive(Debug)]
pub enum Release<A> {
    /// An event for subscribers.
    Record(ChatId, Arc<Record>),
    /// The log has reached this `seq`, for subscribers who came after its events were staged.
    Tip(ChatId, u64),
    /// The chat's status and modes as of this `seq`, for subscribers.
    Standing(u64, Standing),
    /// Work for an actor.
    Effect(ChatId, Effect),
    /// An answer to a caller.
    Answer(A),
}

/// What of a tree its stored head shows. The head is written only when this changes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Face {
    pub(crate) standing: Standing,
    pub(crate) titled: bool,
    pub(crate) resume_at_ms: Option<u64>,
}

impl Face {
    fn of(tree: &Tree) -> Self {
        let root = tree.root();
        let titled = !root.title().is_empty();
        Self { standing: root.standing(), titled, resume_at_ms: tree.resume_at_ms() }
    }
}

/// A loaded tree with what it has yet to commit, and all that must wait for that.
///
/// It does no I/O. Its driver sends [`Ledger::take_append`] to the store, one at a time, and calls
/// [`Ledger::committed`] on success. After a failure the ledger is void and the tree is reloaded.
#[derive(Debug)]
pub struct Ledger<A> {
    /// Ahead of the store by whatever is staged or in flight.
    pub tree: Tree,
    epoch: Epoch,
    face: Option<Face>,
    face_changed: bool,
    trusted: bool,
    staged: Option<Staged>,
    /// Whether anything but a model request depends on what is staged.
    pressing: bool,
    behind_staged: Vec<Release<A>>,
    /// What waits for the append in flight, if there is one.
    behind_flight: Option<Vec<Release<A>>>,
    blobs_in_flight: bool,
    /// For each log that has had one in memory, the `seq` of its last snapshot.
    snapshots: Vec<(ChatId, u64)>,
}

impl<A> Ledger<A> {
    pub(crate) fn new(
        tree: Tree,
        epoch: Epoch,
        face: Option<Face>,
        snapshots: Vec<(ChatId, u64)>,
    ) -> Self {
        Self {
            tree,
            epoch,
            face,
            face_changed: false,
            trusted: true,
            staged: None,
            pressing: false,
            behind_staged: Vec::new(),
            behind_flight: None,
            blobs_in_flight: false,
            snapshots,
        }
    }

    /// The ledger of a tree that is not stored yet. `copied` is what a fork starts with.
    pub fn create(tree: Tree, key: Option<Text>, copied: Option<(Records, Vec<Blob>)>) -> Self {
        let new = NewTree { owner: tree.root().opening().owner.clone(), key };
        let staged = Some(Staged::creating(new, copied));
        Self { staged, ..Self::new(tree, Epoch::FIRST, None, Vec::new()) }
    }

    /// The claim under which it writes.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether there is an append to take now.
    pub fn wants_commit(&self) -> bool {
        self.staged.is_some() && self.behind_flight.is_none()
    }

    /// Whether that append may wait a moment for the reply of the model that is being asked, since
    /// nothing else waits for it. A quick model then costs one commit a step and not two.
    pub fn may_linger(&self) -> bool {
        !self.pressing
    }

    /// Whether the store has all of it.
    pub fn is_clean(&self) -> bool {
        self.staged.is_none() && self.behind_flight.is_none()
    }

    /// Takes in what the rules gave. What need not wait goes into `ready`. Events are kept for
    /// publishing only if the tree is `watched`.
    pub fn stage(&mut self, out: &mut Output, watched: bool, ready: &mut Vec<Release<A>>) {
        for (digest, bytes) in out.blobs.drain(..) {
            let blob = Blob { digest: digest.0, bytes: Some(bytes) };
            self.staged.get_or_insert_default().blobs.push(blob);
        }
        let asks =
            out.effects.iter().any(|(_, effect)| matches!(effect, Effect::Start(Job::Model(_))));
        self.pressing |= !asks && !out.records.is_empty();
        if !out.records.is_empty() {
            self.staged.get_or_insert_default();
        }
        let mut records = out.records.iter().peekable();
        while let Some((chat, record)) = records.next() {
            if matches!(record.event, Event::Compacted { .. }) {
                self.snapshotted(*chat, u64::MAX);
            }
            if watched {
                self.hold(Release::Record(*chat, Arc::new(record.clone())), ready);
            } else if records.peek().is_none_or(|(next, _)| next != chat) {
                self.hold(Release::Tip(*chat, record.seq), ready);
            }
        }
        if let Some(staged) = &mut self.staged {
            staged.records.append(&mut out.records);
        }
        let face = Face::of(&self.tree);
        let before = self.face.replace(face);
        if before != Some(face) {
            self.face_changed = true;
            self.staged.get_or_insert_default();
        }
        if before.is_some_and(|before| before.standing != face.standing) {
            self.hold(Release::Standing(self.tree.root().seq(), face.standing), ready);
        }
        // A model request reads its attachments from the store, so it waits for them.
        let blobs_pending =
            self.blobs_in_flight || self.staged.as_ref().is_some_and(|a| !a.blobs.is_empty());
        for (chat, effect) in out.effects.drain(..) {
            if effect.needs_commit() || (blobs_pending && matches!(effect, Effect::Start(_))) {
                self.hold(Release::Effect(chat, effect), ready);
            } else {
                ready.push(Release::Effect(chat, effect));
            }
        }
    }

    /// Keeps `release` back until everything staged before it is durable.
    pub fn hold(&mut self, release: Release<A>, ready: &mut Vec<Release<A>>) {
        match (&self.staged, &mut self.behind_flight) {
            (Some(_), _) => {
                self.pressing |= matches!(release, Release::Effect(..) | Release::Answer(_));
                self.behind_staged.push(release);
            }
            (None, Some(behind_flight)) => behind_flight.push(release),
            (None, None) => ready.push(release),
        }
    }

    /// Puts all that is staged in flight, as one append, unless another is in flight.
    pub fn take_append(&mut self) -> Option<Append> {
        let staged = self.staged.take_if(|_| self.behind_flight.is_none())?;
        let mut append = staged.into_append(tree_id(self.tree.root().id()), self.epoch);
        if std::mem::take(&mut self.face_changed) {
            let summary = encode(&self.tree.root().summary());
            let resume_at_ms = if self.trusted { self.tree.resume_at_ms() } else { Some(0) };
            append.head = Some(Head { resume_at_ms, summary });
        }
        for log in &mut append.logs {
            log.snapshot = self.snapshot_if_due(ChatId::from_parts(append.tree.0, log.number));
        }
        (self.blobs_in_flight, self.pressing) = (!append.blobs.is_empty(), false);
        self.behind_flight = Some(std::mem::take(&mut self.behind_staged));
        Some(append)
    }

    /// The append in flight is durable. Gives what waited for it, in order.
    pub fn committed(&mut self) -> Vec<Release<A>> {
        self.blobs_in_flight = false;
        self.behind_flight.take().unwrap_or_default()
    }

    /// The append in flight failed. Drops what is staged, and gives every answer that waited.
    pub fn failed(&mut self) -> impl Iterator<Item = A> + use<A> {
        self.staged = None;
        let waited = self.committed().into_iter().chain(std::mem::take(&mut self.behind_staged));
        waited.filter_map(|release| match release {
            Release::Answer(answer) => Some(answer),
            _ => None,
        })
    }

    /// The rules panicked and may have left the tree half changed. What they staged before still
    /// holds, but the tree is not snapshotted, and its head asks for it to be loaded afresh.
    pub fn distrust_tree(&mut self) {
        self.trusted = false;
    }

    /// Notes a log's last snapshot. A `seq` past its end makes the next one due at once.
    fn snapshotted(&mut self, chat: ChatId, seq: u64) {
        self.snapshots.retain(|(log, _)| *log != chat && self.tree.state(*log).is_some());
        self.snapshots.push((chat, seq));
    }

    /// A snapshot costs as much as its history, so at least as many events come between two.
    fn snapshot_if_due(&mut self, chat: ChatId) -> Option<Vec<u8>> {
        let state = self.tree.state(chat).filter(|_| self.trusted)?;
        let last = self.snapshots.iter().find(|(log, _)| *log == chat).map_or(0, |(_, seq)| *seq);
        let gap = SNAPSHOT_EVERY.max(state.history().len() as u64);
        if state.seq().checked_sub(last).is_some_and(|since| since < gap) {
            return None;
        }
        let (seq, snapshot) = (state.seq(), encode(state));
        self.snapshotted(chat, seq);
        Some(snapshot)
    }
}

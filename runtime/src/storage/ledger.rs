//! Commit, then act: the one place that keeps this order.

use std::sync::Arc;

use oda_chat::{ChatId, Effect, Error, Event, Job, Output, Record, Standing, Text, Tree};
use oda_persistence::{Append, Blob, Epoch, Head, LogWrite, NewTree, Records};

use super::encoding::{encode, tree_id, write_record};
use crate::protocol::{Responder, Response};

/// A log is snapshotted at most once in this many events, and after each compaction.
const SNAPSHOT_EVERY: u64 = 1_024;

/// How many things usually wait for one commit.
const USUAL_RELEASES: usize = 8;

/// Something that the outside world may notice.
#[derive(Debug)]
pub(crate) enum Release {
    /// An event for subscribers, and its stored size.
    Record(ChatId, Arc<Record>, usize),
    /// The log has reached this `seq`, for subscribers who came after its events were staged.
    Tip(ChatId, u64),
    /// The chat's status and modes as of this `seq`, for subscribers.
    Standing(u64, Standing),
    /// Work for an actor.
    Effect(ChatId, Effect),
    /// The response to an operation.
    Response(Responder, Result<Response, Error>),
}

/// The fields of a tree that listings read without loading it. Its head is written only when they change.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct HeadFields {
    pub(crate) standing: Standing,
    pub(crate) titled: bool,
    pub(crate) resume_at_ms: Option<u64>,
}

impl HeadFields {
    fn of(tree: &Tree) -> Self {
        let root = tree.root();
        let titled = !root.title().is_empty();
        Self { standing: tree.standing(), titled, resume_at_ms: tree.resume_at_ms() }
    }
}

/// A loaded tree with what it has yet to commit, and all that must wait for that.
///
/// It does no I/O. The chat's actor sends [`Ledger::take_append`] to the store, one at a time, and calls
/// [`Ledger::committed`] on success. After a failure the ledger is void and the tree is reloaded.
#[derive(Debug)]
pub(crate) struct Ledger {
    /// Ahead of the store by whatever is staged or in flight.
    pub(crate) tree: Tree,
    epoch: Epoch,
    head: Option<HeadFields>,
    head_changed: bool,
    /// False once the rules have panicked on the tree.
    trusted: bool,
    staged: Option<Append>,
    /// Whether anything but a model request depends on what is staged.
    is_urgent: bool,
    /// What waits for the staged events.
    after_staged: Vec<Release>,
    /// What waits for the append in flight, if there is one.
    after_in_flight: Option<Vec<Release>>,
    blobs_in_flight: bool,
    /// For each log that has had one in memory, the `seq` of its last snapshot.
    snapshots: Vec<(ChatId, u64)>,
    /// The stored size of what the tree was folded from.
    bytes: usize,
}

impl Ledger {
    pub(crate) fn new(
        tree: Tree,
        epoch: Epoch,
        head: Option<HeadFields>,
        snapshots: Vec<(ChatId, u64)>,
        bytes: usize,
    ) -> Self {
        Self {
            tree,
            epoch,
            head,
            head_changed: false,
            trusted: true,
            staged: None,
            is_urgent: false,
            after_staged: Vec::new(),
            after_in_flight: None,
            blobs_in_flight: false,
            snapshots,
            bytes,
        }
    }

    /// The ledger of a tree that is not stored yet, with its `first` events staged. `copied` is what
    /// a fork starts with.
    pub(crate) fn create(
        tree: Tree,
        first: &mut Output,
        key: Option<Text>,
        copied: Option<(Records, Vec<Blob>)>,
    ) -> Self {
        let create = Some(NewTree { owner: tree.root().opening().owner.clone(), key });
        let (records, blobs) = copied.unzip();
        let bytes = records.as_ref().map_or(0, |records| records.as_bytes().len());
        let logs =
            Vec::from_iter(records.map(|records| LogWrite { records, ..LogWrite::default() }));
        let staged =
            Some(Append { create, logs, blobs: blobs.unwrap_or_default(), ..Append::default() });
        let mut ledger = Self { staged, ..Self::new(tree, Epoch::FIRST, None, Vec::new(), bytes) };
        ledger.stage(first, false, &mut Vec::new());
        ledger
    }

    /// The claim under which it writes.
    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// About how much memory the tree holds.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the next append may wait a moment for the reply of the model that is being asked, since
    /// nothing else waits for it. A quick model then costs one commit a step and not two.
    pub(crate) fn may_linger(&self) -> bool {
        !self.is_urgent
    }

    /// Whether the store has all of it.
    pub(crate) fn is_clean(&self) -> bool {
        self.staged.is_none() && self.after_in_flight.is_none()
    }

    /// Takes in what the rules gave. What need not wait goes into `ready`. Events are kept for
    /// publishing only if the tree is `watched`.
    pub(crate) fn stage(&mut self, out: &mut Output, watched: bool, ready: &mut Vec<Release>) {
        for (digest, bytes) in out.blobs.drain(..) {
            let blob = Blob { digest: digest.0, bytes: Some(bytes) };
            self.staged.get_or_insert_default().blobs.push(blob);
        }
        let asks_model =
            out.effects.iter().any(|(_, effect)| matches!(effect, Effect::Start(Job::Model(_))));
        self.is_urgent |= !asks_model && !out.records.is_empty();
        let mut records = out.records.drain(..).peekable();
        while let Some((chat, record)) = records.next() {
            let bytes = write_record(self.staged.get_or_insert_default(), chat, &record);
            self.bytes += bytes;
            if matches!(record.event, Event::Compacted { .. }) {
                self.note_snapshot(chat, u64::MAX);
            }
            if watched {
                self.hold(Release::Record(chat, Arc::new(record), bytes), ready);
            } else if records.peek().is_none_or(|(next, _)| *next != chat) {
                self.hold(Release::Tip(chat, record.seq), ready);
            }
        }
        let head = HeadFields::of(&self.tree);
        let before = self.head.replace(head);
        if before != Some(head) {
            self.head_changed = true;
            self.staged.get_or_insert_default();
        }
        if before.is_some_and(|before| before.standing != head.standing) {
            self.hold(Release::Standing(self.tree.root().seq(), head.standing), ready);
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
    pub(crate) fn hold(&mut self, release: Release, ready: &mut Vec<Release>) {
        match (&self.staged, &mut self.after_in_flight) {
            (Some(_), _) => {
                self.is_urgent |= matches!(release, Release::Effect(..) | Release::Response(..));
                if self.after_staged.is_empty() {
                    self.after_staged.reserve(USUAL_RELEASES);
                }
                self.after_staged.push(release);
            }
            (None, Some(after_in_flight)) => after_in_flight.push(release),
            (None, None) => ready.push(release),
        }
    }

    /// Puts all that is staged in flight, as one append, unless another is in flight.
    pub(crate) fn take_append(&mut self) -> Option<Append> {
        let mut append = self.staged.take_if(|_| self.after_in_flight.is_none())?;
        (append.tree, append.epoch) = (tree_id(self.tree.root().id()), self.epoch);
        if std::mem::take(&mut self.head_changed) {
            let (mut summary, mut resume_at_ms) = (self.tree.summary(), self.tree.resume_at_ms());
            if let (false, Some(HeadFields { standing, .. })) = (self.trusted, self.head) {
                // The tree may be ahead of what was staged.
                Standing {
                    status: summary.status,
                    mode: summary.mode,
                    pending_mode: summary.pending_mode,
                    ..
                } = standing;
                resume_at_ms = Some(0);
            }
            append.head = Some(Head { resume_at_ms, summary: encode(&summary) });
        }
        for log in &mut append.logs {
            log.snapshot = self.snapshot_if_due(ChatId::from_parts(append.tree.0, log.number));
        }
        (self.blobs_in_flight, self.is_urgent) = (!append.blobs.is_empty(), false);
        self.after_in_flight = Some(std::mem::take(&mut self.after_staged));
        Some(append)
    }

    /// Undoes [`Ledger::take_append`] for an append that has not left yet, so that more can join it.
    pub(crate) fn take_back(&mut self, mut append: Append) {
        debug_assert!(
            self.staged.is_none(),
            "nothing is staged behind an append that has not left"
        );
        for log in &mut append.logs {
            // It would not cover the records that join.
            if log.snapshot.take().is_some() {
                self.note_snapshot(ChatId::from_parts(append.tree.0, log.number), u64::MAX);
            }
        }
        self.after_staged = self.after_in_flight.take().expect("the append was taken");
        (self.staged, self.blobs_in_flight) = (Some(append), false);
    }

    /// The append in flight is durable. Gives what waited for it, in order.
    pub(crate) fn committed(&mut self) -> Vec<Release> {
        debug_assert!(self.after_in_flight.is_some(), "an append is in flight");
        self.blobs_in_flight = false;
        self.after_in_flight.take().unwrap_or_default()
    }

    /// The append in flight failed. Drops what is staged, and gives everyone who waited for a response.
    pub(crate) fn failed(&mut self) -> impl Iterator<Item = Responder> + use<> {
        self.staged = None;
        let waited = self
            .after_in_flight
            .take()
            .into_iter()
            .flatten()
            .chain(std::mem::take(&mut self.after_staged));
        waited.filter_map(|release| match release {
            Release::Response(responder, _) => Some(responder),
            Release::Record(..)
            | Release::Tip(..)
            | Release::Standing(..)
            | Release::Effect(..) => None,
        })
    }

    /// The rules panicked and may have left the tree half changed. What they staged before still
    /// holds, but the tree is not snapshotted, and its head asks for it to be loaded afresh.
    pub(crate) fn distrust_tree(&mut self) {
        self.trusted = false;
    }

    /// Notes a log's last snapshot. A `seq` past its end makes the next one due at once.
    fn note_snapshot(&mut self, chat: ChatId, seq: u64) {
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
        if !chat.is_helper() && state.running_helpers().next().is_none() {
            self.bytes = snapshot.len();
        }
        self.note_snapshot(chat, seq);
        Some(snapshot)
    }
}

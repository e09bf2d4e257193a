//! A journal entry: all the changes of one group commit, as a run of tagged operations.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Slice;

use crate::redb_store::codec::{encode, malformed, split};
use crate::redb_store::memtable::{Delta, Memtable, OpenRequest};
use crate::redb_store::tables::key;
use crate::{
    Append, Digest, Head, LogId, NewTree, RequestChange, RequestKey, StoreError, TreeId, Usage,
};

#[derive(Serialize, Deserialize)]
enum Operation<'a> {
    /// Never written: the tags start at 1.
    Reserved,
    /// [`Edit`]s to this tree follow, up to [`Edit::End`].
    Append {
        tree: [u8; 16],
    },
    Delete {
        tree: [u8; 16],
    },
    Content(Digest, &'a Slice),
    Share(Digest),
    Spent {
        owner: &'a str,
        usage: [u64; 4],
    },
    /// How many trees have an open request after the entry.
    Waiting(u64),
    /// The change in the bytes that an owner has stored.
    Stored {
        owner: &'a str,
        bytes: i64,
    },
}

#[derive(Serialize, Deserialize)]
enum Edit<'a> {
    End,
    Create { owner: &'a str, key: Option<&'a str> },
    Records { log: u64, start: u64, end: u64, run: &'a Slice },
    Snapshot { log: u64, seq: u64, bytes: &'a Slice },
    Head { resume_at_ms: Option<u64>, summary: &'a Slice },
    Open { log: u64, call: u64, decider: &'a str, body: &'a Slice },
    Close { log: u64, call: u64 },
    Refer(Digest),
}

/// An entry being written.
#[derive(Default)]
pub(crate) struct Entry {
    bytes: Vec<u8>,
    /// Content that the tables already hold, and that the entry only refers to.
    pub(crate) staged: FxHashSet<Digest>,
    stored: FxHashMap<Arc<str>, i64>,
}

impl Entry {
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Makes room for `appends`, so that what is written need not be moved.
    pub(crate) fn reserve(&mut self, appends: &[Append]) {
        self.bytes.reserve(appends.iter().map(Append::estimated_bytes).sum());
    }

    fn push(&mut self, item: impl Serialize) {
        encode(&item, &mut self.bytes);
    }

    pub(crate) fn append(&mut self, append: &Append, owner: &str) {
        for blob in &append.blobs {
            if let Some(bytes) = &blob.bytes {
                self.content(blob.digest, bytes);
            }
        }
        if append.spent != Usage::default() {
            self.push(Operation::Spent { owner, usage: append.spent.to_array() });
        }
        self.push(Operation::Append { tree: key::tree(append.tree) });
        if let Some(new) = &append.create {
            self.push(Edit::Create { owner: &new.owner, key: new.key.as_deref() });
        }
        for write in &append.logs {
            let (log, start) = (write.number, write.position);
            let end = start + write.records.count();
            if end > start {
                self.push(Edit::Records { log, start, end, run: write.records.as_bytes().into() });
            }
            if let Some(bytes) = &write.snapshot {
                self.push(Edit::Snapshot { log, seq: end, bytes: Slice::new(bytes) });
            }
        }
        if let Some(Head { resume_at_ms, summary }) = &append.head {
            self.push(Edit::Head { resume_at_ms: *resume_at_ms, summary: Slice::new(summary) });
        }
        for change in &append.requests {
            self.push(match change {
                RequestChange::Open { key, decider, body } => Edit::Open {
                    log: key.log.number,
                    call: key.call,
                    decider,
                    body: Slice::new(body),
                },
                RequestChange::Close(key) => Edit::Close { log: key.log.number, call: key.call },
            });
        }
        for blob in &append.blobs {
            self.push(Edit::Refer(blob.digest));
        }
        self.push(Edit::End);
    }

    pub(crate) fn delete(&mut self, tree: TreeId) {
        self.push(Operation::Delete { tree: key::tree(tree) });
    }

    pub(crate) fn share(&mut self, digest: Digest, bytes: &[u8]) {
        self.content(digest, bytes);
        self.push(Operation::Share(digest));
    }

    fn content(&mut self, digest: Digest, bytes: &[u8]) {
        if !self.staged.contains(&digest) {
            self.push(Operation::Content(digest, bytes.into()));
        }
    }

    pub(crate) fn count_stored(&mut self, owner: &Arc<str>, bytes: i64) {
        match self.stored.get_mut(owner) {
            Some(sum) => *sum += bytes,
            None => drop(self.stored.insert(owner.clone(), bytes)),
        }
    }

    /// Ends the entry with the number of trees that have an open request after it.
    pub(crate) fn finish(mut self, waiting: u64) -> Bytes {
        for (owner, bytes) in std::mem::take(&mut self.stored) {
            self.push(Operation::Stored { owner: &owner, bytes });
        }
        self.push(Operation::Waiting(waiting));
        self.bytes.into()
    }
}

/// Applies a durable entry to the memtable, which keeps slices of it. Commits and replay share this.
pub(crate) fn apply(memtable: &mut Memtable, number: u64, entry: &Bytes) -> Result<(), StoreError> {
    debug_assert_eq!(number, memtable.watermark.entry + 1, "entries are applied in order");
    let mut rest = &entry[..];
    while !rest.is_empty() {
        let operation;
        (operation, rest) = split(rest)?;
        match operation {
            Operation::Reserved => return Err(malformed()),
            Operation::Append { tree } => {
                rest = apply_edits(memtable, key::read_tree(&tree)?, rest, entry)?;
            }
            Operation::Delete { tree } => {
                let deleted = Delta { deleted: true, ..Delta::default() };
                memtable.trees.insert(key::read_tree(&tree)?, deleted);
            }
            Operation::Content(digest, bytes) => {
                memtable.contents.insert(digest, entry.slice_ref(bytes));
            }
            Operation::Share(digest) => {
                memtable.shared.insert(digest);
            }
            Operation::Spent { owner, usage } => match memtable.spent.get_mut(owner) {
                Some(spent) => *spent += Usage::from_array(usage),
                None => drop(memtable.spent.insert(owner.into(), Usage::from_array(usage))),
            },
            Operation::Stored { owner, bytes } => {
                *memtable.stored.entry(owner.into()).or_default() += bytes
            }
            Operation::Waiting(trees) => memtable.watermark.waiting = trees,
        }
    }
    memtable.watermark.entry = number;
    memtable.entry_bytes += entry.len();
    Ok(())
}

/// Applies one append's edits, and gives what follows them in the entry.
fn apply_edits<'a>(
    memtable: &mut Memtable,
    tree: TreeId,
    mut rest: &'a [u8],
    entry: &Bytes,
) -> Result<&'a [u8], StoreError> {
    let delta = memtable.trees.entry(tree).or_default();
    let request = |number, call| RequestKey { log: LogId { tree, number }, call };
    loop {
        let edit;
        (edit, rest) = split(rest)?;
        match edit {
            Edit::End => return Ok(rest),
            Edit::Create { owner, key: name } => {
                delta.created = Some(NewTree { owner: owner.into(), key: name.map(Into::into) });
                memtable.created += 1;
                if let Some(name) = name {
                    memtable.keys.insert(key::named(owner, name), tree);
                }
            }
            Edit::Records { log, start, end, run } => {
                let runs = &mut delta.log_mut(log).runs;
                debug_assert!(runs.last().is_none_or(|(seqs, _)| seqs.end == start), "a gap");
                runs.push((start..end, entry.slice_ref(run)));
            }
            Edit::Snapshot { log, seq, bytes } => {
                delta.log_mut(log).snapshot = Some((seq, entry.slice_ref(bytes)));
            }
            Edit::Head { resume_at_ms, summary } => {
                delta.head = Some((resume_at_ms, entry.slice_ref(summary)));
            }
            Edit::Open { log, call, decider, body } => {
                let open = OpenRequest { decider: decider.into(), body: entry.slice_ref(body) };
                delta.set_request(request(log, call), Some(open));
            }
            Edit::Close { log, call } => delta.set_request(request(log, call), None),
            Edit::Refer(digest) => delta.blobs.push(digest),
        }
    }
}

//! A journal entry: all the changes of one group commit, as a run of tagged operations.

use bytes::Bytes;

use super::codec::{Put, Reader, malformed};
use super::overlay::{Delta, Generation, Opened};
use crate::{Append, Digest, LogId, NewTree, RequestChange, RequestKey, StoreError, TreeId, Usage};

/// Content up to this size travels in the journal. Larger content goes straight to its table.
pub(super) const INLINE_BLOB_BYTES: usize = 16 << 10;

const APPEND: u8 = 1;
const DELETE: u8 = 2;
const CONTENT: u8 = 3;
const SHARE: u8 = 4;
const SPENT: u8 = 5;
const WAITING: u8 = 6;

// The parts of an APPEND.
const END: u8 = 0;
const CREATE: u8 = 1;
const RECORDS: u8 = 2;
const SNAPSHOT: u8 = 3;
const HEAD: u8 = 4;
const OPEN: u8 = 5;
const CLOSE: u8 = 6;
const REFER: u8 = 7;

/// An entry being written.
pub(super) struct Entry(Vec<u8>);

impl Entry {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn append(&mut self, append: &Append, owner: &str) {
        for blob in &append.blobs {
            if let Some(bytes) = &blob.bytes {
                self.content(&blob.digest, bytes);
            }
        }
        let out = &mut self.0;
        if append.spent != Usage::default() {
            out.push(SPENT);
            out.text(owner);
            out.totals(append.spent);
        }
        out.push(APPEND);
        out.tree(append.tree);
        if let Some(new) = &append.create {
            out.push(CREATE);
            out.text(&new.owner);
            out.optional(new.key.as_deref(), Put::text);
        }
        for log in &append.logs {
            let end = log.position + log.records.count();
            if end > log.position {
                out.push(RECORDS);
                out.number(log.number);
                out.number(log.position);
                out.number(end);
                out.bytes(log.records.as_bytes());
            }
            if let Some(snapshot) = &log.snapshot {
                out.push(SNAPSHOT);
                out.number(log.number);
                out.number(end);
                out.bytes(snapshot);
            }
        }
        if let Some(head) = &append.head {
            out.push(HEAD);
            out.optional(head.resume_at_ms, Put::number);
            out.bytes(&head.summary);
        }
        for change in &append.requests {
            let (tag, key) = match change {
                RequestChange::Open { key, .. } => (OPEN, key),
                RequestChange::Close(key) => (CLOSE, key),
            };
            out.push(tag);
            out.number(key.log.number);
            out.number(key.call);
            if let RequestChange::Open { decider, body, .. } = change {
                out.text(decider);
                out.bytes(body);
            }
        }
        for blob in &append.blobs {
            out.push(REFER);
            out.extend_from_slice(&blob.digest);
        }
        out.push(END);
    }

    pub(super) fn delete(&mut self, tree: TreeId) {
        self.0.push(DELETE);
        self.0.tree(tree);
    }

    pub(super) fn share(&mut self, digest: &Digest, bytes: &[u8]) {
        self.content(digest, bytes);
        self.0.push(SHARE);
        self.0.extend_from_slice(digest);
    }

    fn content(&mut self, digest: &Digest, bytes: &[u8]) {
        if bytes.len() <= INLINE_BLOB_BYTES {
            self.0.push(CONTENT);
            self.0.extend_from_slice(digest);
            self.0.bytes(bytes);
        }
    }

    /// Ends the entry with the number of trees that have an open request after it.
    pub(super) fn finish(mut self, waiting: u64) -> Bytes {
        self.0.push(WAITING);
        self.0.number(waiting);
        self.0.into()
    }
}

/// Folds a durable entry into the overlay, which keeps slices of it. Commits and replay share this.
pub(super) fn apply(
    generation: &mut Generation,
    number: u64,
    entry: &Bytes,
) -> Result<(), StoreError> {
    let mut reader = Reader(entry);
    while !reader.0.is_empty() {
        match reader.byte()? {
            APPEND => {
                let tree = reader.tree()?;
                let delta = generation.trees.entry(tree).or_default();
                let created = apply_append(delta, tree, &mut reader, entry)?;
                generation.created += usize::from(created);
                if created && let Some(NewTree { owner, key: Some(key) }) = &delta.created {
                    generation.keys.insert(super::tables::key::named(owner, &**key), tree);
                }
            }
            DELETE => {
                let deleted = Delta { deleted: true, ..Delta::default() };
                generation.trees.insert(reader.tree()?, deleted);
            }
            CONTENT => {
                generation.contents.insert(reader.array()?, entry.slice_ref(reader.bytes()?));
            }
            SHARE => {
                generation.shared.insert(reader.array()?);
            }
            SPENT => {
                let (owner, spent) = (reader.text()?, reader.totals()?);
                match generation.spent.get_mut(owner) {
                    Some(totals) => *totals += spent,
                    None => drop(generation.spent.insert(owner.into(), spent)),
                }
            }
            WAITING => generation.progress.waiting = reader.number()?,
            _ => return Err(malformed()),
        }
    }
    generation.progress.entry = number;
    generation.entry_bytes += entry.len();
    Ok(())
}

/// Returns whether the append created its tree.
fn apply_append(
    delta: &mut Delta,
    tree: TreeId,
    reader: &mut Reader<'_>,
    entry: &Bytes,
) -> Result<bool, StoreError> {
    let mut created = false;
    loop {
        match reader.byte()? {
            END => return Ok(created),
            CREATE => {
                let owner = reader.text()?.into();
                let key = reader.optional(Reader::text)?.map(Into::into);
                delta.created = Some(NewTree { owner, key });
                created = true;
            }
            RECORDS => {
                let log = delta.log_mut(reader.number()?);
                let (position, end) = (reader.number()?, reader.number()?);
                log.runs.push((position..end, entry.slice_ref(reader.bytes()?)));
            }
            SNAPSHOT => {
                let log = delta.log_mut(reader.number()?);
                log.snapshot = Some((reader.number()?, entry.slice_ref(reader.bytes()?)));
            }
            HEAD => {
                let resume_at_ms = reader.optional(Reader::number)?;
                delta.head = Some((resume_at_ms, entry.slice_ref(reader.bytes()?)));
            }
            tag @ (OPEN | CLOSE) => {
                let log = LogId { tree, number: reader.number()? };
                let key = RequestKey { log, call: reader.number()? };
                delta.requests.retain(|(other, _)| *other != key);
                if tag == OPEN {
                    let decider = reader.text()?.into();
                    let body = entry.slice_ref(reader.bytes()?);
                    delta.requests.push((key, Some(Opened { decider, body })));
                } else if !delta.is_whole() {
                    delta.requests.push((key, None));
                }
            }
            REFER => delta.blobs.push(reader.array()?),
            _ => return Err(malformed()),
        }
    }
}

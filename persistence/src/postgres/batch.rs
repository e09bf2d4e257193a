//! A batch of appends as the columns that `oda_append` takes.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::database::Database;
use super::rows::{call_id, field, hash, one};
use crate::{Append, Epoch, NodeId, RequestChange, StoreError, Usage, segment};

const APPEND: &str = "SELECT oda_append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13,
    $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32,
    $33, $34, $35, $36, $37)";

/// A statement takes no more appends once it is this large.
const STATEMENT_BYTES: usize = 32 << 20;

type Optional = Vec<Option<Vec<u8>>>;

/// The parameters of `oda_append`, under their names there. A column `…_of` gives the append that
/// each row belongs to, counted from 1.
#[derive(Default)]
pub(super) struct Columns {
    /// Where each append stood in the caller's batch.
    pub(super) places: Vec<usize>,
    bytes: usize,
    trees: Vec<Uuid>,
    epochs: Vec<i64>,
    resumes: Vec<Option<i64>>,
    summaries: Optional,
    new_of: Vec<i32>,
    owners: Vec<Vec<u8>>,
    owner_hashes: Vec<Vec<u8>>,
    keys: Optional,
    key_hashes: Optional,
    log_of: Vec<i32>,
    log_numbers: Vec<i64>,
    log_positions: Vec<i64>,
    segments: Blocks,
    segment_afters: Vec<i64>,
    snapshots: Blocks,
    request_of: Vec<i32>,
    calls: Vec<Uuid>,
    deciders: Optional,
    decider_hashes: Optional,
    bodies: Optional,
    blob_of: Vec<i32>,
    digests: Vec<Vec<u8>>,
    contents: Vec<Option<Bytes>>,
    spent_of: Vec<i32>,
    spent: [Vec<i64>; 4],
}

/// Compressed segments or snapshots, each with the last record that it covers.
#[derive(Default)]
struct Blocks {
    of: Vec<i32>,
    log_numbers: Vec<i64>,
    seqs: Vec<i64>,
    lengths: Vec<i64>,
    blocks: Vec<Vec<u8>>,
}

impl Blocks {
    fn push(&mut self, of: i32, log_number: u64, seq: u64, bytes: &[u8]) {
        self.of.push(of);
        self.log_numbers.push(log_number as i64);
        self.seqs.push(seq as i64);
        self.lengths.push(bytes.len() as i64);
        self.blocks.push(lz4_flex::block::compress(bytes));
    }
}

/// Turns a batch into statements, leaving out the appends that can be seen to be stale.
pub(super) fn statements(batch: impl Iterator<Item = (usize, Append)>) -> Vec<Columns> {
    let mut statements = Vec::<Columns>::new();
    let mut seen = std::collections::HashSet::new();
    for (place, append) in batch {
        if append.is_well_formed() && seen.insert(append.tree) {
            if statements.last().is_none_or(|last| last.bytes >= STATEMENT_BYTES) {
                statements.push(Columns::default());
            }
            statements.last_mut().expect("one was just added").push(place, append);
        }
    }
    statements
}

impl Columns {
    fn push(&mut self, place: usize, append: Append) {
        self.bytes += append.estimated_bytes();
        self.places.push(place);
        let of = self.places.len() as i32;
        let Epoch(epoch) = append.epoch;
        self.trees.push(Uuid::from_u128(append.tree.0));
        self.epochs.push(epoch as i64);
        self.resumes.push(append.head.as_ref().and_then(|it| it.resume_at_ms).map(|at| at as i64));
        self.summaries.push(append.head.map(|head| head.summary));
        if let Some(new) = &append.create {
            self.new_of.push(of);
            self.owners.push(new.owner.as_bytes().into());
            self.owner_hashes.push(hash(&[&new.owner]));
            self.keys.push(new.key.as_ref().map(|key| key.as_bytes().into()));
            self.key_hashes.push(new.key.as_ref().map(|key| hash(&[&new.owner, key])));
        }
        for log in &append.logs {
            if append.create.is_none() {
                self.log_of.push(of);
                self.log_numbers.push(log.number as i64);
                self.log_positions.push(log.position as i64);
            }
            for (after, last, bytes) in segment::split(log.position, log.records.as_bytes()) {
                self.segment_afters.push(after as i64);
                self.segments.push(of, log.number, last, bytes);
            }
            if let Some(bytes) = &log.snapshot {
                self.snapshots.push(of, log.number, log.position + log.records.count(), bytes);
            }
        }
        let last_changes = append.requests.into_iter().map(|change| match change {
            RequestChange::Open { key, decider, body } => (call_id(key), Some((decider, body))),
            RequestChange::Close(key) => (call_id(key), None),
        });
        for (call, opened) in BTreeMap::from_iter(last_changes) {
            let (decider, body) = opened.unzip();
            self.request_of.push(of);
            self.calls.push(call);
            self.deciders.push(decider.as_ref().map(|decider| decider.as_bytes().into()));
            self.decider_hashes.push(decider.map(|decider| hash(&[&decider])));
            self.bodies.push(body);
        }
        for blob in append.blobs {
            self.bytes += blob.bytes.as_ref().map_or(0, Bytes::len);
            self.blob_of.push(of);
            self.digests.push(blob.digest.into());
            self.contents.push(blob.bytes);
        }
        if append.spent != Usage::default() {
            self.spent_of.push(of);
            for (column, amount) in self.spent.iter_mut().zip(append.spent.to_array()) {
                column.push(amount as i64);
            }
        }
    }

    /// One round trip and one commit.
    pub(super) async fn commit(
        &self,
        database: &Database,
        node: NodeId,
    ) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        let Self { segments, snapshots, spent, .. } = self;
        let contents: Vec<_> = self.contents.iter().map(Option::as_deref).collect();
        #[rustfmt::skip]
        let rows = database.query(APPEND, &[
            &(node.0 as i64),
            &self.trees, &self.epochs, &self.resumes, &self.summaries,
            &self.new_of, &self.owners, &self.owner_hashes, &self.keys, &self.key_hashes,
            &self.log_of, &self.log_numbers, &self.log_positions,
            &segments.of, &segments.log_numbers, &self.segment_afters, &segments.seqs,
            &segments.lengths, &segments.blocks,
            &snapshots.of, &snapshots.log_numbers, &snapshots.seqs,
            &snapshots.lengths, &snapshots.blocks,
            &self.request_of, &self.calls, &self.deciders, &self.decider_hashes, &self.bodies,
            &self.blob_of, &self.digests, &contents,
            &self.spent_of, &spent[0], &spent[1], &spent[2], &spent[3],
        ]).await?;
        let answers = field::<Vec<i32>>(one(&rows)?, 0)?.into_iter().map(|answer| match answer {
            0 => Ok(()),
            1 => Err(StoreError::Stale),
            _ => Err(StoreError::KeyTaken),
        });
        Ok(answers.collect())
    }
}

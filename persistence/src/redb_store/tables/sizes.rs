//! How many bytes each owner has stored. The sums are rows of `meta`, which format 1 lacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::rows::{Rows, put, remove, remove_under, unless_damaged};
use super::{Tables, TreeRow, WriteTables, blobs, key, segments};
use crate::StoreError;
use crate::redb_store::codec::decode;

const PREFIX: &[u8] = b"stored/";

/// An owner's sum. One that is damaged starts again from 0.
pub(crate) fn of_owner(tables: &Tables<impl Rows>, owner: &str) -> Result<u64, StoreError> {
    Ok(unless_damaged(tables.meta.value(&key::pair(PREFIX, owner.as_bytes())))?.unwrap_or(0))
}

pub(crate) fn add(tables: &mut WriteTables<'_>, owner: &str, bytes: i64) -> Result<(), StoreError> {
    let key = key::pair(PREFIX, owner.as_bytes());
    match of_owner(tables, owner)?.saturating_add_signed(bytes) {
        0 => remove(&mut tables.meta, &key),
        sum => put(&mut tables.meta, &key, &sum),
    }
}

/// Reads through a tree's records and its references to blobs.
pub(crate) fn measure(tables: &Tables<impl Rows>, tree: &[u8]) -> Result<u64, StoreError> {
    let mut bytes = segments::bytes(&tables.segments, tree)?;
    for row in tables.tree_blobs.under(tree)? {
        bytes += blobs::length(&tables.contents, row?.key_after(tree.len()))?;
    }
    Ok(bytes)
}

/// Makes every sum afresh.
pub(crate) fn recount(tables: &mut WriteTables<'_>) -> Result<(), StoreError> {
    let mut sums = BTreeMap::<Arc<str>, u64>::new();
    for row in tables.trees.under(&[])? {
        let row = row?;
        if let Ok(head) = row.value().and_then(decode::<TreeRow>) {
            *sums.entry(head.owner).or_default() += measure(tables, row.key())?;
        }
    }
    remove_under(&mut tables.meta, PREFIX)?;
    sums.into_iter().try_for_each(|(owner, bytes)| add(tables, &owner, bytes as i64))
}

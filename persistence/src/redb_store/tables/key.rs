//! Keys. Numbers in them are big-endian, so that keys sort as their fields do.

use crate::redb_store::codec::{decode, encode};
use crate::{LogId, RequestKey, StoreError, TreeId};

pub(crate) const LOG_BYTES: usize = 24;

fn join<const N: usize>(first: &[u8], second: &[u8]) -> [u8; N] {
    let mut key = [0; N];
    key[..first.len()].copy_from_slice(first);
    key[first.len()..].copy_from_slice(second);
    key
}

pub(crate) fn tree(tree: TreeId) -> [u8; 16] {
    tree.0.to_be_bytes()
}

pub(crate) fn log(log: LogId) -> [u8; LOG_BYTES] {
    join(&tree(log.tree), &log.number.to_be_bytes())
}

/// A part of the segment that follows a log's first `position` records.
pub(crate) fn part(id: LogId, position: u64, part: u32) -> [u8; 36] {
    join(&join::<32>(&log(id), &position.to_be_bytes()), &part.to_be_bytes())
}

pub(crate) fn request(key: RequestKey) -> [u8; 32] {
    join(&log(key.log), &key.call.to_be_bytes())
}

pub(crate) fn due(at_ms: u64, id: TreeId) -> [u8; 24] {
    join(&at_ms.to_be_bytes(), &tree(id))
}

/// `rest`, prefixed with a person's name.
pub(crate) fn named(person: &str, rest: impl AsRef<[u8]>) -> Vec<u8> {
    let mut key = Vec::with_capacity(person.len() + rest.as_ref().len() + 4);
    encode(&person, &mut key);
    key.extend_from_slice(rest.as_ref());
    key
}

pub(crate) fn pair(first: &[u8], second: &[u8]) -> Vec<u8> {
    [first, second].concat()
}

pub(crate) fn read_tree(key: &[u8]) -> Result<TreeId, StoreError> {
    decode(key).map(|bytes| TreeId(u128::from_be_bytes(bytes)))
}

pub(crate) fn read_request(key: &[u8]) -> Result<RequestKey, StoreError> {
    let (tree, log, call) = decode(key)?;
    let log = LogId { tree: TreeId(u128::from_be_bytes(tree)), number: u64::from_be_bytes(log) };
    Ok(RequestKey { log, call: u64::from_be_bytes(call) })
}

/// The least key that is larger than all keys that start with `prefix`.
pub(crate) fn past(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX)?;
    let mut key = prefix[..=last].to_vec();
    key[last] += 1;
    Some(key)
}

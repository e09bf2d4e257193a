//! The encoding of rows and journal entries, which is postcard's.
//!
//! It names no fields or variants, so their order in every stored type is part of the format.

use serde::{Deserialize, Serialize};

use crate::{StoreError, segment};

pub(crate) fn malformed() -> StoreError {
    StoreError::Damaged("a stored value is malformed".into())
}

/// What a row's value ends with.
pub(crate) fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

pub(crate) fn is_sound(key: &[u8], row: &[u8]) -> bool {
    row.split_last_chunk().is_some_and(|(value, sum)| *sum == checksum(key, value))
}

/// Appends `value` to `out`.
pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("a vector has room, and stored types know their lengths");
}

/// Decodes the value at the start of `bytes`, and gives the bytes that follow it.
pub(crate) fn split<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), StoreError> {
    postcard::take_from_bytes(bytes).map_err(|_| malformed())
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StoreError> {
    split(bytes).map(|(value, _)| value)
}

/// Makes a block: the length of `bytes`, and then their LZ4 compression.
pub(crate) fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut block = Vec::new();
    encode(&bytes.len(), &mut block);
    block.extend(lz4_flex::block::compress(bytes));
    block
}

pub(crate) fn expand(block: &[u8]) -> Result<Vec<u8>, StoreError> {
    let (length, compressed) = split(block)?;
    segment::expand(compressed, length)
}

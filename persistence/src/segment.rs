//! Segments, the compressed runs of records that a log is stored in, and reading pages from them.

use crate::records::frames;
use crate::{Records, StoreError};

/// A segment ends with the record that takes it past this size, before compression.
const SEGMENT_BYTES: usize = 48 << 10;

/// A read ends with the record that takes it past this size.
pub(crate) const READ_BYTES: usize = 4 << 20;

/// Cuts the records that follow a log's first `position` records into segments. Each comes as the
/// log's length before and after it, and its records.
pub(crate) fn split(
    mut position: u64,
    mut records: &[u8],
) -> impl Iterator<Item = (u64, u64, &[u8])> {
    std::iter::from_fn(move || {
        let (start, mut bytes) = (position, 0);
        for frame in frames(records) {
            (position, bytes) = (position + 1, bytes + frame.len());
            if bytes >= SEGMENT_BYTES {
                break;
            }
        }
        (bytes > 0).then_some((start, position, records.split_off(..bytes)?))
    })
}

/// Expands an LZ4 block that was made of `length` bytes.
pub(crate) fn expand(block: &[u8], length: usize) -> Result<Vec<u8>, StoreError> {
    const GREATEST_RATIO: usize = 255;
    let mut bytes = vec![0; length.min(block.len() * GREATEST_RATIO)];
    match lz4_flex::block::decompress_into(block, &mut bytes) {
        Ok(written) if written == length => Ok(bytes),
        _ => Err(StoreError::Damaged("compressed bytes do not expand".into())),
    }
}

/// The answer to a read, as it grows.
pub(crate) struct Page {
    pub(crate) records: Records,
    after: u64,
    limit: u64,
}

impl Page {
    pub(crate) fn new(after: u64, limit: usize) -> Self {
        Self { records: Records::default(), after, limit: limit as u64 }
    }

    /// The last record that the reader has.
    pub(crate) fn position(&self) -> u64 {
        self.after + self.records.count()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.records.count() >= self.limit || self.records.as_bytes().len() >= READ_BYTES
    }

    /// Adds those records of `run` that it lacks. `run` follows the log's first `position` records.
    pub(crate) fn extend(&mut self, position: u64, run: &[u8]) -> Result<(), StoreError> {
        if self.is_full() {
            return Ok(());
        }
        let known = self.position().checked_sub(position);
        let known = known.ok_or_else(|| StoreError::Damaged("a log has a gap".into()))?;
        for frame in frames(run).skip(known as usize) {
            self.records.push_frame(frame);
            if self.is_full() {
                break;
            }
        }
        Ok(())
    }
}

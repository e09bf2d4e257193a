//! The content of blobs: stored in parts, and removed once nothing refers to it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::rows::{Rows, put, put_with_tail, remove, remove_under, unless_damaged};
use super::{WriteTables, key};
use crate::redb_store::codec::{decode, split};
use crate::{Digest, StoreError};

/// redb gives a row a power of two of pages, so a part nearly fills 64 KiB. Whole rows of 2.2 MB
/// measured 89% more disk.
const PART_BYTES: usize = (64 << 10) - 128;

/// While it lives, content is kept although no row refers to it yet.
pub(crate) struct Pin;

#[derive(Default)]
pub(crate) struct Pins(Mutex<HashMap<Digest, Weak<Pin>>>);

impl Pins {
    pub(crate) fn pin(&self, digest: Digest) -> Arc<Pin> {
        let mut pins = self.0.lock();
        pins.retain(|_, pin| pin.strong_count() > 0);
        let pin = pins.get(&digest).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Pin));
        pins.insert(digest, Arc::downgrade(&pin));
        pin
    }

    fn holds(&self, digest: &Digest) -> bool {
        self.0.lock().get(digest).is_some_and(|pin| pin.strong_count() > 0)
    }
}

/// Stores content. It is listed as `loose` until [`collect_garbage`] finds a reference to it.
pub(crate) fn write(
    tables: &mut WriteTables<'_>,
    digest: &Digest,
    bytes: &[u8],
) -> Result<(), StoreError> {
    if tables.contents.under(digest)?.next().transpose()?.is_some() {
        return Ok(());
    }
    let parts = bytes.len().div_ceil(PART_BYTES).max(1);
    for index in 0..parts {
        let part = &bytes[index * PART_BYTES..bytes.len().min((index + 1) * PART_BYTES)];
        let key = key::pair(digest, &(index as u64).to_be_bytes());
        put_with_tail(&mut tables.contents, &key, &bytes.len(), part)?;
    }
    put(&mut tables.loose, digest, &())
}

/// Reads content that something refers to.
pub(crate) fn read(contents: &impl Rows, digest: &Digest) -> Result<Bytes, StoreError> {
    let (mut bytes, mut length) = (Vec::new(), None);
    for row in contents.under(digest)? {
        let row = row?;
        let (whole, part): (usize, _) = split(row.value()?)?;
        length = Some(whole);
        bytes.reserve_exact(whole.saturating_sub(bytes.len()));
        bytes.extend_from_slice(part);
    }
    if length != Some(bytes.len()) {
        return Err(StoreError::Damaged("part of a blob is missing".into()));
    }
    Ok(bytes.into())
}

/// The length of content, or 0 if it is damaged.
pub(crate) fn length(contents: &impl Rows, digest: &[u8]) -> Result<u64, StoreError> {
    Ok(unless_damaged(contents.value(&key::pair(digest, &[0; 8])))?.unwrap_or(0))
}

/// Removes the loose content that nothing refers to.
pub(crate) fn collect_garbage(tables: &mut WriteTables<'_>, pins: &Pins) -> Result<(), StoreError> {
    let loose = tables.loose.under(&[])?.map(|row| decode(row?.key()));
    for digest in loose.collect::<Result<Vec<Digest>, _>>()? {
        let used = tables.shared.has(&digest)?
            || tables.blob_trees.under(&digest)?.next().transpose()?.is_some();
        if !used {
            if pins.holds(&digest) {
                continue;
            }
            remove_under(&mut tables.contents, &digest)?;
            tables.set_unerased(true)?;
        }
        remove(&mut tables.loose, &digest)?;
    }
    Ok(())
}

//! The damaged trees that an index lacks. Nobody knows whose they are, so every list names them.

use std::ops::Bound::Included;

use super::key;
use super::rows::{Rows, Table, put, remove};
use crate::redb_store::codec::decode;
use crate::{StoreError, TreeId};

/// What a tree has lost together with its index entry.
#[derive(Clone, Copy)]
pub(crate) enum Lost {
    Head,
    Request,
}

impl Lost {
    /// Of its rows in `meta`.
    fn prefix(self) -> &'static [u8] {
        match self {
            Self::Head => b"lost/head/",
            Self::Request => b"lost/request/",
        }
    }

    fn key(self, tree: TreeId) -> Vec<u8> {
        key::pair(self.prefix(), &key::tree(tree))
    }
}

/// Notes `tree`, which also stands for any that were lost without trace from `first` up to it.
pub(super) fn note(
    meta: &mut Table<'_>,
    lost: Lost,
    first: TreeId,
    tree: TreeId,
) -> Result<(), StoreError> {
    put(meta, &lost.key(tree), &key::tree(first))
}

pub(crate) fn forget(meta: &mut Table<'_>, tree: TreeId) -> Result<(), StoreError> {
    [Lost::Head, Lost::Request].into_iter().try_for_each(|lost| remove(meta, &lost.key(tree)))
}

pub(crate) fn trees(meta: &impl Rows, lost: Lost) -> Result<Vec<TreeId>, StoreError> {
    meta.under(lost.prefix())?
        .map(|row| key::read_tree(row?.key_after(lost.prefix().len())))
        .collect()
}

/// Fails if finding nothing of `tree` does not mean that there was nothing.
pub(crate) fn check_not_lost(meta: &impl Rows, tree: TreeId) -> Result<(), StoreError> {
    for row in meta.under_from(Lost::Head.prefix(), Included(&Lost::Head.key(tree)))? {
        if decode::<[u8; 16]>(row?.value()?)? <= key::tree(tree) {
            return Err(StoreError::Damaged("it may have been on a damaged page".into()));
        }
    }
    Ok(())
}

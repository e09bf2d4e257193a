//! Reading a table's rows in order without redb, and on past any damage.

use std::collections::BTreeMap;

use super::checked::{Pages, backend_fault, matches};
use super::layout::{Link, Node};
use crate::StoreError;
use crate::redb_store::codec;

/// A damaged branch may give a child any size. One that is said to be larger is not read.
const DOUBTFUL_BYTES: u64 = 64 << 20;

pub(crate) enum Item<'a> {
    Row(&'a [u8], &'a [u8]),
    /// One damaged row, with what its key now reads as, or any number of rows.
    Lost(Option<&'a [u8]>),
}

pub(crate) type Visit<'a> = dyn FnMut(Item<'_>) -> Result<(), StoreError> + 'a;

/// The root of each table, by name. An empty table has none.
pub(crate) type Directory = BTreeMap<String, Option<Link>>;

impl Pages {
    /// Visits what is under `root`. The pages must not be reused meanwhile.
    pub(crate) fn walk(&self, root: Option<Link>, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        root.map_or(Ok(()), |root| self.descend(root, true, visit))
    }

    /// Visits every row under `root`, and fails on any damage.
    pub(super) fn walk_whole(
        &self,
        root: Option<Link>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Option<()>,
    ) -> Result<(), StoreError> {
        self.walk(root, &mut |item| {
            let visited = if let Item::Row(key, value) = item { visit(key, value) } else { None };
            visited
                .ok_or_else(|| StoreError::Damaged("the root of its tables is unreadable".into()))
        })
    }

    pub(crate) fn directory(&self, root: Option<Link>) -> Result<Directory, StoreError> {
        let mut tables = Directory::new();
        self.walk_whole(root, |name, table| {
            tables.insert(str::from_utf8(name).ok()?.into(), Link::of_table(table));
            Some(())
        })?;
        Ok(tables)
    }

    /// A link from a damaged branch is not `trusted`: it may lead to any page, even a freed one, so
    /// it is followed only to a page that has its checksum.
    fn descend(&self, link: Link, trusted: bool, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        let span = self.state.lock().header.span(link);
        let bytes = span.end - span.start;
        if span.end > self.file.len().map_err(backend_fault)?
            || (!trusted && bytes > DOUBTFUL_BYTES)
        {
            return visit(Item::Lost(None));
        }
        let mut page = vec![0; bytes as usize];
        self.file.read(span.start, &mut page).map_err(backend_fault)?;
        let is_sound = match trusted {
            true => self.check(span.start, &mut page, link.into()),
            false => matches(&page, link.into()),
        };
        let Some(node) = Node::parse(&page, link.kind).filter(|_| is_sound || trusted) else {
            return visit(Item::Lost(None));
        };
        if !node.is_leaf() {
            return node.children().try_for_each(|child| match child {
                Some(child) => self.descend(child, is_sound, visit),
                None => visit(Item::Lost(None)),
            });
        }
        let mut items = node.rows().map(|row| match row {
            Some((key, value)) if is_sound || codec::is_sound(key, value) => Item::Row(key, value),
            row => Item::Lost(row.map(|(key, _)| key)),
        });
        // If no row of a damaged leaf shows the damage, it may be another leaf altogether.
        let passes = |(key, value)| codec::is_sound(key, value);
        if !is_sound && node.rows().all(|row| row.is_some_and(passes)) {
            return visit(Item::Lost(None));
        }
        items.try_for_each(visit)
    }
}

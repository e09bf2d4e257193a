//! Copying every sound row into a new database. Backing up, compacting and rebuilding all do this.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use redb::{CompactionMode, Database, Durability, TableDefinition};

use super::repair::{Gap, Gaps, repair};
use super::rows::Raw;
use super::{JournalState, NAMES, ReadTables, transact};
use crate::StoreError;
use crate::redb_store::fault::{fault, guard};
use crate::redb_store::pages::checked::Pages;
use crate::redb_store::pages::layout::{Commit, Link};
use crate::redb_store::pages::walk::{Directory, Item};

/// The tables whose rows cannot be made again from others.
const IRREPLACEABLE: [&str; 5] = ["trees", "segments", "requests", "totals", "contents"];

/// One commit of the tables, whose pages must not be reused while it is copied.
pub(crate) struct Source {
    pages: Arc<Pages>,
    roots: Directory,
    /// The last journal entry that it includes and the journal's state, if they are known otherwise.
    progress: Option<(u64, JournalState)>,
}

impl Source {
    pub(crate) fn new(
        pages: Arc<Pages>,
        commit: Commit,
        progress: Option<(u64, JournalState)>,
    ) -> Result<Self, StoreError> {
        let roots = pages.directory(commit.tables)?;
        match NAMES.iter().find(|name| !roots.contains_key(**name)) {
            Some(name) => Err(StoreError::Damaged(format!("its table `{name}` is missing"))),
            None => Ok(Self { pages, roots, progress }),
        }
    }

    pub(crate) fn of(stored: &ReadTables) -> Result<Self, StoreError> {
        Self::new(
            stored.pages.clone(),
            stored.commit,
            Some((stored.watermark.entry, stored.journal)),
        )
    }

    /// Fills an empty database, in which the trees that lost a row read as damaged. Says whether
    /// anything was lost for good.
    pub(crate) fn copy_to(&self, database: &Database) -> Result<bool, StoreError> {
        let mut gaps = BTreeMap::new();
        for name in NAMES {
            gaps.insert(*name, self.copy_table(name, self.roots[*name], database)?);
        }
        gaps.retain(|_, gaps| !gaps.is_empty());
        let is_all_lost =
            |gaps: &Vec<Gap>| gaps.iter().any(|gap| gap.after.is_none() && gap.before.is_none());
        if NAMES
            .iter()
            .all(|name| self.roots[*name].is_none() || gaps.get(name).is_some_and(is_all_lost))
        {
            return Err(StoreError::Damaged("no row of its tables can be read".into()));
        }
        let is_lossy = IRREPLACEABLE.iter().any(|name| gaps.contains_key(name));
        if !gaps.is_empty() {
            tracing::error!(tables = ?gaps.keys(), "some rows are on damaged pages");
            transact(database, |tables| repair(tables, &Gaps(gaps), self.progress))?;
        }
        Ok(is_lossy)
    }

    fn copy_table(
        &self,
        name: &str,
        root: Option<Link>,
        database: &Database,
    ) -> Result<Vec<Gap>, StoreError> {
        let mut transaction = guard(|| Ok(database.begin_write()?))?;
        guard(|| Ok(transaction.set_durability(Durability::None)?))?;
        let mut table =
            guard(|| Ok(transaction.open_table(TableDefinition::<Raw, Raw>::new(name))?))?;
        let mut end = table.upper_bound_mut(Bound::<&[u8]>::Unbounded).map_err(fault)?;
        let (mut gaps, mut last) = (Vec::<Gap>::new(), None::<Vec<u8>>);
        self.pages.walk(root, &mut |item| {
            let open = gaps.last_mut().filter(|gap| gap.before.is_none());
            let lost = match item {
                Item::Row(key, value) if last.as_deref().is_none_or(|last| last < key) => {
                    if let Some(gap) = open {
                        gap.before = Some(key.into());
                    }
                    key.clone_into(last.get_or_insert_default());
                    return guard(|| Ok(end.insert_before(key, value)?));
                }
                Item::Row(..) => None,
                Item::Lost(key) => key.map(Vec::from),
            };
            match open {
                Some(gap) => gap.rows.push(lost),
                None => gaps.push(Gap { after: last.clone(), before: None, rows: vec![lost] }),
            }
            Ok(())
        })?;
        guard(|| Ok(end.close()?))?;
        drop(table);
        guard(|| Ok(transaction.commit()?))?;
        Ok(gaps)
    }
}

/// A file grows by doubling, and this cuts off what a copy did not use.
pub(crate) fn shrink(database: &mut Database) -> Result<(), StoreError> {
    guard(|| Ok(database.compact(CompactionMode::Balanced).map(drop)?))
}

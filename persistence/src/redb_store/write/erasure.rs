//! Removing what was deleted from the files.
//!
//! redb never writes a page in place, so old copies of a tree's rows may lie in any free page. After
//! a deletion the journal is replaced, and the tables' free pages are zeroed: those that have been
//! written since the last time, so the cost follows the writes and not the size of the store.

use std::time::{Duration, Instant};

use super::engine::Engine;
use super::open::Open;
use crate::StoreError;

/// Deletions within this time share one erasure.
const DELAY: Duration = Duration::from_secs(3);
/// Replacing the journal holds commits up, so a busy store waits up to this long for a quiet moment.
const BUSY_DELAY: Duration = Duration::from_secs(20);

/// When to erase.
#[derive(Default)]
pub(super) struct Schedule {
    waiting_since: Option<Instant>,
}

impl Schedule {
    pub(super) fn is_due(&mut self, is_needed: bool, is_quiet: bool) -> bool {
        if !is_needed {
            self.waiting_since = None;
            return false;
        }
        self.waiting_since.get_or_insert_with(Instant::now);
        let delay = if is_quiet { DELAY } else { BUSY_DELAY };
        self.waiting_since.take_if(|since| since.elapsed() >= delay).is_some()
    }
}

impl Engine {
    pub(crate) fn is_unerased(&self) -> bool {
        self.view.0.read().stored.as_ref().is_ok_and(|stored| stored.is_unerased)
    }

    /// Zeroes the free pages. The tables stay marked if that fails, or while a reader holds pages
    /// from before the deletion.
    pub(crate) fn erase(&self) {
        let mut slot = self.database.lock();
        if self.is_unerased()
            && let Err(error) = self.erase_free_pages(&mut slot)
        {
            tracing::warn!(%error, "what was deleted could not be erased yet");
        }
    }

    fn erase_free_pages(&self, slot: &mut Option<Open>) -> Result<(), StoreError> {
        let pages = |slot: &Option<Open>| {
            slot.as_ref().map(|it| it.pages.clone()).ok_or_else(StoreError::closed)
        };
        let deleted_by = pages(slot)?.commit()?.id;
        // The pages that one commit discards are freed by a later one.
        self.write_to(slot, |_| Ok(()))?;
        let pages = pages(slot)?;
        let free = pages.free_space()?;
        self.disk()?.erase(&free.unerased)?;
        pages.note_erased(&free.unerased);
        tracing::debug!(spans = free.unerased.len(), "erased the free pages");
        if free.oldest_held.is_none_or(|commit| commit > deleted_by) {
            self.write_to(slot, |tables| tables.set_unerased(false))?;
        }
        Ok(())
    }
}

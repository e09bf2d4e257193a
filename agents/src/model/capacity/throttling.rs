//! Tells a sustained rate limit from a stray 429.
//!
//! A 429 comes back much sooner than a reply, so answers arrive out of order, with the 429s in a
//! bunch. What counts is therefore how close together the refused requests were sent.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// How many requests before a refused one, and how many after it, are its neighbours.
const NEIGHBOURS: u64 = 15;
/// How many refused neighbours show a rate limit.
const MIN_REFUSED_NEIGHBOURS: usize = 4;
const REMEMBERED: usize = 1_024;

#[derive(Default)]
pub(super) struct Throttling {
    sent: AtomicU64,
    refused: Mutex<BTreeSet<u64>>,
}

impl Throttling {
    /// Numbers a request that is about to be sent.
    pub(super) fn number(&self) -> u64 {
        self.sent.fetch_add(1, Relaxed)
    }

    /// Notes that request `number` was refused, and says whether that shows a rate limit.
    pub(super) fn note(&self, number: u64) -> bool {
        let mut refused = self.refused.lock();
        let near = refused.range(number.saturating_sub(NEIGHBOURS)..=number + NEIGHBOURS).count();
        refused.insert(number);
        if refused.len() > REMEMBERED {
            refused.pop_first();
        }
        near >= MIN_REFUSED_NEIGHBOURS
    }
}

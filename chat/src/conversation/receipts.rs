//! What an agent has seen, as its tools recorded it.

use crate::{Entry, History, Text};

/// The receipts of the results that a model could read when it made a call.
///
/// A tool adds a receipt to a result to record what it showed, such as the hash of a file. Receipts
/// are part of the conversation, so they survive a restart and follow a fork. One is lost with its
/// result's text: when that is clipped, trimmed or summarised.
#[derive(Debug, Clone, Default)]
pub struct Receipts {
    pub(crate) history: Option<History>,
    /// Those of the changes that the call's own step made before it, oldest first.
    pub(crate) step: Vec<Text>,
}

impl Receipts {
    /// The receipts, newest first.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let earlier =
            self.history.iter().flat_map(|history| history.outline().iter().rev()).filter_map(
                |entry| match entry {
                    Entry::Result(result) => result.receipt.as_deref(),
                    Entry::User { .. } | Entry::Reply(_) => None,
                },
            );
        self.step.iter().rev().map(|receipt| &**receipt).chain(earlier)
    }
}

/// Takes receipts oldest first.
impl From<Vec<Text>> for Receipts {
    fn from(step: Vec<Text>) -> Self {
        Self { step, ..Self::default() }
    }
}

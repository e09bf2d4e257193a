//! What a store can refuse.

use oda_chat::{Error, ErrorKind};

/// Why a store did not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another process has the store open.
    #[error("the store at {0} is in use by another process; stop that one or use another store")]
    Locked(String),
    /// A later version of Oda wrote the store. It was left untouched.
    #[error("the store has format {found}, but this version reads up to {supported}; upgrade Oda")]
    NewerFormat {
        /// The store's format.
        found: u32,
        /// The newest format that this version reads.
        supported: u32,
    },
    /// Stored bytes are not what was written.
    #[error("the store is damaged: {0}; restore it from a backup")]
    Damaged(String),
    /// A copy into the store was cut short, so it lacks some of its chats.
    #[error("the store holds an unfinished copy; run the copy or `oda migrate` again to finish it")]
    PartialCopy,
    /// The disk or database failed. A write that got this may or may not have been kept.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The writer's epoch or position is out of date, so nothing was written.
    #[error("the chat has another owner now")]
    Stale,
    /// The owner already has a tree under this key, so nothing was written.
    #[error("a chat with this key exists")]
    KeyTaken,
}

impl StoreError {
    pub(crate) fn read_only() -> Self {
        Self::Unavailable("it was opened for reading only".into())
    }

    pub(crate) fn closed() -> Self {
        Self::Unavailable("it has been closed".into())
    }
}

/// A store's error, which is worded as a clause, with a capital and a full stop.
pub fn sentence(clause: impl ToString) -> String {
    let mut text = clause.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if !text.ends_with(['.', '?', '!']) {
        text.push('.');
    }
    text
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::Locked(_) => ErrorKind::Locked,
            StoreError::NewerFormat { .. } => ErrorKind::NewerFormat,
            StoreError::Damaged(_) | StoreError::PartialCopy => ErrorKind::Damaged,
            StoreError::KeyTaken => ErrorKind::Conflict,
            _ => ErrorKind::Unavailable,
        };
        kind.because(sentence(error))
    }
}

//! The one error that a caller gets.

use oda_chat::{Refusal, RefusalKind};
use oda_persistence::StoreError;
use serde::{Deserialize, Serialize};

/// Why a call did not succeed. It displays as one line that says what happened.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is wrong.
    Invalid,
    /// A slash command was refused. The message is the chat's reply.
    CommandRefused,
    /// Past a limit on a size.
    TooLarge,
    /// Past a limit on a count.
    TooMany,
    /// There is no such thing, or it is another user's.
    NotFound,
    /// The request is someone else's to decide.
    Forbidden,
    /// It was already settled otherwise.
    Conflict,
    /// An idempotency key came again with other content.
    KeyReused,
    /// The runtime is too busy. Nothing was done, so try again soon.
    Overloaded,
    /// The store failed or the chat was restarting. A write may or may not have been kept, so
    /// repeat it under the same idempotency key.
    Unavailable,
    /// The runtime is shutting down.
    ShuttingDown,
    /// Stored data is damaged, or the chat kept panicking and was set aside.
    Damaged,
    /// Another process has the store open, or holds what this call needs.
    Locked,
    /// A later version of Oda wrote the store.
    NewerFormat,
    /// The team or the builder's settings are wrong.
    Config,
}

impl ErrorKind {
    /// A stable name for it, in snake case.
    pub fn code(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::CommandRefused => "command_refused",
            Self::TooLarge => "too_large",
            Self::TooMany => "too_many",
            Self::NotFound => "not_found",
            Self::Forbidden => "forbidden",
            Self::Conflict => "conflict",
            Self::KeyReused => "key_reused",
            Self::Overloaded => "overloaded",
            Self::Unavailable => "unavailable",
            Self::ShuttingDown => "shutting_down",
            Self::Damaged => "damaged",
            Self::Locked => "locked",
            Self::NewerFormat => "newer_format",
            Self::Config => "config",
        }
    }

    pub(crate) fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

/// A store's error, which is worded as a clause, with a capital and a full stop.
pub(crate) fn sentence(clause: impl ToString) -> String {
    let mut text = clause.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if !text.ends_with(['.', '?', '!']) {
        text.push('.');
    }
    text
}

impl Error {
    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn no_such_chat() -> Self {
        ErrorKind::NotFound.because("There is no such chat.")
    }

    pub(crate) fn helper_alone() -> Self {
        ErrorKind::Invalid.because("A helper is deleted only with its chat.")
    }

    pub(crate) fn shutting_down() -> Self {
        ErrorKind::ShuttingDown.because("The runtime is shutting down.")
    }
}

#[doc(hidden)]
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal.kind {
            RefusalKind::Invalid => ErrorKind::Invalid,
            RefusalKind::Command => ErrorKind::CommandRefused,
            RefusalKind::TooLarge => ErrorKind::TooLarge,
            RefusalKind::TooMany => ErrorKind::TooMany,
            RefusalKind::NotFound => ErrorKind::NotFound,
            RefusalKind::Forbidden => ErrorKind::Forbidden,
            RefusalKind::Conflict => ErrorKind::Conflict,
            RefusalKind::KeyReused => ErrorKind::KeyReused,
        };
        kind.because(refusal.message)
    }
}

#[doc(hidden)]
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::Locked(_) => ErrorKind::Locked,
            StoreError::NewerFormat { .. } => ErrorKind::NewerFormat,
            StoreError::Damaged(_) => ErrorKind::Damaged,
            StoreError::KeyTaken => ErrorKind::Conflict,
            _ => ErrorKind::Unavailable,
        };
        kind.because(sentence(error))
    }
}

impl From<oda_chat::InvalidId> for Error {
    fn from(_: oda_chat::InvalidId) -> Self {
        ErrorKind::NotFound.because("Nothing has that id.")
    }
}

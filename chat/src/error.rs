//! The one error that a caller gets.

use serde::{Deserialize, Serialize};
use serde_json::Value;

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
#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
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
        self.into()
    }

    #[doc(hidden)]
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

impl Error {
    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn no_such_chat() -> Self {
        ErrorKind::NotFound.because("There is no such chat.")
    }

    #[doc(hidden)]
    pub fn no_such_request() -> Self {
        ErrorKind::NotFound.because("There is no such request.")
    }

    #[doc(hidden)]
    pub fn shutting_down() -> Self {
        ErrorKind::ShuttingDown.because("The runtime is shutting down.")
    }
}

impl From<crate::InvalidId> for Error {
    fn from(_: crate::InvalidId) -> Self {
        ErrorKind::NotFound.because("Nothing has that id.")
    }
}

/// Refuses JSON that an event or a snapshot could hold but not be read back with, since the reader
/// bounds its recursion.
pub(crate) fn check_depth(what: &str, json: &Value) -> Result<(), Error> {
    const MOST_LEVELS: usize = 64;
    fn fits(json: &Value, levels: usize) -> bool {
        match json {
            Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
            Value::Object(items) => levels > 0 && items.values().all(|item| fits(item, levels - 1)),
            _ => true,
        }
    }
    if fits(json, MOST_LEVELS) {
        return Ok(());
    }
    Err(ErrorKind::Invalid.because(format!("{what} is nested more than {MOST_LEVELS} deep.")))
}

/// Refuses `what` if it is larger than the limit called `name`.
pub(crate) fn check_size(what: &str, bytes: usize, name: &str, limit: usize) -> Result<(), Error> {
    if bytes <= limit {
        return Ok(());
    }
    let message = format!("{what} has {bytes} bytes, past the limit of {limit} ({name}).");
    Err(ErrorKind::TooLarge.because(message))
}

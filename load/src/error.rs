//! What stops a load test, and what fails one of its chats.

use std::borrow::Cow;

/// Why a load test has no result. It displays as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The scenario file or a setting is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The target cannot be reached, refuses a token, or failed the warm-up.
    #[error("{0}")]
    Target(String),
    /// This machine cannot make the load, as with too low a limit on open files.
    #[error("{0}")]
    Machine(String),
    /// The runtime did not start.
    #[error(transparent)]
    Runtime(#[from] oda::Error),
}

/// Something that went wrong for one chat.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Cow<'static, str>,
    pub(crate) detail: String,
}

impl Fault {
    pub(crate) fn new(kind: impl Into<Cow<'static, str>>, detail: impl Into<String>) -> Self {
        Self { kind: kind.into(), detail: detail.into() }
    }

    pub(crate) fn in_chat(self, chat: oda::ChatId) -> Self {
        Self { detail: format!("{} (chat {chat})", self.detail), ..self }
    }
}

impl From<oda::Error> for Fault {
    fn from(error: oda::Error) -> Self {
        Self::new(error.kind().code(), error.to_string())
    }
}

/// The start of `text`, quoted, for a message.
pub(crate) fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(160)];
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}

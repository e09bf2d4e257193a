//! How a model request fails.

use std::time::Duration;

use oda_chat::Usage;

/// A failed attempt at a reply. Its text is shown to the person, so it holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// What can be done about it.
    pub kind: ModelErrorKind,
    /// What happened.
    pub message: String,
    /// The least time that the server asked to be left alone for.
    pub retry_after: Option<Duration>,
    /// What the server said that the attempt used before it failed.
    pub usage: Usage,
    /// Whether the server said that it has too much to do.
    pub(crate) is_overload: bool,
}

/// What can be done about a [`ModelError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// Try again.
    Transient,
    /// Wait for as long as it takes, and slow down every chat on this model.
    RateLimited,
    /// The conversation does not fit: compact it.
    Overflow,
    /// Trying again will not help.
    Fatal,
    /// The provider's safety system stopped the request. It goes to no fallback either.
    Blocked,
}

impl ModelError {
    /// An error with no hint of when to retry.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            retry_after: None,
            usage: Usage::default(),
            is_overload: false,
        }
    }

    /// Adds the server's hint.
    #[must_use]
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// Whether the server wants fewer requests.
    pub(crate) fn is_refusal(&self) -> bool {
        match self.kind {
            ModelErrorKind::RateLimited => true,
            ModelErrorKind::Transient => self.is_overload || self.retry_after.is_some(),
            ModelErrorKind::Overflow | ModelErrorKind::Fatal | ModelErrorKind::Blocked => false,
        }
    }
}

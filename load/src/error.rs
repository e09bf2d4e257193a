//! What stops a load test, and what fails one of its chats.

use std::borrow::Cow;

use rustix::io::Errno;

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

/// Begins the kind of an error after which the same thing was tried again.
pub(crate) const RETRIED: &str = "retried_";

/// Something that went wrong for one chat.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) kind: Cow<'static, str>,
    pub(crate) detail: String,
    pub(crate) scope: Scope,
}

/// How much a [`Failure`] ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// One try. The next may succeed.
    Request,
    Chat,
    /// The whole run: the target is dead.
    Run,
}

impl Failure {
    pub(crate) fn new(kind: impl Into<Cow<'static, str>>, detail: impl Into<String>) -> Self {
        Self { kind: kind.into(), detail: detail.into(), scope: Scope::Chat }
    }

    pub(crate) fn transient(kind: &'static str, detail: impl Into<String>) -> Self {
        Self { scope: Scope::Request, ..Self::new(kind, detail) }
    }

    pub(crate) fn retried(self) -> Self {
        Self { kind: format!("{RETRIED}{}", self.kind).into(), ..self }
    }

    pub(crate) fn in_chat(self, chat: oda::ChatId) -> Self {
        match self.scope {
            Scope::Run => self,
            _ => Self { detail: format!("{} (chat {chat})", self.detail), ..self },
        }
    }

    /// What to tell the user, if the failure is this machine's and says nothing of the target.
    pub(crate) fn exhaustion(&self) -> Option<&'static str> {
        let is = |error: Errno| self.detail.contains(&error.to_string());
        if is(Errno::MFILE) || is(Errno::NFILE) {
            Some(
                "The limit on open files was reached. Raise it with `ulimit -n`, or run fewer chats.",
            )
        } else {
            is(Errno::ADDRNOTAVAIL).then_some("This machine ran out of ports. Run fewer chats.")
        }
    }
}

impl From<oda::Error> for Failure {
    fn from(error: oda::Error) -> Self {
        Self::new(error.kind().code(), error.to_string())
    }
}

/// The start of `text`, quoted, for a message.
pub(crate) fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(160)];
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}

pub(crate) fn invalid(problem: impl ToString) -> Error {
    Error::Invalid(problem.to_string())
}

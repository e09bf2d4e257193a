//! Why the rules turn an action down.

use serde_json::Value;

/// An action that changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The kind of cause.
    pub kind: RefusalKind,
    /// One line for a person.
    pub message: String,
}

/// The kinds of [`Refusal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalKind {
    /// The input makes no sense here.
    Invalid,
    /// A slash command was refused.
    Command,
    /// Past a limit on a size.
    TooLarge,
    /// Past a limit on a count.
    TooMany,
    /// The thing named does not exist, as far as this user can know.
    NotFound,
    /// It exists, but is someone else's to do.
    Forbidden,
    /// It was already settled otherwise.
    Conflict,
    /// An idempotency key came again with other content.
    KeyReused,
}

impl RefusalKind {
    pub(crate) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}

/// Refuses JSON that an event or a snapshot could hold but not be read back with, since the reader
/// bounds its recursion.
pub(crate) fn check_depth(what: &str, json: &Value) -> Result<(), Refusal> {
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
    Err(RefusalKind::Invalid.because(format!("{what} is nested more than {MOST_LEVELS} deep.")))
}

/// Refuses `what` if it is larger than the limit called `name`.
pub(crate) fn check_size(
    what: &str,
    bytes: usize,
    name: &str,
    limit: usize,
) -> Result<(), Refusal> {
    if bytes <= limit {
        return Ok(());
    }
    let message = format!("{what} has {bytes} bytes, past the limit of {limit} ({name}).");
    Err(RefusalKind::TooLarge.because(message))
}

//! Turns redb's errors and panics into a store's errors.

use std::cell::Cell;
use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::StoreError;

pub(super) fn fault(error: impl Into<redb::Error>) -> StoreError {
    use redb::Error;
    match error.into() {
        Error::Io(error)
            if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
        {
            StoreError::Damaged(error.to_string())
        }
        Error::Io(error) => StoreError::Unavailable(error.to_string()),
        Error::Corrupted(what) => StoreError::Damaged(what),
        error @ (Error::TableDoesNotExist(_)
        | Error::TableTypeMismatch(_)
        | Error::TypeDefinitionChanged(_)
        | Error::TableIsMultimap(_)
        | Error::UpgradeRequired(_)) => StoreError::Damaged(error.to_string()),
        error => StoreError::Unavailable(error.to_string()),
    }
}

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Runs work on a file that may be damaged. redb trusts the pages that it reads and panics on
/// nonsense, so here a panic is reported as damage, and is kept from the process's panic hook.
pub(super) fn contain<T>(work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    static HOOK: Once = Once::new();
    if !std::thread::panicking() {
        HOOK.call_once(|| {
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |info| match CONTAINED.get() {
                true => tracing::debug!(%info, "a page of the store could not be read"),
                false => previous(info),
            }));
        });
    }
    let outer = CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(outer);
    outcome.unwrap_or_else(|_| Err(StoreError::Damaged("a page cannot be read".into())))
}

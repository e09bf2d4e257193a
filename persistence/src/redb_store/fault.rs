//! Turns redb's errors and panics into a store's errors.

use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};

use crate::StoreError;

pub(crate) fn fault(error: impl Into<redb::Error>) -> StoreError {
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

/// Calls redb, which trusts the pages that it reads and can panic on a damaged one. Such a panic
/// becomes [`StoreError::Damaged`], after the process's panic hook has seen it.
///
/// Keep Oda's own logic out of `call`, or a bug in it would be blamed on the disk.
pub(crate) fn guard<T>(call: impl FnOnce() -> Result<T, redb::Error>) -> Result<T, StoreError> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(outcome) => outcome.map_err(fault),
        Err(_) => Err(damaged_page()),
    }
}

/// Damage to a page, which rebuilding the tables ends or pins on the trees that it touched.
pub(crate) fn damaged_page() -> StoreError {
    StoreError::Damaged("a page cannot be read".into())
}

/// Whether it is damage to the one row or tree that was asked for.
pub(crate) fn is_local_damage(error: &StoreError) -> bool {
    matches!(error, StoreError::Damaged(_)) && *error != damaged_page()
}

/// What callers are told after a panic in Oda's own code.
pub(crate) fn bug() -> StoreError {
    StoreError::Unavailable("it panicked, which is a bug in Oda and not damage".into())
}

//! Turns the driver's errors into a store's errors.

use std::error::Error;

use tokio_postgres::error::SqlState;

use crate::StoreError;

pub(super) fn failure(error: &tokio_postgres::Error) -> StoreError {
    let message = format!("PostgreSQL: {}", cause(error));
    match error.code() {
        Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => {
            StoreError::Damaged(message)
        }
        _ => StoreError::Unavailable(message),
    }
}

/// One line, without the server's details, which quote stored values.
pub(super) fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().replace('\n', " "),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

//! Disks and databases for tests.

#[cfg(unix)]
mod postgres;

#[cfg(unix)]
pub use self::postgres::TestPostgres;
pub use crate::redb_store::simulated::SimulatedDisk;

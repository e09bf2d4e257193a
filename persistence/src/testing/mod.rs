//! Disks and databases for tests.

#[cfg(unix)]
mod pgbouncer;
#[cfg(unix)]
mod postgres;

#[cfg(unix)]
pub use self::pgbouncer::TestPgBouncer;
#[cfg(unix)]
pub use self::postgres::TestPostgres;
pub use crate::redb_store::simulated::SimulatedDisk;

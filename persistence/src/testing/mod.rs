//! Disks and databases for tests.

mod disk;
#[cfg(unix)]
mod pgbouncer;
#[cfg(unix)]
mod postgres;

pub use self::disk::SimulatedDisk;
#[cfg(unix)]
pub use self::pgbouncer::TestPgBouncer;
#[cfg(unix)]
pub use self::postgres::TestPostgres;

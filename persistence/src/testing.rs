//! Disks and databases for tests.

pub use crate::redb_store::simulated::SimulatedDisk;

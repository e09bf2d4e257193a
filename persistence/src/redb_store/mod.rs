//! The embedded store, a log-structured design on two redb databases.
//!
//! A commit goes to the `journal`, which is the write-ahead log, and then into a `memtable`. A
//! checkpoint moves a memtable to the `tables`. A read lays the memtables over the tables.
//! `docs/storage.md` describes the files and invariants.
//!
//! Each module uses only those before it: `fault`, `codec`, `pages`, `tables`, `files`,
//! `memtable`, `journal`, `read`, `write`, `upkeep`, `store`.

mod codec;
pub(crate) mod fault;
pub(crate) mod files;
mod journal;
mod memtable;
mod pages;
mod read;
mod store;
pub(crate) mod tables;
mod upkeep;
pub(crate) mod write;

pub use self::store::RedbStore;
pub use self::upkeep::verify::Verification;

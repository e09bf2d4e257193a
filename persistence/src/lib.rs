//! Durable storage for trees of append-only logs. Records are opaque bytes here.

mod append;
mod error;
mod inventory;
mod records;
mod redb_store;
mod store;
#[cfg(feature = "testing")]
pub mod testing;

pub use append::{Append, Blob, Head, LogWrite, NewTree, RequestChange, Totals};
pub use error::StoreError;
pub use inventory::{Contents, Inventory};
pub use records::Records;
pub use redb_store::{RedbStore, Verification};
pub use store::{
    Claim, Digest, Epoch, LogId, RequestKey, Snapshot, Store, StoredRequest, StoredTree, TreeId,
};

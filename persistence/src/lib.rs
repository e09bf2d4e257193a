//! Durable storage for trees of append-only logs. Records are opaque bytes here.

mod append;
mod error;
mod records;
mod store;

pub use append::{Append, Blob, Head, LogWrite, NewTree, RequestChange, Totals};
pub use error::StoreError;
pub use records::Records;
pub use store::{
    Claim, Digest, Epoch, LogId, RequestKey, Snapshot, Store, StoredRequest, StoredTree, TreeId,
};

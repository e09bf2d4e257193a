//! Durable storage for trees of append-only logs. Records are opaque bytes here.

mod append;
mod backend;
mod copy;
mod error;
mod ids;
mod inventory;
mod peers;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
mod redb_store;
mod segment;
#[cfg(feature = "testing")]
pub mod testing;

pub use append::{Append, Blob, Head, LogWrite, NewTree, RequestChange};
pub use backend::{Backend, Claim, Listed, Snapshot, StoredRequest, StoredTree};
pub use copy::{Copied, CopyError, check_not_partial, compare_stores, copy_store};
pub use error::{StoreError, sentence};
pub use ids::{Digest, Epoch, LogId, RequestKey, TreeId};
pub use inventory::{Contents, Inventory};
pub use oda_chat::Usage;
pub use peers::{MAX_DATAGRAM_BYTES, MAX_MESSAGE_BYTES, NodeId, PeerEvent, Peers, Tip};
#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
pub use records::Records;
pub use redb_store::{RedbStore, Verification};

//! The store that any number of nodes share. `docs/storage.md` describes its tables and leases.

mod batch;
mod connect;
mod database;
mod fault;
mod link;
mod mailbox;
mod messages;
mod node;
mod rows;
mod schema;
mod store;

pub use self::store::PostgresStore;

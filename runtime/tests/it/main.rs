//! The runtime through its public handles, on real stores.

mod chats;
mod embedding;
mod faults;
mod helpers;
mod memory;
mod old_stores;
#[cfg(unix)]
mod postgres;
mod restarts;
mod spans;
mod streams;
mod support;
mod tools;
mod upkeep;

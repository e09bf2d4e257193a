//! The runtime through its public handles, on real stores.

mod chats;
mod embedding;
mod faults;
mod helpers;
mod old_stores;
mod restarts;
mod spans;
mod streams;
mod support;
mod tools;

//! Reading: the memtables laid over the tables.

pub(crate) mod pool;
mod search;
pub(crate) mod view;

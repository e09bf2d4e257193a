//! The commands that look after the team file and the stores.

pub(crate) mod check;
pub(crate) mod migrate;
pub(crate) mod store;

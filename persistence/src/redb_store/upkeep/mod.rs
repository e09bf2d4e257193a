//! Looking after a store: reading it from another process, copying it and checking it.

pub(crate) mod copy;
pub(crate) mod read_only;
pub(crate) mod verify;

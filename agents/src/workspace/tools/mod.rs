//! The tools, one to a file, and what they share.

pub(super) mod change;
pub(super) mod edit;
pub(super) mod list;
pub(super) mod operation;
pub(super) mod read;
pub(super) mod search;
pub(super) mod shell;
pub(super) mod write;

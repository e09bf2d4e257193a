//! Writing: claims, group commits to the journal, checkpoints and recovery.

pub(crate) mod checkpoint;
mod claims;
pub(crate) mod engine;
pub(crate) mod threads;
pub(crate) mod writer;

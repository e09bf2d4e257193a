//! Writing: claims, group commits to the journal, checkpoints, erasure and recovery.

pub(crate) mod checkpoint;
mod claims;
pub(crate) mod engine;
mod erasure;
pub(crate) mod open;
pub(crate) mod rebuild;
pub(crate) mod threads;
pub(crate) mod writer;

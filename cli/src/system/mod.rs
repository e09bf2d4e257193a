//! The operating system: standard input, signals, the terminal and folders.

pub(crate) mod folders;
pub(crate) mod hangup;
pub(crate) mod input;
pub(crate) mod signals;

//! The store's files, on a real disk or a simulated one.

pub(crate) mod access;
pub(crate) mod disk;
pub(crate) mod folder;
pub(crate) mod inspect;
pub(crate) mod reserve;

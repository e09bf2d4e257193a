//! redb's pages, seen from outside redb, for three things that it does not offer: checking each
//! page as it is read, reading past a damaged one, and finding the free ones.

pub(crate) mod checked;
mod free;
pub(crate) mod layout;
pub(crate) mod walk;

//! Between the rules and the store: encoding, the order of commit, and reading logs back.

pub(crate) mod encoding;
mod ledger;
pub(crate) mod recovery;

pub(crate) use ledger::{Ledger, Release};

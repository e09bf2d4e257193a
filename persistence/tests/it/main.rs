//! The stores, tested through their public interface.

mod contract;
mod copy;
mod crashes;
mod damage;
mod erasure;
mod folder;
mod model;
mod old_journals;
#[cfg(feature = "postgres")]
mod old_postgres;
#[cfg(feature = "postgres")]
mod postgres;
mod support;

//! The stores, tested through their public interface.

mod contract;
mod copy;
mod crashes;
mod folder;
mod model;
#[cfg(feature = "postgres")]
mod postgres;
mod support;

//! The stores, tested through their public interface.

mod contract;
mod crashes;
mod folder;
mod model;
mod support;

//! Reaching a model server: its address, the connection and the exchange.

pub(super) mod body;
pub(super) mod budgets;
pub(super) mod connect;
pub(super) mod endpoint;
pub(super) mod transport;

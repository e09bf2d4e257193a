//! JSON that is looked at without being parsed whole, and the schemas that describe it.

pub(crate) mod members;
#[cfg(feature = "providers")]
pub(crate) mod nesting;
pub(crate) mod schema;
pub(crate) mod types;

//! What an Oda agent is made of: models, tools and teams.
//!
//! Depend on the crate `oda`, which re-exports all of this that is stable.

mod agent;
#[cfg(any(feature = "mcp", feature = "workspace"))]
mod child;
mod context;
#[doc(hidden)]
pub mod internal;
mod json;
#[cfg(feature = "providers")]
mod lines;
#[cfg(feature = "mcp")]
pub mod mcp;
pub mod model;
#[cfg(feature = "providers")]
pub mod provider;
#[cfg(feature = "team-file")]
pub mod team;
mod text;
pub mod tool;
#[cfg(feature = "workspace")]
pub mod workspace;

pub use agent::Agent;
pub use context::ChatInfo;

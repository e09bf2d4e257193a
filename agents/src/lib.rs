//! What an Oda agent is made of: models, tools and teams.

mod agent;
#[cfg(any(feature = "mcp", feature = "workspace"))]
mod child;
mod context;
#[cfg(feature = "mcp")]
pub mod mcp;
pub mod model;
#[cfg(feature = "providers")]
pub mod provider;
#[cfg(feature = "team-file")]
pub mod team;
pub mod tool;
#[cfg(feature = "workspace")]
pub mod workspace;

pub use agent::{Agent, AgentDefinition, AnswerFormat, Instructions};
pub use context::{Blobs, ChatInfo};

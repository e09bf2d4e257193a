//! What an Oda agent is made of: models, tools and teams.

mod agent;
#[cfg(feature = "workspace")]
mod child;
mod context;
pub mod model;
#[cfg(feature = "providers")]
pub mod provider;
pub mod tool;
#[cfg(feature = "workspace")]
pub mod workspace;

pub use agent::{Agent, AgentDefinition, AnswerFormat, Instructions};
pub use context::{Blobs, ChatInfo};

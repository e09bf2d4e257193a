//! What an Oda agent is made of: models, tools and teams.

mod agent;
mod context;
pub mod model;
pub mod tool;

pub use agent::{Agent, AgentDefinition, AnswerFormat, Instructions};
pub use context::{Blobs, ChatInfo};

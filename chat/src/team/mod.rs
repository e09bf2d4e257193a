//! What the rules are told of the agents, their tools and their limits.

mod access;
mod limits;
mod roster;
mod verdict;

pub(crate) use access::Permission;
pub use access::{Access, Asks, Grant, ToolKind, ToolSpec, ToolTraits};
pub use limits::Limits;
pub use roster::{Env, ModelFacts, Profile, Roster};
pub use verdict::Verdict;

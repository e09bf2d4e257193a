//! What Oda's other crates, tests and benchmarks need of this one. `oda` re-exports none of it,
//! and it may change in any release.

pub use crate::agent::{AgentDefinition, AnswerFormat, Instructions, definition};
pub use crate::context::{Blobs, chat_info};
pub use crate::model::request::{Setup, model_request};
#[cfg(feature = "providers")]
pub use crate::provider::{format::FORMATS, formats::read_recording};
pub use crate::tool::context::{Protected, cancellation, tool_context};
pub use crate::tool::fit::fit_arguments;

//! A runtime for teams of LLM agents that loses nothing to a crash.
//!
//! Describe an [`Agent`], start a [`Runtime`], and talk to a [`Chat`]. Whatever a call
//! acknowledges is on disk, so a review can be answered days later, after any number of restarts.
//!
//! ```
//! use oda::{Agent, Decision, Pause, Runtime, model::DemoModel};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let oda = Runtime::builder().agent(Agent::new("main", DemoModel)).data(&folder).start().await?;
//! let chat = oda.open_chat().await?;
//! chat.send("/plan Refund order 1042").await?;
//! if let Pause::Review(review) = chat.paused().await? {
//!     println!("{}", review.subject());
//!     oda.decide(review.id, Decision::approve()).await?;
//! }
//! assert!(matches!(chat.paused().await?, Pause::Ended(_)));
//! oda.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! # Cargo features
//!
//! | feature | adds |
//! |---|---|
//! | `providers` (default) | `provider`: models behind HTTP, in the formats of OpenAI and Anthropic |
//! | `workspace` | `workspace`: file and shell tools, and their sandbox |
//! | `mcp` | `mcp`: the tools of Model Context Protocol servers. It turns on `providers` |
//! | `team-file` | `team` and `Builder::team`: teams in TOML. It turns on the three above |
//! | `postgres` | `Builder::postgres` and `Store::connect`: a store that many nodes share |
//! | `schema` | `schemars::JsonSchema` for events, requests and views |

#![cfg_attr(not(feature = "testing"), expect(unreachable_pub, reason = "exported for testing"))]

// From the top layer down. Each imports only those below it.
mod start;

mod handle;

mod cluster;

mod actors;

mod jobs;

mod services;

mod feed;

mod storage;

mod protocol;

pub use handle::{Chat, Copied, NewChat, Page, Runtime, Store, Subscription, Update, Verification};
#[cfg(feature = "mcp")]
pub use oda_agents::mcp;
pub use oda_agents::model::{self, Model, SharedModel};
#[cfg(feature = "providers")]
pub use oda_agents::provider;
#[cfg(feature = "team-file")]
pub use oda_agents::team;
pub use oda_agents::tool::{
    self, Json, Tool, ToolContext, ToolError, ToolOutput, tool, tool_with_context,
};
#[cfg(feature = "workspace")]
pub use oda_agents::workspace;
pub use oda_agents::{Agent, ChatInfo};
pub use oda_chat::{
    Access, Asks, Attachment, Author, COMMANDS, CallId, CallOutcome, CallRef, ChatId, ChatSummary,
    ChatView, Choice, CommandInfo, Decision, Delivery, Digest, Draft, Entry, Error, ErrorKind,
    Event, File, Grant, Helper, HelperStatus, History, InvalidId, Limits, Message, Mode,
    NoticeCause, Opening, Outcome, Pause, Record, Reply, Request, RequestId, RequestKind, Spent,
    Standing, Status, Stop, Text, ToolCall, ToolKind, ToolResult, ToolSpec, ToolTraits, TurnEnd,
    Usage, Verdict,
};
pub use services::Stats;
pub use services::hooks::{RequestNotification, ToolUse, TurnNotification};
pub use start::Builder;

/// The earlier name of [`RequestNotification`].
#[deprecated = "use `RequestNotification`"]
pub type RequestOpened = RequestNotification;
/// The earlier name of [`TurnNotification`].
#[deprecated = "use `TurnNotification`"]
pub type TurnEnded = TurnNotification;

#[doc(hidden)]
pub use oda_chat::{Detail, HiddenDetails, Viewer, command_name, command_name_among};
#[doc(hidden)]
pub use services::FairSemaphore;

/// Implements [`Model`] and [`Tool`].
pub use async_trait::async_trait;
/// The content of a [`File`], or of a stored result.
#[doc(no_inline)]
pub use bytes::Bytes;

/// What a simulation replaces, and what its checkers read the store with.
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing {
    pub use crate::jobs::{JobRunner, Reporter, Scope};
    pub use crate::services::Clock;
    pub use crate::storage::encoding::{decode, decode_record, log_id, tree_id};
    pub use crate::storage::recovery::{fold, message_text};
}

//! The rules of an Oda chat, with no I/O.
//!
//! A [`State`] is the fold of one chat's [`Event`]s. A [`Tree`] holds a chat and its running
//! helpers. It takes an [`Action`] from outside or the [`Input`] that a finished job brings, and
//! gives back events to commit and [`Effect`]s to carry out. Time is passed in.

mod conversation;
mod error;
mod ids;
mod log;
mod protocol;
mod rules;
mod state;
mod team;
mod text;
mod tree;
mod users;

pub use conversation::*;
pub use error::{Error, ErrorKind};
pub use ids::{CallId, CallRef, ChatId, Digest, InvalidId, RequestId};
pub use log::*;
pub use protocol::*;
pub use rules::builtin::{READ_OUTPUT, builtin_tools, check_tool_name};
pub use state::{ApprovedPreview, State};
pub use team::*;
pub use text::Text;
pub use tree::{PendingSwitch, Tree};
pub use users::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

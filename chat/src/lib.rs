//! The rules of an Oda chat, with no I/O.
//!
//! A [`State`] is the fold of one chat's [`Event`]s. A [`Tree`] holds a chat and its running
//! helpers. It takes an [`Action`] from outside or the [`Input`] that a finished job brings, and
//! gives back events to commit and [`Effect`]s to carry out. Time is passed in.

mod access;
mod attachment;
mod builtin;
mod command;
mod error;
mod event;
mod history;
mod ids;
mod input;
mod limits;
mod output;
mod partial;
mod receipts;
mod request;
mod roster;
mod rules;
mod shown;
mod state;
mod tree;
mod view;

pub use access::{Access, Asks, Grant, ToolKind, ToolSpec, ToolTraits};
pub use attachment::{Attachment, File};
pub use builtin::{READ_OUTPUT, builtin_tools, check_tool_name};
pub use command::{COMMANDS, CommandInfo, command_name, command_name_among};
pub use error::{Refusal, RefusalKind};
pub use event::{
    Delivery, Event, HelperStatus, Message, Mode, NoticeCause, Opening, Outcome, Record, Spent,
    TurnEnd,
};
pub use history::{Author, CallOutcome, Entry, History, Reply, Stop, ToolCall, ToolResult, Usage};
pub use ids::{CallId, CallRef, ChatId, Digest, InvalidId, RequestId};
pub use input::{Action, CallEnd, Draft, IdempotencyKey, Input, ModelFailure, Verdict, Vetting};
pub use limits::Limits;
pub use output::{Attempt, Effect, Job, Notification, Output, Work};
pub use partial::PartialOutput;
pub use receipts::Receipts;
pub use request::{Choice, Decision, Request, RequestKind};
pub use roster::{Env, ModelFacts, Profile, Roster};
pub use shown::Shown;
pub use state::State;
pub use tree::Tree;
pub use view::{ChatSummary, ChatView, Helper, Pause, Standing, Status};

/// Text that events, histories and requests share without copying.
pub type Text = std::sync::Arc<str>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The first words of `text`, on one line.
fn first_words(text: &str) -> Text {
    const TITLE_BYTES: usize = 60;
    let text = text.trim_start();
    let start = &text[..text.floor_char_boundary(TITLE_BYTES)];
    let line = start.split(char::is_control).next().unwrap_or_default();
    let cut_in_a_word = line.len() == start.len() && start.len() < text.len();
    let words = line.rsplit_once(' ').filter(|_| cut_in_a_word).map_or(line, |(words, _)| words);
    words.trim_end().into()
}

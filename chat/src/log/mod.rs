//! What a chat's log holds, and the views that are made of it.

mod event;
mod notification;
mod request;
mod values;
mod view;

pub use event::{Event, Record};
pub use notification::Notification;
pub(crate) use request::Form;
pub use request::{Choice, Decision, Request, RequestKind};
pub use values::{
    Delivery, HelperStatus, IdempotencyKey, Message, Mode, NoticeCause, Opening, Outcome, Spent,
    TurnEnd,
};
pub use view::{ChatSummary, ChatView, Helper, Pause, Standing, Status};

/// How the log has the two commands that switch the mode.
pub(crate) const ENTER_PLAN_MODE: &str = "/plan";
pub(crate) const LEAVE_PLAN_MODE: &str = "/plan off";

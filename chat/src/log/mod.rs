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
    Delivery, HelperStatus, Message, Mode, NoticeCause, Opening, Outcome, Spent, TurnEnd,
};
pub use view::{ChatSummary, ChatView, Helper, Pause, Standing, Status};

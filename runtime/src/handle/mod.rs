//! The public handles. They hold no rule of their own.

mod chat;
mod dispatch;
mod open;
mod runtime;
mod store;
mod subscription;
mod upkeep;

pub use chat::Chat;
pub(crate) use dispatch::{Dispatcher, Running};
pub use open::NewChat;
pub(crate) use open::workspace_text;
pub use runtime::Runtime;
pub use store::{Page, Store};
pub use subscription::{Subscription, Update};
pub use upkeep::{Copied, Verification};

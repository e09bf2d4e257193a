//! The public handles. They hold no rule of their own.

mod chat;
mod open;
mod runtime;
mod store;
mod subscription;
mod upkeep;

pub use chat::Chat;
pub use open::NewChat;
pub use runtime::Runtime;
pub use store::{Page, Store};
pub use subscription::{Subscription, Update};
pub use upkeep::{Copied, Verification};

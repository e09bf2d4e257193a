//! The public handles. They hold no rule of their own.

mod archive;
mod chat;
mod open;
mod runtime;
mod subscription;

pub use archive::{Archive, Page};
pub use chat::Chat;
pub use open::NewChat;
pub use runtime::Runtime;
pub use subscription::{Subscription, Update};

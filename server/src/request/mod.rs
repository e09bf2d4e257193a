//! Reading a request: its user, its parameters and its body.

mod body;
mod params;
mod session;
pub(crate) mod upload;

pub(crate) use body::{JsonBody, SMALL_BYTES, message_bytes, off_thread, text_bytes};
pub(crate) use params::{Ids, Params};
pub(crate) use session::{Counted, KEY_BYTES, Session};

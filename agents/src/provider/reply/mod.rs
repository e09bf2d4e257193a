//! Reading a response's body into a reply, in terms that all formats share.

mod assembler;
mod calls;
mod sse;
mod stop;
mod stream;

pub(super) use assembler::{Assembler, Phase};
pub(super) use calls::Fragment;
pub(super) use stop::Ending;
pub(super) use stream::{DecodeError, Decoder, ReplyStream};

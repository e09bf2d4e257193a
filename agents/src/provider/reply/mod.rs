//! Reading a response's body into a reply, in terms that all formats share.

mod assembler;
mod calls;
mod stop;
mod stream;

pub(super) use assembler::{Assembler, Phase};
pub(super) use calls::{Fragment, best_match};
pub(super) use stop::Ending;
pub(super) use stream::{DecodeError, Decoder, ReplyStream};

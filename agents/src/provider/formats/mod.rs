//! The wire formats. Each has a folder that writes its requests and decodes its events.

pub(super) mod anthropic;
mod chat;
pub(super) mod draft;
pub(super) mod preamble;
mod responses;

use oda_chat::Reply;

use super::failure;
use super::format::Format;
use super::reply::{Assembler, Decoder, ReplyStream};
use crate::model::ModelError;

pub(super) fn decoder(api: Format) -> Box<dyn Decoder> {
    match api {
        Format::OpenAi => Box::<chat::Reader>::default(),
        Format::OpenAiResponses => Box::<responses::Reader>::default(),
        Format::Anthropic => Box::<anthropic::Reader>::default(),
    }
}

/// Reads a recorded response body, given in any pieces, as it would be read from a server.
pub fn read_recording<'a>(
    api: Format,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Reply, ModelError> {
    let mut progress = ();
    let mut stream = ReplyStream::new(decoder(api), Assembler::new(&[], &mut progress));
    let fed = pieces.into_iter().try_for_each(|piece| stream.feed(piece));
    let reply = fed.and_then(|()| stream.finish(&"recording".into(), None));
    reply.map_err(|error| failure::present(error, "The recorded server", &[]))
}

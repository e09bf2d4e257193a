//! How much memory a request will take, known before any file is read.

use oda_chat::Entry;

use super::files::MAX_FILE_BYTES;
use crate::model::{Media, ModelRequest};

/// What a format writes around an entry, a call or a file.
const FRAMING_BYTES: usize = 160;

#[derive(Clone, Copy)]
pub(crate) struct Size {
    text_bytes: usize,
    file_bytes: usize,
}

impl Size {
    pub(crate) fn of(request: &ModelRequest, media: Media) -> Self {
        let (mut text_bytes, mut file_bytes) = (0, 0u64);
        for entry in request.history.iter() {
            text_bytes += entry.text().len() + FRAMING_BYTES * (1 + entry.attachments().len());
            if let Entry::Reply(reply) = entry {
                text_bytes += reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>();
                text_bytes += reply.replay.as_ref().map_or(0, |replay| replay.len());
            }
            let sent = entry.attachments().iter().filter(|file| media.check_kind(file).is_ok());
            file_bytes = sent.fold(file_bytes, |sum, file| sum.saturating_add(file.bytes));
        }
        Self { text_bytes, file_bytes: file_bytes.min(MAX_FILE_BYTES) as usize }
    }

    /// Enough for most bodies, with their escapes and base64.
    pub(crate) fn body_bytes(self, preamble_bytes: usize) -> usize {
        preamble_bytes + self.text_bytes / 2 * 3 + self.encoded_bytes()
    }

    /// While the body is written, the encoded files are held beside it.
    pub(crate) fn peak_bytes(self, preamble_bytes: usize) -> u64 {
        (self.body_bytes(preamble_bytes) + self.encoded_bytes()) as u64
    }

    fn encoded_bytes(self) -> usize {
        self.file_bytes.div_ceil(3) * 4
    }
}

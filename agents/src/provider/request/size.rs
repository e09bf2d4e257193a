//! How much memory writing some entries will take, known before any file is read.

use oda_chat::Entry;

use super::files::MAX_FILE_BYTES;
use crate::model::Media;

/// What a format writes around an entry, a call or a file.
const FRAMING_BYTES: usize = 160;

#[derive(Clone, Copy)]
pub(crate) struct Size {
    text_bytes: usize,
    /// Of the files, in base64.
    pub(crate) file_bytes: usize,
}

impl Size {
    /// `moved_bytes` is how much text the entries lack.
    pub(crate) fn of(entries: &[Entry], moved_bytes: usize, media: Media) -> Self {
        let (mut text_bytes, mut file_bytes) = (moved_bytes, 0u64);
        for entry in entries {
            text_bytes += entry.text().len() + FRAMING_BYTES * (1 + entry.attachments().len());
            if let Entry::Reply(reply) = entry {
                text_bytes += reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>();
                text_bytes += reply.replay.as_ref().map_or(0, |replay| replay.len());
            }
            let sent = entry.attachments().iter().filter(|file| media.check_kind(file).is_ok());
            file_bytes = sent.fold(file_bytes, |sum, file| sum.saturating_add(file.bytes));
        }
        Self { text_bytes, file_bytes: file_bytes.min(MAX_FILE_BYTES).div_ceil(3) as usize * 4 }
    }

    /// Enough for most JSON, with its escapes.
    pub(crate) fn json_bytes(self) -> usize {
        self.text_bytes / 2 * 3 + self.file_bytes
    }

    /// While the JSON is written, the files are held beside it.
    pub(crate) fn peak_bytes(self) -> u64 {
        (self.json_bytes() + self.file_bytes) as u64
    }
}

//! How much of a result or a report the model is shown at once.

use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;

use super::{Rules, builtin};
use crate::tree::ChatIndex;
use crate::{CallId, Digest, READ_OUTPUT, Text};

/// Room for the note that says how to read on.
const NOTE_BYTES: usize = 256;

/// The arguments of `read_output`.
#[derive(Deserialize)]
struct Page {
    offset: Option<usize>,
}

impl Rules<'_> {
    /// Fits a result into its share of what the step's earlier results have left.
    pub(super) fn clip_result(
        &mut self,
        at: ChatIndex,
        call: CallId,
        text: Text,
    ) -> (Text, Option<Digest>) {
        let limit = self.tree.result_bytes(at, self.env.roster);
        let call = self.state(at).call(call);
        let paging = call.filter(|call| text.len() > limit && &*call.name == READ_OUTPUT);
        let Some(Page { offset }) = paging.and_then(|call| builtin::arguments(call).ok()) else {
            return self.clip(text, limit);
        };
        // The whole of a page is stored already, so it only ends sooner.
        let end = text.floor_char_boundary(limit.saturating_sub(NOTE_BYTES).max(limit / 2));
        let next = offset.unwrap_or(0).saturating_add(end);
        (format!("{}\n[read on at offset {next}]", &text[..end]).into(), None)
    }

    /// Fits a background helper's report in beside those that may yet come with it.
    pub(super) fn clip_report(&mut self, at: ChatIndex, text: Text) -> (Text, Option<Digest>) {
        let state = self.state(at);
        let taken = state.inbox.iter().map(|(_, message)| message.text.len()).sum();
        let reports = state.running_helpers().count() + 1;
        self.clip(text, self.tree.share(at, self.env.roster, taken, reports))
    }

    /// Stores a text that is too long to show, and gives its head and tail.
    fn clip(&mut self, text: Text, limit: usize) -> (Text, Option<Digest>) {
        if text.len() <= limit {
            return (text, None);
        }
        let half = limit.saturating_sub(NOTE_BYTES) / 2;
        let (head, tail) =
            (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
        let id = Digest::of(text.as_bytes());
        let clipped = format!(
            "{}\n[{} of {} bytes are left out here. Call {READ_OUTPUT} with {{\"id\": \"{id}\", \
             \"offset\": {head}}} to read on.]\n{}",
            &text[..head],
            tail - head,
            text.len(),
            &text[tail..],
        );
        self.out.blobs.push((id, Bytes::from_owner(Arc::<[u8]>::from(text))));
        (clipped.into(), Some(id))
    }
}
